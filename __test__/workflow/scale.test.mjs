// Workflows with very long chains or very wide graphs.
import assert from "node:assert/strict";
import { test } from "../support/test.mjs";
import { start, statuses, task } from "../support/workflows.mjs";

function chain(length, perform) {
  const tasks = [];
  for (let at = 0; at < length; at++) {
    const after = tasks.slice(-1);
    tasks.push(task(`t${at}`, ({ value }) => perform(after.map(value)[0] ?? 0), { after }));
  }
  return tasks;
}

test("a long chain runs in order, though listed backwards", async () => {
  const tasks = chain(1500, (sum) => sum + 1);
  const result = await start(tasks.toReversed(), { checkpoint: undefined });
  assert.equal(result.value(tasks.at(-1)), 1500);
});

test("a failure skips the rest of a long chain, and each task names the one before it", async () => {
  const tasks = chain(1500, () => assert.fail("broken"));
  const result = await start(tasks, { stopOnError: false });
  assert.deepEqual(
    result.tasks.slice(1).map(({ status, blockedBy }) => [status, blockedBy]),
    tasks.slice(0, -1).map(({ key }) => ["skipped", key]),
  );
});

test("a wide graph joins once, and resumes from its checkpoint", async () => {
  const leaves = Array.from({ length: 500 }, (_, at) => task(`t${at}`, () => at));
  const sum = ({ value }) => leaves.reduce((total, leaf) => total + value(leaf), 0);
  const join = task("join", sum, { after: [...leaves, leaves[0]] });
  await start([join, ...leaves], { concurrency: 500 });
  const again = await start([join, ...leaves]);
  assert.deepEqual(new Set(Object.values(statuses(again))), new Set(["done"]));
  assert.deepEqual([again.value(join), again.usage.attempts], [(499 * 500) / 2, 501]);
});
