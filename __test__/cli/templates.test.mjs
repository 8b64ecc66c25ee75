// The scripts that `init` writes, with one mount added for fakes of the agent and npm.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { assertExcludes, assertIncludes, assertInOrder, lines } from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { init } from "../support/cli/init.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { installPackages, PACKAGE } from "../support/package.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { test } from "../support/test.mjs";

const options = { needs: [needsBwrap], timeout: 180_000 };

const node = (...args) =>
  new Promise((resolve) => {
    execFile(process.execPath, args, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, output: stdout + stderr }),
    );
  });
const tsx = (...args) => node("--import", import.meta.resolve("tsx"), ...args);

/** Shell that starts each fake. Their state is in the shared folder, which the script mounts. */
const prelude = (s) => `state=${s.shared}; note() { echo "$*" >>$state/log; }`;

/** A task's title says how the agents treat it. */
const AGENT = `
prompt=$(cat)
head=$(echo "$prompt" | head -n 1); id=$(echo "$head" | sed -n 's/.*ask \\([^:]*\\):.*/\\1/p')
end() { echo "<promise>$1</promise>"; exit; }
save() { git add -A && git commit -qm "$1"; }
case $head in
"# Context") echo "$prompt" >prompt.txt; git add prompt.txt; git commit -qm blank; end COMPLETE ;;
"# Task"*)
  echo "$prompt" | grep -qF "{{X}} details of $id" || exit 9
  note implement $id
  case $head in
  *keyless) echo "Invalid API key · Please run /login"; exit 1 ;;
  *bug) echo >BROKEN ;;
  esac
  [ -e work-$id ] || { echo >work-$id; save "work $id"; }
  end COMPLETE ;;
"# Review"*)
  echo "$prompt" | grep -q "work-$id" || exit 9
  note review $id
  echo >review-$id; save "review $id"; end COMPLETE ;;
*) note repair; rm BROKEN; save mend; end COMPLETE ;;
esac`;

const NPM = `
case $1 in config) ;; install) note "install in $PWD"; mkdir -p node_modules/dep ;; run) [ ! -e BROKEN ] ;; esac`;

/** A Node project with a scaffold, and tasks with these titles, numbered from 1. */
async function project(s, flags, titles = []) {
  fakeClaude(s, "");
  const programs = { "agent.sh": AGENT, npm: NPM };
  for (const [name, script] of Object.entries(programs)) s.program(name, prelude(s) + script);
  s.commit(".gitignore", "node_modules\n");
  s.commit("package.json", '{ "scripts": { "test": "check" } }');
  installPackages(s.repo);
  await init(s, { sandbox: "bwrap", "issue-tracker": "files", ...flags });
  const mount = JSON.stringify({ hostPath: s.shared, sandboxPath: s.shared });
  const script = s.read(".sandcastle/main.mts");
  s.write(".sandcastle/main.mts", script.replace("bwrap()", `bwrap({ mounts: [${mount}] })`));
  fs.appendFileSync(".sandcastle/.env", "CLAUDE_SCRIPT=agent.sh\n");
  s.write(s.file("log"), "");
  titles.forEach((title, at) => {
    s.write(
      `.sandcastle/tasks/${at + 1}.md`,
      `# ${title}\n\n!\`exit 1\` {{X}} details of ${at + 1}\n`,
    );
  });
  /** Runs the script, and returns what the fakes recorded. */
  return async (expectedCode, ...args) => {
    const { code, output } = await tsx(".sandcastle/main.mts", ...args);
    assert.equal(code, expectedCode, output);
    const log = lines(s.read(s.file("log")));
    s.write(s.file("log"), "");
    assert.ok(!log.includes(`install in ${s.repo}`));
    const installs = log.filter((line) => line.startsWith("install"));
    return { output, installs, steps: log.filter((line) => !installs.includes(line)) };
  };
}

