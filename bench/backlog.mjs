// Scenarios for a backlog, with a tracker in memory.
import assert from "node:assert/strict";

const PLACES = 8;

/** Tasks of 1 to 5 seconds, each with up to two earlier ones as blockers. */
function makeTasks(count) {
  let seed = 1;
  const random = (below) => {
    seed = (seed * 48271) % 2147483647;
    return seed % below;
  };
  return Array.from({ length: count }, (_, id) => ({
    id,
    title: String(1 + random(5)),
    blockedBy: Array.from({ length: id < PLACES ? 0 : random(3) }, () => random(id)),
  }));
}

/** It sleeps for as long as its task's title says, and makes one commit. */
const agent = {
  name: "sleeper",
  env: {},
  buildPrintCommand: ({ prompt }) => ({ command: prompt }),
  parseStreamLine: (text) => [{ type: "text", text }],
};
const prompt = `sleep {{TITLE}}; echo >task-{{ID}}; git add .; git commit -qm {{ID}}
echo '<promise>COMPLETE</promise>'`;

async function timeBacklog(count, sandbox, options) {
  // Imported here, so that the other scenarios still time their own import.
  const { runBacklog } = await import("../dist/backlog.js");
  const open = new Map(makeTasks(count).map((task) => [String(task.id), task]));
  const tracker = { list: () => [...open.values()], close: (id) => open.delete(id) };
  const start = performance.now();
  const { tasks } = await runBacklog({
    tracker,
    agent,
    sandbox,
    prompt,
    maxParallel: PLACES,
    ...options,
  });
  assert.deepEqual([tasks.length, open.size], [count, options?.dryRun ? count : 0]);
  return performance.now() - start;
}

/** No schedule beats the longest chain, or all the work spread evenly. */
function lowerBound(count) {
  const [tasks, ends] = [makeTasks(count), []];
  for (const { title, blockedBy } of tasks) {
    ends.push(Number(title) + Math.max(0, ...blockedBy.map((id) => ends[id])));
  }
  const total = tasks.reduce((sum, { title }) => sum + Number(title), 0);
  return 1000 * Math.max(total / PLACES, ...ends);
}

export const backlog = {
  "backlog-200-tasks": {
    library: ({ host }) => timeBacklog(200, host),
    floor: () => lowerBound(200),
  },
  "backlog-plan-5k": { library: ({ host }) => timeBacklog(5000, host, { dryRun: true }) },
};
