// Defining and running tasks: dependencies, conditions, retries, concurrency and budgets.
import assert from "node:assert/strict";
import { claudeCode } from "@ai-hero/sandcastle";
import {
  defineApprovalTask,
  defineInteractiveAgentTask,
  defineWorkflow,
  WorkflowFailure,
} from "@ai-hero/sandcastle/workflow";
import { pick } from "../support/assertions.mjs";
import { shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import {
  asking,
  checkpoint,
  retrying,
  statuses,
  task,
  untilAborted,
} from "../support/workflows.mjs";

const start = (tasks, options) => defineWorkflow("flow", tasks).start(options);
const throwing = (error) => () => {
  throw error;
};

test("values of any kind flow along dependencies, whatever the order of the list", async (s) => {
  const made = new Map();
  const first = task("first", () => made);
  const second = task("second", ({ value }) => [value(first)], { after: [first] });
  const result = await start([second, first]);
  result.unwrap();
  assert.equal(result.value(second)[0], made);
  assert.deepEqual(
    result.tasks.map(({ key, attempts }) => [key, attempts]),
    [
      ["second", 1],
      ["first", 1],
    ],
  );
  assert.equal(s.exists(".sandcastle"), false);

  const undeclaredReader = await start([first, task("nosy", ({ value }) => value(first))]);
  assert.match(undeclaredReader.errors[0].message, /"first" is not a dependency of task "nosy"/);
});

test("bad definitions are refused at once, by name", () => {
  const a = task("a");
  const dialogue = (options) => () =>
    defineInteractiveAgentTask({
      key: "d",
      repository: ".",
      agent: claudeCode("m"),
      brief: "Go",
      actors: ["ada"],
      ...options,
    });
  const loop = { key: "loop", perform() {}, after: [] };
  loop.after.push(loop);
  for (const [define, message] of [
    [() => task("-a"), /key must be a letter or digit/],
    [() => task("a", null), /perform must be a function/],
    [() => task("a", undefined, { retry: { attempts: 0 } }), /retry.attempts must be a positive/],
    [() => task("a", undefined, { after: [undefined] }), /after\[0\]/],
    [() => defineWorkflow(" ", []), /name must be/],
    [() => defineWorkflow("w", [a, task("a")]), /Duplicate task key "a"/],
    [() => defineWorkflow("w", [task("a"), task("b", undefined, { after: [a] })]), /not among/],
    [() => defineWorkflow("w", [loop]), /cycle/],
    [
      () => defineApprovalTask({ key: "g", prompt: "?", actors: ["a"], authentication: "signed" }),
      /Signed gates/,
    ],
    [dialogue({ agent: shellAgent("true") }), /must capture and resume/],
    [dialogue({ agent: claudeCode("m", { captureSessions: false }) }), /must capture and resume/],
    [dialogue({ repository: " " }), /repository must be/],
    [dialogue({ brief: "\n" }), /brief must be/],
    [dialogue({ actors: [] }), /actors must be/],
    [dialogue({ actors: ["a", "a"] }), /actors must be/],
    [dialogue({ maxTurns: 1.5 }), /maxTurns must be a positive integer/],
    [dialogue({ timeoutMs: 0 }), /timeoutMs must be a positive integer/],
    [dialogue({ sandboxProvider: "docker" }), /sandboxProvider must be a sandbox provider/],
  ]) {
    assert.throws(define, { code: "configuration", message });
  }
});

test("bad options reject start() before any task runs", async () => {
  const never = task("never", () => assert.fail("it ran"));
  for (const [options, message] of [
    [{ concurrency: 0 }, /concurrency must be/],
    [{ checkpoint: {} }, /checkpoint.runId must be/],
    [{ checkpoint: { runId: "r", resume: true } }, /"retry-incomplete"/],
    [{ checkpoint: { runId: "r", store: {} } }, /checkpoint.store.acquire must be a function/],
    [{ budget: { usage: { input: -1 } } }, /budget.usage.input must be/],
    [{ signal: {} }, /signal must be/],
  ]) {
    await assert.rejects(start([never], options), { code: "configuration", message });
  }
  await assert.rejects(start([never, asking("ask", [])]), {
    code: "configuration",
    message: /requires a checkpoint/,
  });
});

test("a false condition skips its task and the dependants, for good", async () => {
  let isWanted = false;
  const optional = task("optional", undefined, { condition: async () => isWanted });
  const tasks = [optional, task("later", undefined, { after: [optional] }), task("other")];
  const result = await start(tasks, { checkpoint });
  assert.equal(result.status, "done");
  assert.throws(() => result.value(optional), /no value: it is skipped/);
  isWanted = true;
  assert.deepEqual(statuses(await start(tasks, { checkpoint: retrying })), {
    optional: "skipped",
    later: "skipped",
    other: "done",
  });
});

test("errors holds the thrown value itself, and a failure cancels the rest under stopOnError", async () => {
  const thrown = { not: "an Error" };
  const bad = task("bad", throwing(thrown));
  const tasks = [bad, task("dependant", undefined, { after: [bad] }), task("other")];
  const stopped = await start(tasks);
  assert.deepEqual(statuses(stopped), { bad: "failed", dependant: "skipped", other: "cancelled" });
  assert.equal(stopped.errors[0], thrown);
  assert.throws(
    stopped.unwrap,
    (error) =>
      error instanceof WorkflowFailure && error.result === stopped && error.cause === thrown,
  );
  assert.equal(statuses(await start(tasks, { stopOnError: false })).other, "done");

  const sibling = task("sibling", ({ signal }) => untilAborted(signal));
  const together = await start([sibling, bad], { concurrency: 2 });
  assert.deepEqual([statuses(together).sibling, together.errors], ["cancelled", [thrown]]);
});

test("retries go on while they are accepted, under one idempotency key", async () => {
  const [keys, judged] = [new Set(), []];
  const flaky = (retry) =>
    task(
      "flaky",
      ({ attempt, idempotencyKey }) => {
        keys.add(idempotencyKey);
        if (attempt < 3) throw new Error(`failure ${attempt}`);
        return attempt;
      },
      { retry },
    );
  const patient = flaky({ attempts: 3, delayMs: 1 });
  assert.equal((await start([patient])).value(patient), 3);
  assert.equal(keys.size, 1);
  assert.equal((await start([flaky({ attempts: 2 })])).tasks[0].error, "failure 2");
  const accepts = (error, attempt) => judged.push([error.message, attempt]) < 2;
  assert.equal((await start([flaky({ attempts: 9, accepts })])).usage.attempts, 2);
  assert.deepEqual(judged, [
    ["failure 1", 1],
    ["failure 2", 2],
  ]);
});

test("concurrency is reached and never exceeded", async () => {
  const waiting = [];
  let [running, most] = [0, 0];
  const pairUp = async () => {
    most = Math.max(most, ++running);
    await new Promise((resolve) => {
      if (waiting.push(resolve) === 2) for (const release of waiting.splice(0)) release();
    });
    running -= 1;
  };
  (
    await start(
      ["a", "b", "c", "d"].map((key) => task(key, pairUp)),
      { concurrency: 2 },
    )
  ).unwrap();
  assert.equal(most, 2);
});

test("an abort cancels, and what a task returns after it doesn't count", async () => {
  const controller = new AbortController();
  let reason;
  const slow = task("slow", async ({ signal }) => {
    controller.abort("enough");
    await untilAborted(signal);
    reason = signal.reason;
  });
  const tasks = [slow, task("next")];
  const result = await start(tasks, { signal: controller.signal });
  assert.deepEqual([result.status, result.errors, reason], ["cancelled", [], "enough"]);
  assert.deepEqual(statuses(result), { slow: "cancelled", next: "cancelled" });
  const late = await start(tasks, { signal: controller.signal });
  assert.deepEqual([late.status, late.usage.attempts], ["cancelled", 0]);
});

test("timeouts fail an attempt or the workflow, with the code timeout", async () => {
  const hang = ({ signal }) => untilAborted(signal);
  const codes = [];
  const retry = { attempts: 2, accepts: ({ code }) => codes.push(code) };
  const own = await start([task("slow", hang, { timeoutMs: 5, retry })]);
  assert.deepEqual(
    [own.tasks[0].status, own.errors[0].code, codes],
    ["failed", "timeout", ["timeout"]],
  );
  const whole = await start([task("slow", hang)], { timeoutMs: 5 });
  assert.deepEqual(
    [whole.status, whole.tasks[0].status, whole.errors[0].code],
    ["failed", "cancelled", "timeout"],
  );
});

test("usage adds up over calls, and no attempt starts once the budget is spent", async () => {
  const spend = ({ reportUsage }) => reportUsage({ input: 10, output: 1 });
  const tasks = ["a", "b", "c"].map((key) => task(key, spend));
  const first = await start(tasks, { checkpoint, budget: { usage: { input: 10 } } });
  assert.deepEqual(statuses(first), { a: "done", b: "cancelled", c: "cancelled" });
  assert.deepEqual(
    first.errors.map(({ code }) => code),
    ["budget"],
  );
  const second = await start(tasks, { checkpoint: retrying, budget: { attempts: 2 } });
  assert.deepEqual(pick(second, "status", "usage"), {
    status: "failed",
    usage: { attempts: 2, tokens: { input: 20, cached: 0, cacheCreated: 0, output: 2 } },
  });
});

test("an observer gets every event in order, and its errors harm nothing", async () => {
  const heard = [];
  const flaky = task("flaky", ({ attempt }) => assert.equal(attempt, 2), {
    retry: { attempts: 2 },
  });
  const result = await start([flaky], {
    observe({ type, status, attempt }) {
      heard.push(`${type} ${status ?? attempt ?? ""}`.trim());
      if (type === "retry") throw "at once";
      if (type === "finish") return Promise.reject("later");
    },
  });
  assert.deepEqual(heard, [
    "start",
    "task active",
    "attempt 1",
    "retry 1",
    "attempt 2",
    "task done",
    "finish done",
  ]);
  assert.deepEqual([result.status, result.observerErrors], ["done", ["at once", "later"]]);
});
