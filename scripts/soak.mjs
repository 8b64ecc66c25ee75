// Many runs on one repository, with random aborts and kills, agents that attack git, and a user who
// works meanwhile. Then a search for anything lost or left running. Needs Linux, a built package
// and a Docker engine.
//
//   node scripts/soak.mjs [--seed TEXT] [--runs 300] [--parallel 8]
//
// A seed fixes each run's sandbox, strategy, attack and fault, and the user's actions. How they
// interleave is up to the machine.
import { randomInt } from "node:crypto";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { cli } from "../__test__/support/cli/spawn.mjs";
import { needsEngine } from "../__test__/support/sandboxes/docker.mjs";
import { Scratch } from "../__test__/support/scratch.mjs";
import { readRecord } from "./soak/agent.mjs";
import { inspectMachine, inspectWork } from "./soak/checks.mjs";
import { executePlan } from "./soak/execute.mjs";
import { makePlan } from "./soak/plan.mjs";
import { WorkerPool } from "./soak/pool.mjs";
import { User } from "./soak/user.mjs";

const SHOWN_PROBLEMS = 10;

function exitWithUsage(message) {
  console.error(`soak: ${message}`);
  process.exit(2);
}

function readOptions() {
  const text = (value) => ({ type: "string", default: String(value) });
  const options = { seed: text(randomInt(1e9)), runs: text(300), parallel: text(8) };
  try {
    const { values } = parseArgs({ options });
    for (const name of ["runs", "parallel"]) {
      if (!/^[1-9]\d*$/.test(values[name]))
        exitWithUsage(`--${name} must be a whole number above 0`);
    }
    return { seed: values.seed, runs: Number(values.runs), parallel: Number(values.parallel) };
  } catch (error) {
    return exitWithUsage(error.message);
  }
}

function countBy(runs, key) {
  const counts = new Map();
  for (const name of runs.map(key).sort()) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, count]) => `${count} ${name}`).join(", ");
}

function summarise({ runs, user }, findings) {
  console.log(`sandboxes:  ${countBy(runs, ({ where }) => where)}`);
  console.log(`strategies: ${countBy(runs, ({ strategy }) => strategy)}`);
  console.log(`faults:     ${countBy(runs, ({ injected }) => injected ?? "none")}`);
  console.log(`attacks:    ${countBy(runs, (run) => (run.attacked ? run.attack : "none"))}`);
  console.log(`endings:    ${countBy(runs, ({ ending }) => ending)}`);
  console.log(`commits:    ${runs.flatMap(({ made }) => made).length}`);
  console.log(`user made:  ${countBy(user.made, ({ kind }) => kind)}`);
  for (const [check, problems] of Object.entries(findings)) {
    console.log(problems.length === 0 ? `ok    ${check}` : `FAIL  ${check}: ${problems.length}`);
    for (const problem of problems.slice(0, SHOWN_PROBLEMS)) console.log(`        ${problem}`);
  }
}

const { seed, runs, parallel } = readOptions();
if (needsEngine()) exitWithUsage(needsEngine());
console.log(`soak: ${runs} runs, ${parallel} at a time, seed ${seed}`);

const s = new Scratch();
const pool = new WorkerPool(s);
const user = new User(s);
let passed = false;
try {
  const { done, survivor } = await executePlan({ s, pool, user }, makePlan(seed, runs), parallel);
  // The workers are still alive here, since their exit would clean up what they had leaked.
  const left = await inspectMachine(s, { survivor, workers: pool.pids() });
  // Read the records last: an agent keeps working for a moment after its Node is killed.
  const recorded = done.map((run) => ({ ...run, ...readRecord(s, run) }));
  const state = { runs: recorded, user, clean: await cli(s, ["clean"]) };
  s.write(join(s.root, "state.json"), JSON.stringify(state, null, 2));
  const findings = { ...inspectWork(s, state), ...left };
  summarise(state, findings);
  passed = Object.values(findings).flat().length === 0;
} finally {
  await pool.killAll();
  if (passed) await s.dispose();
  console.log(
    passed
      ? `passed in ${Math.round(process.uptime())} s`
      : `FAILED. The repository, records and logs are in ${s.root}`,
  );
  process.exitCode = passed ? 0 : 1;
}
