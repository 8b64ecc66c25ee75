// Sandbox providers that users write, including ones that hang or reject.
import assert from "node:assert/strict";
import { createBindMountSandboxProvider, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertIncludes, fails, pick, rejection, until } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const raise = (error) => () => {
  throw error;
};

for (const [name, sandbox] of [
  ["built-in", noSandbox],
  ["custom", () => bindMountProvider().provider],
]) {
  test(`a burst of lines from a ${name} sandbox is parsed whole and in order`, async () => {
    const seen = [];
    const parseStreamLine = (line) => {
      seen.push(Number(line));
      return [{ type: "result", result: line }];
    };
    const agent = shellAgent("seq 5000", { parseStreamLine });
    assert.equal((await run(job("", { agent, sandbox: sandbox() }))).stdout, "5000");
    assert.deepEqual(
      seen,
      Array.from({ length: 5000 }, (_, index) => index + 1),
    );
  });
}

test("create gets the worktree, the mounts and only the declared env", async (s) => {
  s.write(".sandcastle/.env", "FILE=1\n");
  const { provider, calls } = bindMountProvider();
  const agent = shellAgent(commit("a"), { env: { AGENT: "3" } });
  const sandbox = { ...provider, env: { SANDBOX: "2" } };
  await run(job("", { agent, sandbox, ...onBranch("work") }));

  const [{ mounts, ...rest }] = calls.create;
  const worktreePath = `${s.repo}/.sandcastle/worktrees/work`;
  assert.deepEqual(pick(rest, "worktreePath", "hostRepoPath", "env"), {
    worktreePath,
    hostRepoPath: s.repo,
    env: { FILE: "1", SANDBOX: "2", AGENT: "3" },
  });
  const [files, git, ...others] = mounts.filter(({ readonly }) => !readonly);
  assert.deepEqual(
    [files.hostPath, files.sandboxPath, git.sandboxPath, others],
    [worktreePath, "/home/agent/workspace", `${s.repo}/.git`, []],
  );
  assert.notEqual(git.hostPath, git.sandboxPath);
  const guarded = mounts.filter(({ readonly }) => readonly);
  assertIncludes(
    guarded.map(({ hostPath }) => hostPath),
    `${s.repo}/.git/objects`,
  );
  assertIncludes(
    guarded.map(({ sandboxPath }) => sandboxPath),
    "/home/agent/workspace/.git",
  );
  assert.deepEqual(s.log("work"), ["initial", "a"]);
});

test("each iteration gets a fresh sandbox, closed even on failure", async () => {
  const { provider: sandbox, calls } = bindMountProvider();
  const done = await run(job("echo $(ls ~ | wc -l); touch ~/mark", { sandbox, maxIterations: 3 }));
  assert.equal(done.stdout.replaceAll("\n", ""), "000");
  await fails(run(job("exit 1", { sandbox })), "AgentError");
  assert.deepEqual([calls.create.length, calls.closed], [4, 4]);
});

test("exec's signal is aborted when the run is", async (s) => {
  const [{ provider: sandbox, calls }, gate] = [bindMountProvider(), s.gate()];
  const controller = new AbortController();
  const running = run(job(gate.wait, { sandbox, signal: controller.signal }));
  await gate.reached(running);
  const { signal } = calls.exec.find(({ command }) => command === gate.wait);
  assert.equal(signal.aborted, false);
  controller.abort();
  assert.equal(await rejection(running), controller.signal.reason);
  assert.deepEqual([signal.aborted, calls.closed], [true, 1]);
});

test("an exec that ignores its signal can't delay a timeout", async () => {
  const { provider: sandbox, calls } = bindMountProvider(({ exec }) => ({
    exec: (command, options) =>
      command === "hang" ? new Promise(() => {}) : exec(command, options),
  }));
  await fails(run(job("hang", { sandbox, idleTimeoutSeconds: 0.1 })), "AgentIdleTimeoutError");
  assert.equal(calls.closed, 1);
});

test("a sandbox that arrives after an abort is closed", async () => {
  const controller = new AbortController();
  let arrive;
  const { provider: sandbox, calls } = bindMountProvider(() => {
    controller.abort();
    return new Promise((resolve) => {
      arrive = resolve;
    });
  });
  const running = run(job("true", { sandbox, signal: controller.signal }));
  assert.equal(await rejection(running), controller.signal.reason);
  arrive({});
  await until("the late sandbox to be closed", () => calls.closed === 1);
});

test("a rejected create is a WorktreeError with the cause, and leaves nothing", async (s) => {
  const thrown = new Error("no quota");
  const sandbox = createBindMountSandboxProvider({ name: "mine", create: raise(thrown) });
  const running = run(job("true", { sandbox, ...mergeToHead }));
  const error = await fails(running, "WorktreeError", "Provider 'mine' create failed", "no quota");
  assert.deepEqual([error.cause === thrown, s.leftovers()], [true, NO_LEFTOVERS]);
});

test("a rejected exec is an ExecError in a run, and itself from sandbox.exec", async (s) => {
  const thrown = new Error("link down");
  const { provider: sandbox } = bindMountProvider(({ exec }) => ({
    exec: (command, options) => (command === "x" ? Promise.reject(thrown) : exec(command, options)),
  }));
  assert.equal((await fails(run(job("x", { sandbox })), "ExecError", "link down")).cause, thrown);
  const open = await openSandbox(s, sandbox);
  assert.equal(await rejection(open.exec("x")), thrown);
});

test("a rejected close is only a warning", async (s) => {
  const { value, stderr } = await runScript(
    s,
    ({ run, job, commit, mergeToHead, bindMountProvider }) => {
      const { provider } = bindMountProvider(() => ({
        close: () => Promise.reject(new Error("stuck")),
      }));
      return run(job(commit("a"), { sandbox: provider, ...mergeToHead }));
    },
  );
  assertIncludes(stderr, "stuck");
  assert.deepEqual([s.subjects(value.commits), s.leftovers()], [["a"], NO_LEFTOVERS]);
});

test("git set-up is retried on exit 126, and bounded by gitSetupMs", async () => {
  const answering = (...replies) =>
    bindMountProvider(({ exec }) => ({
      exec: (command, options) => replies.shift() ?? exec(command, options),
    })).provider;
  const busy = Promise.resolve({ stdout: "", stderr: "not ready", exitCode: 126 });
  assert.equal((await run(job("printf ok", { sandbox: answering(busy, busy) }))).stdout, "ok");
  await fails(run(job("true", { sandbox: answering(busy, busy, busy) })), "ExecError", "not ready");

  const options = { sandbox: answering(new Promise(() => {})), timeouts: { gitSetupMs: 50 } };
  assert.equal((await fails(run(job("true", options)), "GitSetupTimeoutError")).timeoutMs, 50);
});
