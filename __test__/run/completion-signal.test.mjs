// When the completion signal ends a run's iterations.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { lines } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { COMPLETE, commit, count, emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const text = (value) => ({ type: "text", text: value });
const result = (value) => ({ type: "result", result: value });

test("iterations go on until a signal, each with its own hooks and merge", async (s) => {
  const script = `${count(s.file("n"))}; ${commit("f$n")}; [ $n -lt 3 ] || echo '${COMPLETE}'`;
  const hooks = { sandbox: { onSandboxReady: [{ command: `echo ran >>${s.file("hook")}` }] } };
  const done = await run(job(script, { ...mergeToHead, hooks, maxIterations: 5 }));

  assert.deepEqual([done.iterations.length, done.completionSignal], [3, COMPLETE]);
  assert.deepEqual(s.subjects(done.commits), ["f1", "f2", "f3"]);
  assert.deepEqual(lines(s.read(s.file("hook"))), ["ran", "ran", "ran"]);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

const signalCases = [
  ["inside the result", [result(`Done. ${COMPLETE} Bye.`)], COMPLETE],
  ["alone on a line of earlier text", [text(`Done.\n${COMPLETE}\n`), result("Bye.")], COMPLETE],
  [
    "split over text events",
    [text("<promise>COM"), text("PLETE</promise>\n"), result("x")],
    COMPLETE,
  ],
  ["after a sentence of earlier text", [text(`Done. ${COMPLETE}`), result("Bye.")], COMPLETE],
  ["at the end of a statement", [text(`Tests pass: ${COMPLETE}\n`), result("Bye.")], COMPLETE],
  ["at the end of a plan", [text(`I will end with ${COMPLETE}\n`), result("No.")], undefined],
  ["mentioned in earlier text", [text(`I'll say ${COMPLETE} later.\n`), result("No.")], undefined],
];
for (const [where, events, expected] of signalCases) {
  test(`a signal ${where} ${expected ? "ends" : "does not end"} the loop`, async () => {
    const done = await run(job(emit(...events), { maxIterations: 2 }));
    assert.deepEqual([done.completionSignal, done.iterations.length], [expected, expected ? 1 : 2]);
  });
}

test("mentioning the signal does not start the completion timeout", async (s) => {
  const script = `echo 'Soon: ${COMPLETE}'; sleep 0.6; ${commit("late")}; ${emit(result("ok"))}`;
  const done = await run(job(script, { completionTimeoutSeconds: 0.1 }));
  assert.deepEqual([done.completionSignal, s.subjects(done.commits)], [undefined, ["late"]]);
});

test("the first listed signal that matches is reported, and an empty list never does", async () => {
  const signalOf = async (completionSignal) =>
    (await run(job(`echo 'two one ${COMPLETE}'`, { completionSignal }))).completionSignal;
  assert.deepEqual(
    [await signalOf(["none", "one", "two"]), await signalOf([])],
    ["one", undefined],
  );
});
