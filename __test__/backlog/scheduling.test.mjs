// The order in which a backlog works on tasks, and what each comes to.
import assert from "node:assert/strict";
import { acp } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, rejection, until } from "../support/assertions.mjs";
import {
  DONE,
  memoryTracker,
  outcomes,
  taskAgent,
  taskOf,
  WORK,
  work,
} from "../support/backlog.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { report } from "../support/history.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit, emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const finish = `${WORK} && ${DONE}`;
const spend = (tokens) => {
  const usage = {
    inputTokens: tokens,
    outputTokens: 0,
    cacheCreationInputTokens: 0,
    cacheReadInputTokens: 0,
  };
  return emit({ type: "usage", usage });
};

test("a task starts from its blockers' work as soon as they land, with no rounds", async (s) => {
  const gate = s.gate();
  const tracker = memoryTracker({ id: "c", blockedBy: ["b", "gone"] }, "slow", "b");
  const agent = taskAgent({ slow: `${gate.wait}; ${finish}`, c: `test -e work-b && ${finish}` });
  const call = work(s, tracker, agent, { maxParallel: 2 });
  await until("c to be closed", () => tracker.closed.includes("c"));
  gate.open();
  const result = await call;
  assert.deepEqual(outcomes(result), { c: "landed", slow: "landed", b: "landed" });
  assert.deepEqual(
    [tracker.closed, agent.turns.length, s.leftovers()],
    [["b", "c", "slow"], 3, NO_LEFTOVERS],
  );
  assert.deepEqual([taskOf(result, "c").branch, taskOf(result, "c").runIds.length], ["main", 1]);
});

test("work lands on the branch where the backlog started, whatever is checked out later", async (s) => {
  const gate = s.gate();
  const call = work(s, memoryTracker("a", "b"), taskAgent({ a: `${gate.wait}; ${finish}` }));
  await gate.reached(call);
  s.git("switch", "-qc", "mine");
  s.commit("mine");
  gate.open();
  await call;
  assert.deepEqual(
    [s.log("main"), s.log()],
    [
      ["initial", "work a", "work b"],
      ["initial", "mine"],
    ],
  );
});

