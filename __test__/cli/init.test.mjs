// `sandcastle init`.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { assertExcludes, assertIncludes, assertInOrder } from "../support/assertions.mjs";
import { init, initArgs } from "../support/cli/init.mjs";
import { cli, cliInTerminal } from "../support/cli/spawn.mjs";
import { needsTmux } from "../support/terminal.mjs";
import { test } from "../support/test.mjs";

const logged = (s, name, then = "") => {
  s.program(name, `echo "$*" >>${s.file(name)}; ${then}`);
  return () => (s.exists(s.file(name)) ? s.read(s.file(name)) : "");
};

function unborn(s) {
  s.git("update-ref", "-d", "refs/heads/main");
}

test("without a terminal, one error names every missing flag, before any write", async (s) => {
  const partial = [
    "--sandbox=podman",
    "--issue-tracker=github-issues",
    "--template=parallel-planner",
  ];
  const expected = [
    [
      ["init"],
      "--agent, --sandbox, --issue-tracker, --template are required in non-interactive mode",
    ],
    [["init", ...partial], "--agent, --create-label, --build-image are"],
    [
      ["init", "--sandbox", "jail"],
      'Unknown sandbox provider "jail". Available: docker, podman, bwrap',
    ],
  ];
  for (const [args, message] of expected) {
    const { code, stdout, stderr } = await cli(s, args);
    assert.deepEqual({ code, stdout }, { code: 1, stdout: "" });
    assertIncludes(stderr, message);
  }
  assert.equal(s.exists(".sandcastle"), false);
});

test("init ignores a run's leftovers, and refuses an existing scaffold before creating a label", async (s) => {
  const calls = logged(s, "gh");
  s.write(".sandcastle/logs/main.log", "kept");
  assertExcludes(await init(s), "\x1b");
  assert.equal(s.read(".sandcastle/logs/main.log"), "kept");

  s.write(".sandcastle/prompt.md", "mine");
  const { code, stderr } = await cli(s, initArgs({ "create-label": true }));
  assertIncludes(stderr, "already exists");
  assert.deepEqual([code, s.read(".sandcastle/prompt.md"), calls()], [1, "mine", ""]);
});

