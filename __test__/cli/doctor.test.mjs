// `sandcastle doctor`.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { assertExcludes, assertIncludes, lines } from "../support/assertions.mjs";
import { confinedCli, confinedEnv, imageWith } from "../support/cli/confined.mjs";
import { init } from "../support/cli/init.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { dockerCli, engine, withEngine } from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanOptions } from "../support/sandboxes/podman.mjs";
import { test } from "../support/test.mjs";

const FAKE = "#!/bin/sh\necho 9.9.9\n";
const SECRET = "sk-not-to-be-shown";

/** Runs `doctor`, checks what every report must satisfy, and returns the checks by name. */
async function doctor(s, args = [], options = {}) {
  const { code, stdout, stderr } = await confinedCli(s, ["doctor", "--json", ...args], options);
  const { ok, checks } = JSON.parse(stdout);
  assertExcludes(stdout + stderr, SECRET);
  const hasFailed = checks.some(({ status }) => status === "failed");
  assert.deepEqual([ok, code], hasFailed ? [false, 1] : [true, 0]);
  for (const { status, fix } of checks) assert.equal(Boolean(fix), status !== "ok", stdout);
  const text = ({ status, detail, fix }) => `${status}: ${detail}${fix ? ` > ${fix}` : ""}`;
  return Object.fromEntries(checks.map((check) => [check.name, text(check)]));
}

test("doctor says what is wrong with git or the repository", async (s) => {
  const outside = await doctor(s, [], { cwd: s.home });
  assertIncludes(outside.repository, "failed: ", "not in a git repository", "git init");
  assertIncludes(outside.agent, "warning: not checked", "--agent");
  s.git("init", "-q", s.file("unborn"));
  assertIncludes((await doctor(s, [], { cwd: s.file("unborn") })).repository, "no commits yet");
  assertIncludes((await doctor(s, [], { env: { PATH: s.home } })).git, "failed: git was not found");
  s.write(join(s.home, "git"), "#!/bin/sh\necho git version 2.9.5\n", 0o755);
  const old = await doctor(s, [], { env: { PATH: s.home } });
  assert.equal(old.git, "failed: 2.9.5 is too old > Install git 2.31 or later.");
});

test("doctor finds the project's agent on the host, from a subfolder or a worktree", async (s) => {
  s.write(".sandcastle/main.ts", `// docker()\nrun({ agent: codex("m"), sandbox: noSandbox() });`);
  const before = await doctor(s);
  assertIncludes(before.agent, "failed: `codex` is not on PATH", "npm install -g @openai/codex");
  assertIncludes(before.key, "warning: Codex has no key", "logged in");

  s.write(join(s.bin, "codex"), FAKE, 0o755);
  s.write("deep/file", "");
  s.git("worktree", "add", "-q", s.file("linked"));
  for (const cwd of [join(s.repo, "deep"), s.file("linked")]) {
    const { code, stdout } = await confinedCli(s, ["doctor"], {
      cwd,
      env: { CODEX_API_KEY: SECRET },
    });
    assert.equal(code, 0);
    assert.deepEqual(lines(stdout).slice(2), [
      "ok    agent       `codex` runs in noSandbox(): 9.9.9",
      "ok    key         CODEX_API_KEY is set for Codex, in the environment",
    ]);
  }
});

test("doctor warns of a tracker's program that the sandbox lacks", async (s) => {
  for (const [program, command] of Object.entries({ gh: "gh issue list", bd: "bd ready" })) {
    s.write(".sandcastle/main.mts", `await sandbox.exec("${command}");`);
    const flags = ["--sandbox", "no-sandbox"];
    assertIncludes((await doctor(s, flags)).tracker, `warning: \`${program}\` is not on PATH`);
    s.write(join(s.bin, program), FAKE, 0o755);
    assert.equal((await doctor(s, flags)).tracker, `ok: \`${program}\` runs in noSandbox(): 9.9.9`);
    rmSync(".sandcastle", { recursive: true });
  }
});

test("doctor resolves keys as a run does, and never shows one", async (s) => {
  const flags = ["--agent", "codex", "--sandbox", "docker"];
  const env = { CODEX_API_KEY: SECRET };
  const unlisted = await doctor(s, flags, { env });
  assertIncludes(unlisted.key, "failed: ", "Add the line `CODEX_API_KEY=`");
  assertIncludes(
    unlisted.engine,
    "failed: Cannot reach the Docker engine",
    "> Check that it is running",
  );
  assertIncludes(unlisted.agent, "warning: `codex` is not checked");

  s.write(".sandcastle/.env", `CODEX_API_KEY=\nOTHER=${SECRET}\nEMPTY=\n${SECRET}==\n`);
  s.write(".sandcastle/.env.example", "GH_TOKEN=\n");
  const { stdout } = await confinedCli(s, ["doctor", ...flags], { env });
  assertIncludes(stdout, "CODEX_API_KEY is set", "  set: OTHER\n", "not set: EMPTY, GH_TOKEN\n");
  assertExcludes(stdout, SECRET, "\x1b");
  assertIncludes((await doctor(s, flags)).key, "failed: Codex has no key > Set CODEX_API_KEY");
});

