// Questions and gates, and the answers and decisions that settle them.
import assert from "node:assert/strict";
import { defineApprovalTask, definePauseTask } from "@ai-hero/sandcastle/workflow";
import { test } from "../support/test.mjs";
import {
  answerTo,
  asking,
  checkpointFile,
  colour,
  decisionOn,
  retrying,
  start,
  statuses,
  task,
} from "../support/workflows.mjs";

const approval = (options) =>
  defineApprovalTask({ key: "ship", prompt: "Ship it?", actors: ["ada"], ...options });

test("questions wait while other tasks go on, and are asked only once", async () => {
  const ask = asking("ask", [colour]);
  const tasks = [
    ask,
    task("dependant", undefined, { after: [ask] }),
    asking("too", [colour]),
    approval(),
    task("other"),
  ];
  const heard = [];
  const first = await start(tasks, { observe: ({ type }) => heard.push(type) });
  assert.equal(first.status, "waiting-input");
  assert.deepEqual(statuses(first), {
    ask: "waiting-input",
    dependant: "waiting",
    too: "waiting-input",
    ship: "paused",
    other: "done",
  });
  const again = await start(tasks, { signal: AbortSignal.abort() });
  assert.deepEqual([again.inputRequests, again.usage], [first.inputRequests, first.usage]);

  const replies = { answers: [answerTo(first, "red")], decisions: [decisionOn(first, "approve")] };
  const last = await start(tasks, { ...replies, observe: ({ type }) => heard.push(type) });
  assert.deepEqual(last.inputRequests, first.inputRequests.slice(1));
  const kinds = ["gate", "input-request", "resume", "input-answer", "decision"];
  assert.deepEqual([...new Set(heard.filter((type) => kinds.includes(type)))], kinds);
});

test("one bad reply refuses the batch and changes nothing", async (s) => {
  const tasks = [asking("ask", [colour]), approval()];
  const open = await start(tasks);
  const before = s.read(checkpointFile(s.repo));
  const [answer, decision] = [answerTo(open, "red"), decisionOn(open, "approve")];
  const answering = (fields) => ({ answers: [{ ...answer, ...fields }], decisions: [decision] });
  const deciding = (fields) => ({ answers: [answer], decisions: [{ ...decision, ...fields }] });
  for (const [replies, message] of [
    [answering({ actor: "eve" }), /"eve" is not among its actors/],
    [answering({ requestId: "old" }), /stale/],
    [answering({ executionId: "other" }), /executionId/],
    [answering({ key: "nope" }), /no such task/],
    [answering({ key: "ship" }), /stale/],
    [answering({ value: "Red" }), /one of the choices \["red", "blue"\]/],
    [answering({ value: " " }), /blank/],
    [answering({ value: 1 }), /answers\[0\].value must be a string/],
    [{ answers: [answer, { ...answer, value: "blue" }] }, /already settled/],
    [{ answers: [] }, /must not be empty/],
    [deciding({ actor: "eve" }), /not among its actors/],
    [deciding({ action: "resume" }), /"approve" or "reject"/],
    [deciding({ reason: "" }), /reason is blank/],
    [deciding({ requestId: answer.requestId }), /stale/],
  ]) {
    await assert.rejects(start(tasks, replies), { code: "reply", message });
    assert.equal(s.read(checkpointFile(s.repo)), before);
  }
});

test("the same answer again is harmless, even later, and a different one is refused", async () => {
  const ask = asking("ask", [{ question: "One?" }, { question: "Two?" }]);
  const one = answerTo(await start([ask]), "1");
  const open = await start([ask], { answers: [one] });
  assert.deepEqual((await start([ask], { answers: [one] })).inputRequests, open.inputRequests);
  const two = answerTo(open, "2");
  await start([ask], { answers: [two] });
  for (const answer of [one, two]) {
    await assert.rejects(start([ask], { answers: [{ ...answer, value: "3" }] }), /already settled/);
  }
  assert.deepEqual((await start([ask], { answers: [one, two] })).value(ask), ["1", "2"]);
});

test("saved state survives a failed attempt, and a question survives a catch of suspend()", async () => {
  let leaked;
  const perform = async ({ interaction }) => {
    leaked = interaction;
    if (interaction.state === undefined) {
      await interaction.save(null);
      interaction.suspend({ question: "?", allowFreeText: false }, 1);
    }
    assert.throws(
      () => interaction.suspend({ question: `After ${interaction.state}?` }, 2),
      /suspended/,
    );
  };
  const tasks = [asking("ask", [], { perform })];
  assert.match((await start(tasks)).errors[0].message, /needs choices/);
  assert.equal(
    (await start(tasks, { checkpoint: retrying })).inputRequests[0].question,
    "After null?",
  );
  await assert.rejects(leaked.save(3), /already ended/);
});

test("a gate's value is its decision, and a rejection is final", async () => {
  const pauseGate = definePauseTask({ key: "wait", prompt: "Ready?", actors: ["ada"] });
  const ship = approval({ after: [pauseGate] });
  const tasks = [pauseGate, ship, task("deploy", undefined, { after: [ship] })];
  const resume = decisionOn(await start(tasks), "resume");
  const paused = await start(tasks, { decisions: [resume] });
  const { decidedAt, ...decision } = paused.value(pauseGate);
  assert.deepEqual([paused.status, decision], ["paused", resume]);
  assert.ok(Date.parse(decidedAt) >= Date.parse(paused.tasks[0].pause.requestedAt));

  const reject = decisionOn(paused, "reject", { reason: "Too soon" });
  await start(tasks, { decisions: [resume, reject] });
  await assert.rejects(
    start(tasks, { decisions: [{ ...reject, action: "approve" }] }),
    /already settled/,
  );
  const result = await start(tasks, { checkpoint: retrying });
  assert.deepEqual(statuses(result), { wait: "done", ship: "rejected", deploy: "skipped" });
  assert.deepEqual(
    [result.status, result.errors[0].message],
    ["failed", 'ada rejected "ship": Too soon'],
  );
});
