// Callbacks and stores that never settle. Cases run concurrently, since each has a grace period.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, rejection, until } from "../support/assertions.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import { start, statuses, task } from "../support/workflows.mjs";

const never = () => new Promise(() => {});
const failing = () => Promise.reject(new Error("failed"));

function aborting() {
  const controller = new AbortController();
  return { signal: controller.signal, hang: () => new Promise(() => controller.abort()) };
}

/** A store whose method `name` waits for `hang`, and whose calls are listed as they end. */
function storeWith(name, hang) {
  const ended = [];
  const step = (method, result) => async (checkpoint) => {
    if (method === name) await hang();
    ended.push(method === "write" ? checkpoint.records[0].status : method);
    return result;
  };
  const lease = { read: step("read"), write: step("write"), release: step("release") };
  return { ended, checkpoint: { runId: "run", store: { acquire: step("acquire", lease) } } };
}

const cases = {
  async "an abort ends a task's function, and what was done stays"() {
    const functions = [
      (hang) => ({ perform: hang }),
      (hang) => ({ condition: hang }),
      (hang) => ({ perform: failing, retry: { attempts: 2, accepts: hang } }),
    ];
    const each = async (options, at) => {
      const { signal, hang } = aborting();
      const tasks = [task("done"), task("stuck", undefined, options(hang))];
      const checkpoint = { runId: `abort-${at}` };
      const result = await start(tasks, { checkpoint, signal, observe: never });
      assert.deepEqual(statuses(result), { done: "done", stuck: "cancelled" });
      const resumed = await start(
        [task("done", failing), task("stuck", () => 1, { retry: tasks[1].retry })],
        {
          checkpoint: { ...checkpoint, resume: "retry-incomplete" },
        },
      );
      assert.equal(resumed.value(tasks[0]), "done");
    };
    await Promise.all(functions.map(each));
  },

  async "a task that ignores its timeout fails, and no retry overlaps it"() {
    const stuck = task("stuck", never, { timeoutMs: 1, retry: { attempts: 3 } });
    const { errors, tasks } = await start([stuck], { checkpoint: undefined });
    assert.deepEqual([errors[0].code, errors[0].mayBeRunning], ["timeout", true]);
    assert.deepEqual([tasks[0].status, tasks[0].attempts], ["failed", 1]);
  },

  async "another task's failure starts no grace period"() {
    let hasEnded = false;
    const slow = task("slow", async () => {
      await sleep(5500);
      hasEnded = true;
    });
    const broken = task("broken", () => sleep(200).then(failing));
    await start([slow, broken], { checkpoint: undefined, concurrency: 2 });
    assert.ok(hasEnded);
  },

  async "an aborted run that is still syncing out is waited for"(s) {
    const controller = new AbortController();
    const { provider } = isolatedProvider(({ copyFileOut }) => ({
      async copyFileOut(...paths) {
        controller.abort();
        await sleep(5500);
        await copyFileOut(...paths);
      },
    }));
    const options = job(commit("work"), { sandbox: provider, ...onBranch("slow") });
    const runner = task("run", ({ signal }) => run({ ...options, signal }));
    await start([runner], { checkpoint: undefined, signal: controller.signal });
    assert.deepEqual(s.log("slow"), ["initial", "work"]);
  },

  async "an abort or the timeout ends a call of the store"() {
    const each = async (name) => {
      const { signal, hang } = aborting();
      const errors = await Promise.all([
        rejection(start([task("a")], { checkpoint: storeWith(name, hang).checkpoint, signal })),
        rejection(
          start([task("a")], { checkpoint: storeWith(name, never).checkpoint, timeoutMs: 1 }),
        ),
      ]);
      for (const { code, message } of errors) {
        assert.equal(code, "checkpoint");
        assertIncludes(message, `${name}()`);
      }
    };
    await Promise.all(["acquire", "read", "write"].map(each));
  },

  async "a release that hangs doesn't lose the result"() {
    const { signal, hang } = aborting();
    const { checkpoint } = storeWith("release", hang);
    assert.equal((await start([task("a")], { checkpoint, signal })).status, "done");
  },

  async "a store that recovers gets the latest state, and only then its release"() {
    const controller = new AbortController();
    let [recover, stuck] = [];
    const { ended, checkpoint } = storeWith("write", () => stuck);
    const first = task("a", () => {
      stuck = new Promise((resolve) => {
        recover = resolve;
      });
    });
    const starting = rejection(start([first], { checkpoint, signal: controller.signal }));
    await until("the task", () => stuck !== undefined);
    await sleep(500);
    controller.abort();
    await starting;
    assert.equal(ended.at(-1), "active");
    recover();
    await until("the release", () => ended.includes("release"));
    assert.deepEqual(ended.slice(-2), ["done", "release"]);
  },

  async "a lease that arrives too late is released"() {
    let arrive;
    const late = new Promise((resolve) => {
      arrive = resolve;
    });
    const { ended, checkpoint } = storeWith("acquire", () => late);
    await rejection(start([task("a")], { checkpoint, timeoutMs: 1 }));
    arrive();
    await until("the release", () => ended.includes("release"));
  },
};

test("no hanging callback or store outlasts a workflow's abort or timeout", async (s) => {
  const names = Object.keys(cases);
  const results = await Promise.allSettled(names.map((name) => cases[name](s)));
  const failures = results.flatMap(({ reason }, at) => (reason ? [[names[at], reason]] : []));
  assert.deepEqual(failures, []);
});
