// Clean-up when Node gets a signal, exits or is killed.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, pick, until } from "../support/assertions.mjs";
import { job } from "../support/jobs.mjs";
import { hasSweeper } from "../support/proc.mjs";
import { processTree } from "../support/process-tree.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

function hangingRun({ run, job, mergeToHead, sandboxFrom }, { script, options }) {
  process.on("SIGUSR2", () => process.exit(7));
  return run(job(script, { ...mergeToHead, sandbox: sandboxFrom(options) }));
}

for (const { where, needs, options, ...backend } of hostAndDocker) {
  async function startRun(s, how) {
    const processes = processTree(s);
    const script = `${commit("a")}; touch draft; ${processes.hang}`;
    const node = startScript(s, hangingRun, { script, options: options(s) }, how);
    await processes.started(node.succeeded);
    const left = () => backend.left(s, processes);
    assert.notDeepEqual(left(), []);
    return { ...node, left };
  }

  function assertWorkKept(s) {
    assert.deepEqual([s.log(), s.log(s.branches("sandcastle")[0]).at(-1)], [["initial"], "a"]);
    assert.ok(s.exists(s.worktrees()[0], "draft"));
  }

  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    test(`${where}: ${signal} stops the agent, keeps its work and exits 1`, {
      needs,
    }, async (s) => {
      const { child, ended, left } = await startRun(s);
      child.kill(signal);
      const end = await ended;
      assert.deepEqual(pick(end, "code", "signal"), { code: 1, signal: null });
      assert.deepEqual(left(), []);
      assertWorkKept(s);
      assertIncludes(end.stderr, `Worktree preserved at ${s.worktrees()[0]}`);
    });
  }

  test(`${where}: process.exit() stops the agent and keeps its code`, { needs }, async (s) => {
    const { child, ended, left } = await startRun(s);
    child.kill("SIGUSR2");
    assert.deepEqual([(await ended).code, left()], [7, []]);
  });

  for (const group of [false, true]) {
    const target = group ? "Node's whole process group" : "Node";
    test(`${where}: SIGKILL of ${target} leaves nothing running`, { needs }, async (s) => {
      const { child, left } = await startRun(s, { detached: group });
      process.kill(group ? -child.pid : child.pid, "SIGKILL");
      await until("the agent to be cleaned up", () => left().length === 0 && !hasSweeper(s));
      assertWorkKept(s);
    });
  }

  test(`${where}: a sandbox left open neither keeps Node alive nor outlives it`, {
    needs,
  }, async (s) => {
    const processes = processTree(s);
    const { stderr } = await runScript(
      s,
      async ({ createSandbox, sandboxFrom }, { script, options }) => {
        await (await createSandbox({ branch: "work", sandbox: sandboxFrom(options) })).exec(script);
      },
      { script: processes.start, options: options(s) },
    );
    assert.deepEqual(backend.left(s, processes), []);
    assertIncludes(stderr, "Worktree preserved at");
  });
}

test("SIGTERM stops an agent that works in the checkout itself", async (s) => {
  const processes = processTree(s);
  const node = startScript(s, ({ run, job }, { hang }) => run(job(hang)), processes);
  await processes.started(node.succeeded);
  node.child.kill("SIGTERM");
  assert.deepEqual([(await node.ended).code, processes.aliveOnHost()], [1, []]);
});

test("SIGKILL of Node stops a host hook", async (s) => {
  const processes = processTree(s);
  const node = startScript(
    s,
    ({ run, job }, { hang }) =>
      run(job("true", { hooks: { host: { onWorktreeReady: [{ command: hang }] } } })),
    processes,
  );
  await processes.started(node.succeeded);
  node.child.kill("SIGKILL");
  await until("the hook to be cleaned up", () => processes.aliveOnHost().length === 0);
  assert.equal((await node.ended).signal, "SIGKILL");
});

test("parallel runs share their signal listeners, and remove them afterwards", async (s) => {
  const counts = () => ["SIGINT", "SIGTERM", "SIGHUP"].map((name) => process.listenerCount(name));
  const [before, gate] = [counts(), s.gate()];
  const all = Promise.all([1, 2, 3].map(() => run(job(gate.wait))));
  await gate.reached(all);
  const added = counts().map((total, index) => total - before[index]);
  gate.open();
  await all;
  assert.deepEqual(added, [1, 1, 1]);
  assert.deepEqual(counts(), before);
});

test("once the run is over, a signal has its usual effect", async (s) => {
  const node = startScript(s, async ({ run, job, mergeToHead }) => {
    await run(job("true", mergeToHead));
    process.kill(process.pid, "SIGTERM");
    await new Promise((resolve) => setTimeout(resolve, 20_000));
  });
  assert.equal((await node.ended).signal, "SIGTERM");
});
