// Hooks: their order, environment, failures and timeouts.
import assert from "node:assert/strict";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { fails, lines, pick, withEnoughTime } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const inSandbox = (...entries) => ({ hooks: { sandbox: { onSandboxReady: entries } } });

test("worktree hooks run in order after the copy, and ready hooks all at once", async (s) => {
  s.write("trace", "copied\n");
  const meet = (mine, other) => ({
    command: `touch ${mine}; until [ -e ${other} ]; do sleep 0.02; done; echo ready >>trace`,
    timeoutMs: 20_000,
  });
  const hooks = {
    host: {
      onWorktreeReady: [
        { command: "sleep 0.1; echo one >>trace" },
        { command: "echo two >>trace" },
      ],
      onSandboxReady: [meet("host", "sandbox")],
    },
    sandbox: { onSandboxReady: [meet("sandbox", "host")] },
  };
  const done = await run(job("cat trace", { ...mergeToHead, hooks, copyToWorktree: ["trace"] }));
  assert.deepEqual(lines(done.stdout), ["copied", "one", "two", "ready", "ready"]);
  assert.equal(s.read("trace"), "copied\n");
});

test("a hook's commits are not reported as the agent's", async (s) => {
  const options = { ...onBranch("work"), ...inSandbox({ command: commit("setup") }) };
  assert.deepEqual(s.subjects((await run(job(commit("a"), options))).commits), ["a"]);
});

test("sandbox hooks see .sandcastle/.env, and host hooks do not", async (s) => {
  s.write(".sandcastle/.env", "TOKEN=secret\n");
  const record = (name) => ({ onSandboxReady: [{ command: `echo "[$TOKEN]" >${name}` }] });
  const hooks = { host: record("host"), sandbox: record("sandbox") };
  assert.equal((await run(job("cat host sandbox", { hooks }))).stdout, "[]\n[secret]");
});

const starts = {
  run: (_, options) => run(job("true", { ...onBranch("work"), ...options })),
  createSandbox: (s, options) => openSandbox(s, noSandbox(), options),
  async "worktree.createSandbox"(s, options) {
    const worktree = await openWorktree(s);
    return s.open(worktree.createSandbox({ sandbox: noSandbox(), ...options }));
  },
};

for (const [name, start] of Object.entries(starts)) {
  test(`${name}: a failing sandbox hook is an ExecError`, async (s) => {
    const command = "echo no space >&2; exit 4";
    const error = await fails(start(s, inSandbox({ command })), "ExecError", "no space");
    assert.deepEqual(pick(error, "command", "exitCode"), { command, exitCode: 4 });
  });

  test(`${name}: a sandbox hook is killed at its timeout`, async (s) => {
    const processes = processTree(s);
    await withEnoughTime(async (timeoutMs) => {
      const starting = start(s, inSandbox({ command: processes.hang, timeoutMs }));
      const error = await fails(starting, "HookTimeoutError", `timed out after ${timeoutMs}ms`);
      assert.equal(error.timeoutMs, timeoutMs);
      return processes.hasStarted();
    });
    assert.deepEqual(processes.aliveOnHost(), []);
  });

  test(`${name}: a failing host hook closes the sandbox`, async (s) => {
    const { provider, calls } = bindMountProvider();
    const hooks = { host: { onSandboxReady: [{ command: "exit 1" }] } };
    await fails(start(s, { sandbox: provider, hooks }), "ExecError", "Host hook failed");
    assert.deepEqual([calls.create.length, calls.closed], [1, 1]);
  });
}

test("a failing hook kills the hooks that run beside it", async (s) => {
  const [host, sandbox, gate] = [processTree(s, "host"), processTree(s, "sandbox"), s.gate()];
  const hooks = {
    host: { onSandboxReady: [{ command: host.hang }, { command: `${gate.wait}; exit 1` }] },
    sandbox: { onSandboxReady: [{ command: sandbox.hang }] },
  };
  const running = run(job("true", { hooks }));
  await Promise.all([host.started(running), sandbox.started(running), gate.reached(running)]);
  gate.open();
  await fails(running, "ExecError");
  assert.deepEqual([host.aliveOnHost(), sandbox.aliveOnHost()], [[], []]);
});

test("a failing createSandbox hook keeps a reused worktree's uncommitted work", async (s) => {
  const { preservedWorktreePath } = await run(job("echo unsaved >draft", onBranch("work")));
  const hooks = { host: { onSandboxReady: [{ command: "exit 1" }] } };
  const error = await fails(openSandbox(s, noSandbox(), { hooks }), "ExecError");
  assert.equal(s.read(preservedWorktreePath, "draft"), "unsaved\n");
  assert.equal(error.preservedWorktreePath, preservedWorktreePath);
});

test("a failing createWorktree hook leaves no worktree", async (s) => {
  const hooks = { host: { onWorktreeReady: [{ command: "exit 1" }] } };
  await fails(createWorktree({ ...mergeToHead, hooks }), "ExecError");
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});