const landed = (s) =>
  lines(s.git("ls-tree", "--name-only", "main")).filter((f) => /-\d|BROKEN/.test(f));

test("blank takes its task from the command line", options, async (s) => {
  const start = await project(s, { template: "blank" });
  const { output, installs } = await start(0, "Paint", "it blue");
  assertIncludes(output, "Commits: 1");
  assertIncludes(s.git("show", "main:prompt.txt"), "Paint it blue");
  assert.deepEqual(installs, []);
});

test("a backlog fails until a custom tracker is set up", options, async (s) => {
  const start = await project(s, { template: "simple-loop", "issue-tracker": "custom" });
  assertIncludes((await start(1)).output, "No issue tracker configured");
  assert.ok(s.exists(".sandcastle/SETUP_ISSUE_TRACKER.md"));
});

test("simple-loop installs, repairs, lands and closes each task", options, async (s) => {
  const start = await project(s, { template: "simple-loop" }, ["bug", "fine"]);
  const { steps, installs, output } = await start(0);
  assert.deepEqual(steps, ["implement 1", "repair", "implement 2"]);
  assert.deepEqual([landed(s), s.branches()], [["work-1", "work-2"], ["main"]]);
  assert.deepEqual(fs.readdirSync(".sandcastle/tasks/done"), ["1.md", "2.md"]);
  // One for the first sandbox, and one in each of the three checks.
  assert.equal(installs.length, 4);
  assertIncludes(output, "2 tasks: 2 landed");
});

test("parallel-planner-with-review lands each task with its review", options, async (s) => {
  const start = await project(s, { template: "parallel-planner-with-review" }, ["fine", "fine"]);
  await start(0);
  assert.deepEqual(landed(s), ["review-1", "review-2", "work-1", "work-2"]);
});

test("a template stops at a refused key", options, async (s) => {
  const start = await project(s, { template: "sequential-reviewer" }, ["keyless", "fine"]);
  assert.deepEqual((await start(1)).steps, ["implement 1"]);
});

test("doctor passes once init's steps are done", options, async (s) => {
  s.program("claude", "echo 9.9.9");
  installPackages(s.repo);
  const env = { PATH: process.env.PATH, ANTHROPIC_API_KEY: "key", GH_TOKEN: "" };
  assertExcludes(await init(s, { sandbox: "bwrap" }, { env }), ".sandcastle/.env:");
  const { checks } = JSON.parse(await cliSucceeds(s, ["doctor", "--json"], { env }));
  assert.deepEqual(
    checks.map(({ name, status }) => `${name} ${status}`),
    ["git ok", "repository ok", "sandbox ok", "agent ok", "egress ok", "key ok"],
  );
});

test("init offers Gemini through acp(), and doctor knows its CLI and key", options, async (s) => {
  s.program("gemini", "echo 9.9.9");
  installPackages(s.repo);
  const env = { PATH: process.env.PATH, GEMINI_API_KEY: "key", GH_TOKEN: "" };
  await init(s, { agent: "gemini", sandbox: "bwrap" }, { env });
  assertIncludes(s.read(".sandcastle/main.mts"), 'acp({ name: "gemini", command: "gemini --acp');
  const { checks } = JSON.parse(await cliSucceeds(s, ["doctor", "--json"], { env }));
  const details = checks
    .map(({ name, status, detail }) => `${name} ${status} ${detail}`)
    .join("\n");
  assert.match(details, /^agent ok .*9\.9\.9.*^key ok .*GEMINI_API_KEY/ms);
});

