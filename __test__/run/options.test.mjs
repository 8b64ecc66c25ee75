// Bad options are refused by name, before any work.
import assert from "node:assert/strict";
import { createSandbox, createWorktree, interactive, Output, run } from "@ai-hero/sandcastle";
import { docker } from "@ai-hero/sandcastle/sandboxes/docker";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertIncludes, fails, rejection } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch, sandboxJob } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const hook = (entry) => ({ hooks: { host: { onWorktreeReady: [entry] } } });

const badOptions = [
  ["agent", { agent: undefined }],
  ["agent", { agent: "claude" }],
  ["sandbox", { sandbox: undefined }],
  ["sandbox", { sandbox: noSandbox }],
  ["prompt", { prompt: 42 }],
  ["promptFile", { prompt: undefined, promptFile: 42 }],
  ["cwd", { cwd: 42 }],
  ["name", { name: {} }],
  ["signal", { signal: "abort" }],
  ...[0, -1, 1.5, Number.NaN, "3"].map((maxIterations) => ["maxIterations", { maxIterations }]),
  ...[0, 1.5, "2"].map((maxParallel) => ["maxParallel", { maxParallel }]),
  ...[0, Number.NaN, "5"].map((value) => ["idleTimeoutSeconds", { idleTimeoutSeconds: value }]),
  ["completionTimeoutSeconds", { completionTimeoutSeconds: -1 }],
  ["mergeToHostMs", { timeouts: { mergeToHostMs: 0 } }],
  ["completionSignal", { completionSignal: 7 }],
  ["branchStrategy", { branchStrategy: { type: "rebase" } }],
  ["branchStrategy", { branchStrategy: "rebase" }],
  ["branchStrategy", { branchStrategy: { type: "branch" } }],
  ["copyToWorktree", { ...mergeToHead, copyToWorktree: "node_modules" }],
  ["copyToWorktree", { copyToWorktree: ["README.md"] }],
  ["logging", { logging: { type: "syslog" } }],
  ["command", hook({ command: ["true"] })],
  ["timeoutMs", hook({ command: "true", timeoutMs: -1 })],
  ["forkSession", { forkSession: true }],
  ["resumeSession", { resumeSession: "id", maxIterations: 2 }],
  ["output", { prompt: "<a>", output: Output.string({ tag: "a" }), maxIterations: 2 }],
  ["tags", { output: { tags: "plan" } }],
  ["trustRepoGitDrivers", { trustRepoGitDrivers: "yes" }],
];

test("run() refuses each bad option by name, before any work", async (s) => {
  const unnamed = [];
  for (const [name, options] of badOptions) {
    const outcome = await run({ ...job(`touch ${s.file("ran")}`), ...options }).then(
      () => "accepted",
      (error) => error.message,
    );
    if (!outcome.includes(name)) unnamed.push({ options, outcome });
  }
  assert.deepEqual(unnamed, []);
  assert.deepEqual([s.exists(s.file("ran")), s.exists(".sandcastle")], [false, false]);
});

test("the other entry points refuse bad options by name too", async (s) => {
  const sandbox = noSandbox();
  await assert.rejects(createSandbox({ sandbox }), /branch/);
  await assert.rejects(createSandbox({ branch: "work" }), /sandbox/);
  await assert.rejects(createWorktree({}), /branchStrategy/);
  await assert.rejects(createWorktree({ branchStrategy: { type: "head" } }), /head/);
  await assert.rejects(interactive({ prompt: "hi" }), /agent/);
  await assert.rejects(interactive(job("true", { timeouts: { gitSetupMs: "1" } })), /gitSetupMs/);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);

  const open = await openSandbox(s, sandbox);
  await assert.rejects(open.run(sandboxJob("true", { maxIterations: 0 })), /maxIterations/);
  const worktree = await s.open(createWorktree(onBranch("other")));
  await assert.rejects(worktree.run(sandboxJob("true")), /sandbox/);
});

test("a call without options rejects instead of throwing", async () => {
  for (const call of [run, interactive, createSandbox, createWorktree]) {
    assert.ok((await rejection(call())) instanceof Error);
  }
});

test("a branch name that git would take for an option is refused", async (s) => {
  await assert.rejects(run(job(commit("a"), onBranch("--detach"))), /--detach/);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("an unusable cwd is a CwdError, and a folder with no commit a WorktreeError", async (s) => {
  const missing = await fails(run(job("true", { cwd: "nowhere" })), "CwdError", "does not exist");
  assert.equal(missing.cwd, `${s.repo}/nowhere`);
  await fails(run(job("true", { cwd: "README.md" })), "CwdError", "not a directory");
  await fails(run(job("true", { cwd: s.shared })), "WorktreeError");
  s.git("init", "-q", s.shared);
  await fails(run(job("true", { cwd: s.shared, ...mergeToHead })), "WorktreeError");
});

test("a key in both providers' env is refused", async () => {
  const env = { TOKEN: "x" };
  const options = { agent: shellAgent("true", { env }), sandbox: noSandbox({ env }) };
  await assert.rejects(run(job("", options)), /Overlapping env keys.*TOKEN/s);
});

test("a branch strategy may be a string", async (s) => {
  const cwdOf = async (branchStrategy) => (await run(job("pwd", { branchStrategy }))).stdout;
  assert.equal(await cwdOf("head"), s.repo);
  assertIncludes(await cwdOf("merge-to-head"), `${s.repo}/.sandcastle/worktrees/`);
  const worktree = await s.open(createWorktree({ branchStrategy: "merge-to-head" }));
  assert.match(worktree.branch, /^sandcastle\/\d{8}-\d{6}-[0-9a-f]{6}$/);
});

test("a branchStrategy given to a provider warns, since the run ignores it", async (s) => {
  const { stderr } = await runScript(s, ({ run, job, noSandbox, mergeToHead }) =>
    run(job("true", { sandbox: noSandbox(mergeToHead) })),
  );
  assertIncludes(stderr, "branchStrategy");
});

test("the factories refuse bad options by name", () => {
  assert.throws(() => docker({ cpus: "two" }), /cpus/);
  assert.throws(() => docker({ containerUid: -1 }), /containerUid/);
  assert.throws(() => docker({ mounts: [{ hostPath: "." }] }), /sandboxPath/);
  assert.throws(() => noSandbox({ env: "A=1" }), /env/);
  assert.throws(() => noSandbox({ maxOutputTailChars: -1 }), /maxOutputTailChars/);
});