test("a bad task goes last, is told why it failed, and then needs a person", async (s) => {
  const tracker = memoryTracker("bad", { id: "next", blockedBy: ["bad"] }, "good");
  const agent = taskAgent({
    bad: [`${commit("broken")}; ${DONE}`, DONE, `git rm -q broken; ${finish}`],
  });
  const options = { verify: { command: "! ls broken" } };
  const result = await work(s, tracker, agent, options);
  assert.deepEqual(outcomes(result), { bad: "needs-human", next: "blocked", good: "landed" });
  assert.deepEqual(agent.order(), ["bad", "good", "bad"]);
  assertIncludes(
    agent.turns[2].prompt,
    "earlier work",
    "The last attempt failed",
    "exited with code 1",
  );
  assertIncludes(taskOf(result, "next").reason, "bad");
  assert.deepEqual(
    [taskOf(result, "bad").branch, tracker.comments.length],
    ["sandcastle/task-bad", 1],
  );
  assertIncludes(tracker.comments[0].text, "sandcastle retry bad");

  await work(s, tracker, agent, options);
  assert.deepEqual([agent.turns.length, tracker.comments.length], [3, 1]);
  const { tasks, totals } = await report(s);
  assert.deepEqual([outcomes({ tasks }), totals.needsYou], [outcomes(result), 0]);
  assertIncludes(
    await cliSucceeds(s, ["report"]),
    "NEEDS YOU (1)",
    "Task bad",
    " retry bad",
    "Blocked by bad",
  );

  await cliSucceeds(s, ["retry", "bad"]);
  assert.deepEqual(outcomes(await work(s, tracker, agent, options)), {
    bad: "landed",
    next: "landed",
  });
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("only a last word that is the signal finishes a task", async (s) => {
  const agent = taskAgent({
    silent: WORK,
    blocked: `${finish}; echo 'No key. <promise>BLOCKED</promise>'`,
    repaired: [`${commit("broken")}; ${DONE}`, `git rm -q broken; ${WORK}`],
    uncommitted: `echo >draft; ${DONE}`,
    needless: DONE,
  });
  const tracker = memoryTracker("silent", "blocked", "repaired", "uncommitted", "needless");
  const result = await work(s, tracker, agent, {
    maxAttempts: 1,
    verify: { command: "! ls broken", maxRepairs: 1 },
  });
  assert.deepEqual([tracker.closed, s.log()], [["needless"], ["initial"]]);
  const reasons = [
    "no completion signal",
    "No key.",
    "no completion signal",
    "committed nothing",
    "no change",
  ];
  for (const [at, task] of result.tasks.entries()) assertIncludes(task.reason, reasons[at]);
  assert.ok(s.exists(s.worktrees()[0], "draft"));
});

test("iterations build on each other, and land only at the signal", async (s) => {
  const agent = taskAgent({
    a: [WORK, `test -e work-a && [ $(git rev-list --count main) = 1 ] && ${finish}`],
  });
  const result = await work(s, memoryTracker("a"), agent, { maxIterations: 3 });
  assert.deepEqual(
    [s.read("work-a"), taskOf(result, "a").runIds.length, agent.turns.length],
    ["a\na\n", 1, 2],
  );
});

async function assertResolvesConflict(s, options) {
  const gate = s.gate();
  const resolve = `printf 'a\\nb\\n' >shared; git commit -qam merged; ${DONE}`;
  const agent = taskAgent({
    a: `${gate.awaitReached}; ${commit("shared", "a")}; ${DONE}`,
    b: [`${gate.wait}; ${commit("shared", "b")}; ${DONE}`, resolve],
  });
  const tracker = memoryTracker("a", "b");
  const call = work(s, tracker, agent, { maxParallel: 2, ...options });
  await until("a to land", () => tracker.closed.includes("a"));
  gate.open();
  assert.deepEqual(outcomes(await call), { a: "landed", b: "landed" });
  assert.deepEqual([s.read("shared"), s.leftovers()], ["a\nb\n", NO_LEFTOVERS]);
  assertIncludes(agent.turns.at(-1).prompt, "conflicts with the latest 'main'");
}

test("a conflict goes back to the agent, even with no check", (s) => assertResolvesConflict(s));
test("so it does in a container", withEngine, (s) =>
  assertResolvesConflict(s, { sandbox: container(s) }),
);
test("so it does in an isolated sandbox", (s) =>
  assertResolvesConflict(s, { sandbox: isolatedProvider().provider }));

test("a reviewer comes before the check, and its objection goes to the implementer", async (s) => {
  const agent = taskAgent();
  const reviewer = taskAgent({
    a: ["echo 'Add a test. <promise>BLOCKED</promise>'", `${commit("review")}; ${DONE}`],
  });
  const result = await work(s, memoryTracker("a"), agent, {
    review: { agent: reviewer },
    verify: { command: "test -e review" },
  });
  assert.deepEqual(
    [s.log(), taskOf(result, "a").runIds.length],
    [["initial", "work a", "work a", "review"], 4],
  );
  assertIncludes(agent.turns[1].prompt, "The reviewer said", "Add a test.");
  assertIncludes(
    reviewer.turns[0].prompt,
    `git diff ${s.git("rev-list", "--max-parents=0", "HEAD")}`,
  );
});

test("a cycle is reported, and holds up nothing else", async (s) => {
  const cycle = [
    { id: "a", blockedBy: ["b"] },
    { id: "b", blockedBy: ["a"] },
  ];
  const result = await work(
    s,
    memoryTracker(...cycle, { id: "c", blockedBy: ["a"] }, "d"),
    taskAgent(),
  );
  assert.deepEqual(outcomes(result), { a: "blocked", b: "blocked", c: "blocked", d: "landed" });
  assertIncludes(taskOf(result, "a").reason, "cycle", "a, b");
  assertExcludes(taskOf(result, "c").reason, "cycle");
});

test("the budget covers all tasks, and stops the agents that are running", async (s) => {
  const gate = s.gate();
  const costly = `${spend(60)}; ${finish}`;
  const agent = taskAgent({
    waits: `echo >draft; ${gate.wait}`,
    a: `${gate.awaitReached}; ${costly}`,
    b: costly,
  });
  const result = await work(s, memoryTracker("waits", "a", "b", "c"), agent, {
    maxParallel: 2,
    budget: { tokens: 100 },
  });
  assert.deepEqual(outcomes(result), { waits: "pending", a: "landed", b: "pending", c: "pending" });
  assert.deepEqual([result.totalUsage.inputTokens, agent.order().includes("c")], [120, false]);
  assertIncludes(result.halted, "budget");
  assert.ok(s.exists(s.worktreeFolder("sandcastle-task-waits"), "draft"));
});

test("a task that is closed meanwhile is stopped, is not landed, or is never started", async (s) => {
  const [running, landing] = [s.gate("running"), s.gate("landing")];
  const tracker = memoryTracker("running", "landing", "queued");
  const agent = taskAgent({
    running: `${WORK}; ${running.wait}`,
    landing: `${landing.wait}; ${finish}`,
  });
  const first = work(s, tracker, agent, { pollSeconds: 0.05, prompt: '<task id="{{ID}}">' });
  await running.reached(first);
  const [, ...others] = tracker.open.splice(0);
  assert.deepEqual(outcomes(await first), { running: "pending" });

  tracker.open = others;
  const second = work(s, tracker, agent, { pollSeconds: 600 });
  await landing.reached(second);
  tracker.open = [];
  landing.open();
  assertIncludes(taskOf(await second, "landing").reason, "closed in the tracker");
  assert.deepEqual(
    [s.log(), tracker.closed, agent.order()],
    [["initial"], [], ["running", "landing"]],
  );
  assert.deepEqual(s.branches("sandcastle/"), [
    "sandcastle/task-landing",
    "sandcastle/task-running",
  ]);
});

test("a failure that is no task's fault halts the backlog, and costs no attempt", async (s) => {
  const tracker = memoryTracker("a", "b", "c", "d");
  const keyless = taskAgent({ a: "echo 'Invalid API key · Please run /login'; exit 1" });
  const refused = await work(s, tracker, keyless, { maxAttempts: 1 });
  assertIncludes(refused.halted, "Invalid API key");
  const hooks = { sandbox: { onSandboxReady: [{ command: "echo no registry; false" }] } };
  const broken = await work(s, tracker, keyless, { maxAttempts: 1, hooks });
  assertIncludes(broken.halted, "no registry");
  const absent = acp({ name: "absent", command: "no-such-agent" });
  assertIncludes((await work(s, tracker, absent, { maxAttempts: 1 })).halted, "not found");
  const retry = { fallback: [absent] };
  assertIncludes((await work(s, tracker, keyless, { maxAttempts: 1, retry })).halted, "PATH");
  assert.deepEqual(
    [keyless.order(), new Set(Object.values(outcomes(broken)))],
    [["a"], new Set(["pending"])],
  );
  await work(s, tracker, taskAgent(), { maxAttempts: 1 });
  assert.equal(tracker.closed.length, 4);
});

test("a task's text is never a template or a command, and any id makes a branch", async (s) => {
  const text = `!\`touch ${s.file("ran")}\` $(touch ${s.file("ran")}) {{BODY}} {{OTHER}}`;
  const promptFile = s.write(
    s.file("prompt.md"),
    'task id="x" {{TITLE}}\n!`printf %s "{{BODY}}"`\n{{ID}} <promise>COMPLETE</promise>',
  );
  const tracker = memoryTracker(
    { id: "../a b", title: text, body: text },
    { id: "../a_b", title: "", body: null },
  );
  const agent = taskAgent();
  await work(s, tracker, agent, { promptFile });
  assertIncludes(agent.turns[0].prompt, `${text}\n${text}\n../a b`);
  assert.deepEqual([s.exists(s.file("ran")), tracker.closed], [false, ["../a b", "../a_b"]]);
});

test("a watch takes up new tasks until it is aborted", async (s) => {
  const [tracker, stopper] = [memoryTracker(), new AbortController()];
  const call = work(s, tracker, taskAgent(), {
    watch: true,
    pollSeconds: 0.05,
    signal: stopper.signal,
  });
  for (const id of ["a", "b"]) {
    tracker.open.push({ id, title: id });
    await until(id, () => tracker.closed.includes(id));
  }
  stopper.abort("enough");
  assert.equal(await rejection(call), "enough");
});

test("a dry run gives the order, and changes nothing", async (s) => {
  const tracker = memoryTracker("alone", { id: "last", blockedBy: ["first"] }, "first");
  const agent = taskAgent();
  const { tasks } = await work(s, tracker, agent, { dryRun: true, maxParallel: 2 });
  assert.deepEqual(
    tasks.map(({ id, outcome }) => `${id} ${outcome}`),
    ["first pending", "alone pending", "last blocked"],
  );
  assert.deepEqual([agent.turns, s.exists(".git/sandcastle/backlog.v1")], [[], false]);
});

test("options that can't work are refused before any task", async (s) => {
  const promptFile = s.write(s.file("prompt.md"), "{{TYPO}}");
  for (const [options, phrase] of [
    [{ tracker: {} }, "tracker.list must be a function"],
    [{ tracker: { list: () => [{ id: "a" }], close() {} } }, "title must be a string"],
    [{ branchStrategy: "head" }, "takes no branchStrategy"],
    [{ land: "squash" }, "land must be"],
    [{ completionSignal: [] }, "completionSignal"],
    [{ promptFile }, "{{TYPO}}"],
    [{ promptFile, promptArgs: { ID: 1 } }, "built-in"],
  ]) {
    assertIncludes(
      (await rejection(work(s, memoryTracker("a"), taskAgent(), options))).message,
      phrase,
    );
  }
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("work on another branch does not pass for a task that needed no change", async (s) => {
  const stray = `git switch -qc fix; ${WORK}; git switch -q -; ${DONE}`;
  const agent = taskAgent({ a: [stray, `git merge -q fix; ${DONE}`] });
  await work(s, memoryTracker("a"), agent);
  assertIncludes(agent.turns[1].prompt, "on another branch");
  assert.deepEqual(s.log(), ["initial", "work a"]);
});

test("a watch closes a task once, even if the tracker goes on listing it", async (s) => {
  const counts = { list: 0, close: 0 };
  const list = () => ++counts.list && [{ id: "a", title: "a" }];
  work(s, { list, close: () => counts.close++ }, taskAgent(), { watch: true, pollSeconds: 0.02 });
  const { list: before } = await until("the close", () => counts.close && { ...counts });
  await until("more polls", () => counts.list > before + 10);
  assert.equal(counts.close, 1);
});

test("two trackers' tasks of one id never share their work", async (s) => {
  await work(s, { ...memoryTracker("a"), name: "one" }, taskAgent({ a: WORK }), { maxAttempts: 1 });
  const result = await work(s, { ...memoryTracker("a"), name: "two" }, taskAgent());
  assertIncludes(taskOf(result, "a").reason, "another tracker's task");
  assert.deepEqual(s.log(), ["initial"]);
});
