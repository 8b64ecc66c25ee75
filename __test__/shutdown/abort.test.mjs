// Aborts and timeouts kill the whole process tree, and keep the work.
import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { interactive, run } from "@ai-hero/sandcastle";
import { fails, rejection, withEnoughTime } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { job, mergeToHead, sandboxJob } from "../support/jobs.mjs";
import { processTree, TREE_SIZE } from "../support/process-tree.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { COMPLETE, commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

async function abortOnceStarted(processes, start) {
  const [controller, reason] = [new AbortController(), { any: "value" }];
  const call = start(controller.signal);
  await processes.started(call);
  controller.abort(reason);
  assert.equal(await rejection(call), reason);
}

/** Each way that an agent gets stopped. `start(script, options)` runs it. */
const endings = {
  abort: (processes, start) =>
    abortOnceStarted(processes, (signal) => start(processes.hang, { signal })),
  "the idle timeout": (processes, start) =>
    withEnoughTime(async (timeoutMs) => {
      const idle = start(processes.hang, { idleTimeoutSeconds: timeoutMs / 1000 });
      await fails(idle, "AgentIdleTimeoutError");
      return processes.hasStarted();
    }),
  async "the completion timeout"(processes, start) {
    const script = `${commit("a")}; ${processes.start}; echo '${COMPLETE}'; exec sleep 300`;
    const done = await start(script, { completionTimeoutSeconds: 0.2 });
    assert.deepEqual([done.completionSignal, done.commits.length], [COMPLETE, 1]);
  },
};

for (const { where, needs, sandbox, left } of hostAndDocker) {
  const alive = (processes, open) =>
    where === "host" ? processes.aliveOnHost() : processes.aliveIn(open);

  for (const [ending, stop] of Object.entries(endings)) {
    test(`${where}: ${ending} kills the whole agent before run() settles`, { needs }, async (s) => {
      const processes = processTree(s);
      await stop(processes, (script, options) =>
        run(job(script, { sandbox: sandbox(s), ...mergeToHead, ...options })),
      );
      assert.deepEqual(left(s, processes), []);
    });

    test(`${where}: ${ending} kills the agent alone in an open sandbox`, { needs }, async (s) => {
      const [processes, server] = [processTree(s), processTree(s, "server")];
      const open = await openSandbox(s, sandbox(s));
      await open.exec(`sh ${s.write(s.file("server.sh"), server.hang)} >/dev/null 2>&1 &`);
      await server.started();

      await stop(processes, (script, options) => open.run(sandboxJob(script, options)));
      assert.deepEqual(await alive(processes, open), []);
      assert.equal((await alive(server, open)).length, TREE_SIZE);
      assert.equal((await open.run(sandboxJob("echo again"))).stdout, "again");
    });
  }

  test(`${where}: abort kills a prompt's shell block`, { needs }, async (s) => {
    const processes = processTree(s);
    const slow = s.write(s.file("slow.sh"), processes.hang);
    const promptFile = s.write(s.file("prompt.md"), `!\`sh ${slow}\``);
    const open = await openSandbox(s, sandbox(s));
    await abortOnceStarted(processes, (signal) =>
      open.run(sandboxJob("true", { promptFile, signal })),
    );
    assert.deepEqual(await alive(processes, open), []);
  });
}

for (const [side, moment] of [
  ["host", "onWorktreeReady"],
  ["host", "onSandboxReady"],
  ["sandbox", "onSandboxReady"],
]) {
  test(`abort kills a ${side}.${moment} hook, and the agent never starts`, async (s) => {
    const processes = processTree(s);
    const hooks = { [side]: { [moment]: [{ command: processes.hang }] } };
    await abortOnceStarted(processes, (signal) => run(job("touch ran", { hooks, signal })));
    assert.deepEqual([processes.aliveOnHost(), s.exists("ran")], [[], false]);
  });
}

test("abort kills a worktree's agent, and the handle stays usable", async (s) => {
  const processes = processTree(s);
  const worktree = await openWorktree(s);
  await abortOnceStarted(processes, (signal) => worktree.run(job(processes.hang, { signal })));
  assert.deepEqual(processes.aliveOnHost(), []);
  assert.equal((await worktree.run(job("echo again"))).stdout, "again");
});

test("an aborted run merges nothing and keeps its work", async (s) => {
  const processes = processTree(s);
  const script = `${commit("a")}; touch draft; ${processes.hang}`;
  await abortOnceStarted(processes, (signal) => run(job(script, { ...mergeToHead, signal })));
  assert.deepEqual([s.log(), s.log(s.branches("sandcastle")[0])], [["initial"], ["initial", "a"]]);
  assert.ok(s.exists(s.worktrees()[0], "draft"));
});

test("a signal that is already aborted stops a call before any work", async (s) => {
  const signal = AbortSignal.abort(null);
  for (const call of [run, interactive]) {
    assert.equal(await rejection(call(job("touch ran", { ...mergeToHead, signal }))), null);
  }
  assert.deepEqual([s.leftovers(), s.exists(".sandcastle")], [NO_LEFTOVERS, false]);
});

test("an abort straight after the call is not missed", async (s) => {
  const controller = new AbortController();
  const running = run(job(s.gate().wait, { signal: controller.signal }));
  controller.abort();
  assert.equal(await rejection(running), controller.signal.reason);
});

test("a finished run leaves no listener on its signal", async () => {
  const { signal } = new AbortController();
  await run(job("true", { signal }));
  await fails(run(job("exit 1", { signal })), "AgentError");
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("an agent's background processes end with its run", async (s) => {
  const processes = processTree(s);
  await run(job(processes.start));
  assert.deepEqual(processes.aliveOnHost(), []);
});

test("in an open sandbox, background processes last until it closes", async (s) => {
  const processes = processTree(s);
  const open = await openSandbox(s);
  await open.run(sandboxJob(processes.start));
  assert.equal(processes.aliveOnHost().length, TREE_SIZE - 1);
  await open.close();
  assert.deepEqual(processes.aliveOnHost(), []);
});

test("stopping one run leaves its neighbour alone", async (s) => {
  const [stopped, neighbour, gate] = [processTree(s), processTree(s, "neighbour"), s.gate()];
  const other = run(job(`${neighbour.start}; ${gate.wait}`));
  await gate.reached(other);
  await abortOnceStarted(stopped, (signal) => run(job(stopped.hang, { signal })));
  assert.deepEqual([stopped.aliveOnHost().length, neighbour.aliveOnHost().length], [0, TREE_SIZE]);
  gate.open();
  await other;
});