test("init caches the install, unless that may make more than node_modules", async (s) => {
  const scripts = { test: "t" };
  const cases = [
    [{ scripts: { ...scripts, prepare: "husky" } }, {}, 'paths: ["node_modules", ".husky/_"]'],
    [
      { workspaces: ["apps/*", "!apps/old"] },
      {},
      '"apps/*/package.json"], paths: ["node_modules", "apps/*/node_modules"]',
    ],
    [
      {},
      { "pnpm-lock.yaml": "", "pnpm-workspace.yaml": "packages:\n  - ./lib/\n" },
      '"./lib/package.json"], paths: ["node_modules", "./lib/node_modules"]',
    ],
    [{ workspaces: ["apps/**"] }, {}],
    [
      { workspaces: ["apps/*"] },
      { "apps/a/package.json": '{ "scripts": { "postinstall": "make" } }' },
    ],
    [{ scripts: { ...scripts, prepare: "husky && npm run build" } }, {}],
    [{ dependencies: { puppeteer: "1" } }, {}],
    [{ dependencies: { lib: "file:./lib" } }, {}],
    [{ scripts }, { "../package.json": '{ "workspaces": ["*"] }' }],
    [{ scripts }, { "yarn.lock": "", ".yarnrc.yml": "" }],
  ];
  for (const [at, [manifest, files, expected]] of cases.entries()) {
    const cwd = join(s.repo, `p${at}/app`);
    const all = { ...files, "package.json": JSON.stringify(manifest) };
    for (const [name, text] of Object.entries(all)) s.write(join(cwd, name), text);
    await init(s, { template: "simple-loop", "issue-tracker": "files" }, { cwd });
    const script = s.read(cwd, ".sandcastle/main.mts");
    if (expected) assertIncludes(script, expected, "command: install, cache");
    else assertExcludes(script, "cache");
  }
});

test("every template type-checks, with every agent, sandbox and tracker", async (s) => {
  const choices = {
    template: [
      "blank",
      "simple-loop",
      "sequential-reviewer",
      "parallel-planner",
      "parallel-planner-with-review",
    ],
    agent: ["claude-code", "pi", "codex", "cursor", "opencode", "copilot", "gemini"],
    sandbox: ["docker", "podman", "bwrap", "seatbelt"],
    "issue-tracker": ["github-issues", "custom", "gitea", "beads", "files", "custom"],
  };
  const model = 'a"b\\ $& `c` @@AGENT@@\n';
  const manifests = ['{ "type": "module", "scripts": { "test": "t" } }', "{}"];
  installPackages(s.repo);
  s.program("bd", "");
  for (let n = 0; n < 15; n++) {
    const cwd = join(s.repo, `p${n}`);
    s.write(join(cwd, "package.json"), manifests[n % 2]);
    const flags = Object.entries(choices).map(([flag, all]) => [flag, all[n % all.length]]);
    await init(
      s,
      { ...Object.fromEntries(flags), model, "image-name": n < 6 ? 'x"y' : undefined },
      { cwd },
    );
    const script = s.read(cwd, `.sandcastle/main.${n % 2 ? "mts" : "ts"}`);
    assert.ok(script.trimEnd().split("\n").length < 40, script);
  }
  assertIncludes(s.read("p0/.sandcastle/main.ts"), `claudeCode(${JSON.stringify(model)})`);
  const compilerOptions = { noEmit: true, rootDir: ".", noUnusedLocals: true };
  const config = {
    extends: join(PACKAGE, "tsconfig.json"),
    compilerOptions,
    include: ["*/.sandcastle/*"],
  };
  s.write("tsconfig.json", JSON.stringify(config));
  const { code, output } = await node(
    join(PACKAGE, "node_modules/typescript/bin/tsc"),
    "--listFiles",
  );
  assert.equal(code, 0, output);
  assert.equal(output.match(/\.sandcastle\/main\.m?ts/g).length, 15);
});

test("examples/pipeline.ts lands every task, reviewed", { timeout: 180_000 }, async () => {
  const { code, output } = await tsx(join(PACKAGE, "examples/pipeline.ts"));
  assert.equal(code, 0, output);
  assertInOrder(output, [
    "Planned: add, negate, square",
    "On main:",
    "add.mjs",
    "negate.mjs",
    "square.mjs",
  ]);
  assert.equal(output.match(/^ {2}Document \w+$/gm).length, 3);
});
