// For tests of a sandbox's private git folder: the user's work, the agent's steps, and rescues.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mock } from "node:test";
import { run } from "@ai-hero/sandcastle";
import { lines, until } from "./assertions.mjs";
import { openSandbox } from "./entry-points.mjs";
import { job } from "./jobs.mjs";
import { isStopped } from "./proc.mjs";
import { bwrapOptions, bwrapSandbox } from "./sandboxes/bwrap.mjs";
import { startScript } from "./script.mjs";

/** Shell that stops at the first of `commands` that fails. */
export const steps = (...commands) => commands.map((command) => `{ ${command}\n}`).join(" && ");

/** Shell that waits for `condition`, and fails if it never holds. */
export const waitFor = (condition) =>
  `(for _ in $(seq 600); do { ${condition}; } && exit; sleep 0.05; done; echo gave up >&2; exit 1)`;

/** Shell for the id of a new commit on top of `parent`, which no ref has. */
export const newCommit = (subject, parent = "HEAD") =>
  `$(git commit-tree -p ${parent} -m ${subject} "${parent}^{tree}")`;

/** Shell for the git folder that holds refs and objects. */
export const COMMON_DIR = '"$(git rev-parse --path-format=absolute --git-common-dir)"';

/** Runs `commands` as the agent, in `bwrap()` unless `options` names another sandbox. */
export const runSteps = (s, commands, options) =>
  run(job(steps(...commands), { sandbox: bwrapSandbox(s), ...options }));

/** Runs `before`, waits while the user does `meanwhile`, and then runs `after`. */
export async function runAround(s, before, meanwhile, after, options) {
  const gate = s.gate();
  const running = runSteps(s, [...before, gate.wait, ...after], options);
  await gate.reached(running);
  try {
    await meanwhile();
  } finally {
    gate.open();
    await Promise.allSettled([running]);
  }
  return running;
}

/** A sandbox on the branch `work`. Its `sh` expects commands to succeed, and gives their stdout. */
export async function openShell(s, sandbox = bwrapSandbox(s), options = {}) {
  const box = await openSandbox(s, sandbox, options);
  async function sh(...commands) {
    const { exitCode, stdout, stderr } = await box.exec(steps(...commands));
    assert.equal(exitCode, 0, `${commands.join("\n")}\n${stdout}${stderr}`);
    return stdout.trimEnd();
  }
  return { box, sh };
}

/**
 * Starts a script whose agent runs `commands` while Node is suspended, so that no sync sees them,
 * and then waits for `finish()`. Node is left suspended.
 */
export async function startUnsynced(s, commands, { provider = "bwrap", options, ...rest } = {}) {
  const [start, end] = [s.gate("start"), s.gate("end")];
  const main = async ({ run, job }, { from, provider, options, script, rest }) =>
    run(job(script, { sandbox: (await import(from))[provider](options), ...rest }));
  const node = startScript(s, main, {
    from: import.meta.resolve(`@ai-hero/sandcastle/sandboxes/${provider}`),
    provider,
    options: options ?? bwrapOptions(s),
    script: steps(start.wait, ...commands, end.wait),
    rest,
  });
  await start.reached(node.succeeded);
  node.child.kill("SIGSTOP");
  await until("Node to stop", () => isStopped(node.child.pid));
  start.open();
  await end.reached(node.succeeded);
  return { ...node, finish: end.open };
}

/** Collects this process's warnings until the test ends. Returns a function that gives them. */
export function captureWarnings(s) {
  const { mock: printed } = mock.method(console, "error", () => {});
  s.defer(() => printed.restore());
  return () => printed.calls.map((call) => call.arguments.join(" ")).join("\n");
}

/** Creates a branch with one commit of its own, which adds a file. Both have the branch's name. */
export function addBranch(s, name) {
  const current = s.git("branch", "--show-current");
  s.git("switch", "-q", "-c", name);
  const tip = s.commit(name);
  s.git("switch", "-q", current);
  return tip;
}

/** Leaves the user at a conflict in the README, rebasing `topic` on `main`. Returns its old tip. */
export function stopInRebase(s) {
  s.git("switch", "-q", "-c", "topic");
  const tip = s.commit("README.md", "topic\n");
  s.git("switch", "-q", "main");
  s.commit("README.md", "main\n");
  assert.throws(() => s.git("rebase", "main", "topic"), /could not apply/);
  return tip;
}

/** Gives the user a branch, a tag and a stash. Returns a check that these and more are unharmed. */
export function addUsersWork(s) {
  addBranch(s, "unpushed");
  s.git("tag", "-a", "-m", "v1", "v1", "unpushed");
  s.git("gc", "-q");
  s.write("README.md", "stashed\n");
  s.git("stash", "-q");
  s.write(".git/hooks/pre-push", "#!/bin/sh\n", 0o755);
  const state = () => ({
    refs: s.git("rev-parse", "unpushed", "v1"),
    stash: s.git("stash", "list", "--format=%H"),
    files: [s.read(".git/config"), s.read(".git/hooks/pre-push")],
  });
  const before = state();
  return () => {
    assert.deepEqual(state(), before);
    assertSound(s);
  };
}

export function assertSound(s, repo = s.repo) {
  assert.equal(s.git("-C", repo, "fsck", "--full", "--no-dangling"), "");
}

export const rescueBranches = (s) => s.branches("sandcastle/rescued-*");

/** The subject at the tip of each rescue branch, sorted. */
export const rescued = (s) =>
  rescueBranches(s)
    .map((branch) => s.git("log", "-1", "--format=%s", branch))
    .sort();

/** The git folders anywhere in the test's own that borrow objects, as private ones do. */
export const privateFolders = (s) =>
  lines(execFileSync("find", [s.root, "-path", "*/objects/info/alternates"], { encoding: "utf8" }));

export const FROM_FILES = ["-c", "protocol.file.allow=always"];

/** Commits the submodule `lib`, whose origin a sandbox can reach. Returns that origin. */
export function addSubmodule(s) {
  const origin = s.init(s.file("library"));
  s.git(...FROM_FILES, "submodule", "add", "-q", origin, "lib");
  s.git("commit", "-qm", "lib");
  s.git("config", "--global", "user.name", "Global User");
  s.git("config", "--global", "user.email", "global@example.com");
  return origin;
}