test(".env is private and ignored, and names the key that the shell has", async (s) => {
  const stdout = await init(s, {}, { env: { ANTHROPIC_API_KEY: "hunter2" } });
  assert.match(s.read(".sandcastle/.env"), /^# CLAUDE_CODE_OAUTH_TOKEN=\nANTHROPIC_API_KEY=$/m);
  assert.match(s.read(".sandcastle/.env.example"), /^CLAUDE_CODE_OAUTH_TOKEN=\n# ANTHROPIC_API/m);
  assertExcludes(stdout, "hunter2", "Fill in");
  assert.equal(fs.statSync(".sandcastle/.env").mode & 0o777, 0o600);
  s.git("check-ignore", ".sandcastle/.env");
  s.git("check-ignore", ".sandcastle/workflows/x");
});

test("init creates the label, accepts an existing one, and reports a failure", async (s) => {
  const outcomes = [
    ["", "is ready"],
    ["echo 'label with name \"Sandcastle\" already exists' >&2; exit 1", "is ready"],
    ["echo 'HTTP 401' >&2; exit 1", "create it on GitHub: HTTP 401"],
  ];
  for (const [script, phrase] of outcomes) {
    const calls = logged(s, "gh", script);
    assertIncludes(await init(s, { "create-label": true, template: "simple-loop" }), phrase);
    assert.match(calls(), /^label create Sandcastle .*--color F9A825$/m);
    assertIncludes(s.read(".sandcastle/main.mts"), 'github({ label: "Sandcastle" })');
    fs.rmSync(".sandcastle", { recursive: true });
  }
});

test("the project's own package manager installs and checks", async (s) => {
  const projects = [
    ["pnpm", { packageManager: "pnpm@9.0.0" }, "yarn.lock"],
    ["bun", {}, "bun.lock"],
    ["yarn", {}, "yarn.lock"],
    ["npm", {}, "none"],
  ];
  for (const [manager, fields, lock] of projects) {
    const cwd = join(s.root, manager);
    s.write(join(cwd, "package.json"), JSON.stringify({ ...fields, scripts: { test: "t" } }));
    s.write(join(cwd, lock), "");
    const flags = { template: "parallel-planner", "install-template-deps": true };
    const stdout = await init(s, flags, { cwd });
    assertInOrder(stdout, ["git init", `${manager} run sandcastle`]);
    assertIncludes(
      s.read(cwd, ".sandcastle/main.mts"),
      `${manager} install`,
      `&& ${manager} run test`,
    );
    assert.deepEqual(JSON.parse(s.read(cwd, "package.json")).scripts, {
      test: "t",
      sandcastle: "npx --yes tsx .sandcastle/main.mts",
    });
  }
});

test("a package.json with only Sandcastle gets no install hook, and keeps its script", async (s) => {
  const manifest = JSON.stringify({
    scripts: { test: 'echo "Error: no test specified" && exit 1', sandcastle: "mine" },
    devDependencies: { "@ai-hero/sandcastle": "*", tsx: "*" },
  });
  s.write("package.json", manifest);
  s.write("node_modules/tsx/package.json", "{}");
  const stdout = await init(s, { template: "simple-loop" });
  assertIncludes(stdout, "npx tsx .sandcastle/main.mts", "Add node_modules to .gitignore");
  assertExcludes(s.read(".sandcastle/main.mts"), "npm ", "node_modules");
  assert.equal(s.read("package.json"), manifest);
});

test("packages that a sandbox could not install are named", async (s) => {
  const dependencies = { a: "file:../a.tgz", b: "/b.tgz", c: "file:vendor/c.tgz", d: "~1.0.0" };
  s.write("package.json", JSON.stringify({ dependencies }));
  assertIncludes(await init(s, { template: "simple-loop" }), "depend on that: a, b\n");
});

test("a backlog's sandbox gets neither the tracker's program nor its token", async (s) => {
  const stdout = await init(s, { template: "simple-loop", "issue-tracker": "gitea" });
  assertIncludes(stdout, "Set GITEA_TOKEN in your shell");
  fs.rmSync(".sandcastle", { recursive: true });
  await init(s, { template: "simple-loop" });
  assertExcludes(s.read(".sandcastle/.env") + s.read(".sandcastle/Dockerfile"), "GH_TOKEN", " gh ");
});

test("init warns of a native sandbox that can't run here, and writes no image file", async (s) => {
  const sandbox = process.platform === "darwin" ? "bwrap" : "seatbelt";
  const stdout = await init(s, {
    sandbox,
    agent: "cursor",
    "image-name": "x",
    "build-image": true,
  });
  assertIncludes(stdout, "can't run here", "`agent` is not on PATH", "Init complete!");
  assertIncludes(s.read(".sandcastle/main.mts"), `sandbox: ${sandbox}(),`);
  assert.equal(s.exists(".sandcastle/Dockerfile"), false);
});

test("a failed build leaves a whole scaffold, and the command to try again", async (s) => {
  s.program("docker", "echo 'no space left' >&2; exit 7");
  const flags = { "build-image": true, "image-name": "mine:1" };
  const { code, stdout, stderr } = await cli(s, initArgs(flags));
  assert.equal(code, 1);
  assertInOrder(stderr, ["no space left", "Docker operation failed", "code 7"]);
  assertIncludes(stdout, "docker build-image --image-name mine:1");
  assertExcludes(stdout, "Init complete!");
  const files = [
    ".dockerignore",
    ".env",
    ".env.example",
    ".gitignore",
    "Dockerfile",
    "main.mts",
    "prompt.md",
  ];
  assert.deepEqual(fs.readdirSync(".sandcastle").sort(), files);
});

test("a first commit is made only on request, and takes nothing that is staged", async (s) => {
  unborn(s);
  assertIncludes(await init(s), "git commit --allow-empty");
  assert.deepEqual(s.branches(), []);
  fs.rmSync(".sandcastle", { recursive: true });

  assertExcludes(await init(s, { "first-commit": true }), "git commit --allow-empty");
  assert.deepEqual([s.log(), s.git("ls-tree", "HEAD")], [["Initial commit"], ""]);
  assert.ok(s.status().includes("A  README.md"));
});

test("on a terminal, init asks each question in turn", { needs: [needsTmux] }, async (s) => {
  unborn(s);
  const terminal = cliInTerminal(s, ["init"], { NO_COLOR: "1" });
  const dialogue = [
    ["Which agent?", "Down", "Down", "Enter"],
    ["recommended", "Down", "Down", "Enter"],
    ["Where are your issues?", "Enter"],
    ["Which template?", "Down", "Down", "Down", "Enter"],
    ["Create the label", "n"],
    ["Build the image now?", "n"],
    ["Make an empty one?", "Enter"],
  ];
  for (const [question, ...keys] of dialogue) {
    await terminal.shows(question);
    terminal.press(...keys);
  }
  assert.deepEqual(await terminal.ended(), { code: 0, restored: true, value: undefined });
  assertIncludes(s.read(".sandcastle/main.mts"), 'agent: codex("gpt-6.2-sol")', "podman()");
  assert.deepEqual(s.log(), ["Initial commit"]);
  assertIncludes(terminal.screen(), "Init complete!", "CODEX_API_KEY", "podman build-image");
  assertExcludes(terminal.tmux("capture-pane", "-pe", "-S", "-200"), "\x1b");
});

const EXIT_KEYS = {
  "Ctrl-C": (terminal) => terminal.press("C-c"),
  Escape: (terminal) => terminal.press("Escape"),
  SIGTERM: (terminal) => terminal.kill("SIGTERM"),
};

for (const [way, leave] of Object.entries(EXIT_KEYS)) {
  test(`${way} at a prompt writes nothing, and restores the terminal`, {
    needs: [needsTmux],
  }, async (s) => {
    const terminal = cliInTerminal(s, ["init"]);
    const hasCursor = () => terminal.tmux("display", "-p", "#{cursor_flag}") === "1\n";
    await terminal.shows("Which agent?");
    assert.equal(hasCursor(), false);
    leave(terminal);
    const { code, restored } = await terminal.ended();
    assert.deepEqual([code, restored, s.exists(".sandcastle")], [1, true, false]);
    await terminal.waitFor("the cursor", hasCursor);
  });
}