test("doctor checks the image, its uid and the agent in it", withEngine, async (s) => {
  const { env } = engine();
  const image = imageWith(s, { claude: FAKE }, "USER 4321");
  const project = (options) =>
    s.write(".sandcastle/main.mts", `claudeCode("m"); docker(${options});`);

  project(`{ imageName: "sandcastle-absent:1" }`);
  const absent = await doctor(s, [], { env });
  assert.match(absent.engine, /^ok: docker \d+\./);
  assertIncludes(absent.image, "failed: ", "not found", "sandcastle docker build-image");
  const mismatched = await doctor(s, ["--image-name", image], { env });
  assertIncludes(mismatched.uid, "failed: ", `uid 4321, but would run as ${process.getuid()}`);

  project(`{ imageName: "${image}", containerUid: 4321 }`);
  assert.equal((await doctor(s, [], { env })).agent, "ok: `claude` runs in docker(): 9.9.9");
  const other = await doctor(s, ["--agent", "pi"], { env });
  assertIncludes(other.agent, "failed: `pi` is not on PATH in docker()", "build-image");
  assert.equal(dockerCli("ps", "-aq", "--filter", `label=sandcastle.repo=${s.repo}`), "");
});

test("doctor checks Podman and its image", { needs: [needsPodman] }, async (s) => {
  const { imageName } = podmanOptions(s);
  const flags = ["--sandbox", "podman", "--image-name", imageName];
  assertIncludes((await doctor(s, flags)).engine, "failed: podman is not on PATH > Install");
  const found = await doctor(s, flags, { env: { PATH: process.env.PATH } });
  assert.match(found.engine, /^ok: podman \d+\./);
  assert.equal(found.image, `ok: ${imageName}`);
});

test("doctor starts the host's agent in a native sandbox", { needs: [needsBwrap] }, async (s) => {
  const flags = ["--agent", "cursor", "--sandbox", "bwrap"];
  assertIncludes((await doctor(s, flags)).sandbox, "failed: ", "`bwrap` isn't on PATH");
  confinedEnv(s, "bwrap");
  const fake = s.write(join(s.bin, "agent"), FAKE, 0o755);
  assert.equal((await doctor(s, flags)).agent, "ok: `agent` runs in bwrap(): 9.9.9");
  rmSync(fake);
  assertIncludes((await doctor(s, flags)).agent, "failed: `agent` is not on PATH in bwrap()");
});

test("doctor warns of a branch named sandcastle, which blocks temporary branches", async (s) => {
  const flags = ["--sandbox", "no-sandbox"];
  await init(s);
  s.git("branch", "sandcastle");
  const [, fix] = /^warning: .*Rename it: git (.*)$/.exec((await doctor(s, flags)).branch);
  s.git(...fix.split(" "));
  s.git("branch", "sandcastle/idea");
  assert.equal((await doctor(s, flags)).branch, undefined);
});

test("doctor fails when something that the scripts use is missing", async (s) => {
  await init(s, { template: "parallel-planner", "issue-tracker": "beads" });
  rmSync(".sandcastle/prompt.md");
  s.write(".sandcastle/other.ts", 'docker({ mounts: [{ hostPath: "data" }] });');
  const flags = ["--sandbox", "no-sandbox"];
  const lacking = await doctor(s, flags);
  assertIncludes(lacking.packages, "warning: the scripts import @ai-hero/sandcastle");
  assertIncludes(lacking.prompt, "failed: .sandcastle/prompt.md");
  assertIncludes(lacking.mount, "failed: data does not exist");
  assertIncludes(lacking.tracker, "failed: `bd` is not on PATH");
  for (const path of ["node_modules/@ai-hero/sandcastle/x", "data/x", ".sandcastle/prompt.md"])
    s.write(path, "");
  s.program("bd", "");
  const { packages, prompt, mount, tracker } = await doctor(s, flags);
  assert.deepEqual([packages, prompt, mount, tracker], Array(4).fill(undefined));

  rmSync(".sandcastle", { recursive: true });
  await init(s, { template: "simple-loop", "issue-tracker": "custom" });
  assertIncludes((await doctor(s, flags)).tracker, "failed: ", "SETUP_ISSUE_TRACKER.md");
});

test("doctor fails where the agent would have no git, or refuse root", withEngine, async (s) => {
  const image = imageWith(s, { claude: FAKE }, "RUN rm /usr/bin/git");
  const flags = ["--agent", "claude-code", "--image-name", image, "--sandbox"];
  const { agent } = await doctor(s, [...flags, "docker"], { env: engine().env });
  assertIncludes(agent, "failed: `git` is not on PATH in docker()");

  s.write(join(s.bin, "claude"), FAKE, 0o755);
  const onHost = async () => (await doctor(s, [...flags, "no-sandbox"])).agent;
  assert.match(
    await onHost(),
    process.getuid() === 0 ? /^failed: .* as root .*IS_SANDBOX=1/ : /^ok/,
  );
  s.write(".sandcastle/.env", "IS_SANDBOX=1\n");
  assert.match(await onHost(), /^ok/);
});
