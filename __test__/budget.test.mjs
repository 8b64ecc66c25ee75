import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { commit, emit } from "./support/agents.mjs";
import { assertIncludes, fails, pick } from "./support/checks.mjs";
import { test } from "./support/harness.mjs";
import { job, merging } from "./support/jobs.mjs";
import { stagedAgent } from "./support/staged-agent.mjs";

const usage = (times) => ({
  inputTokens: 10 * times,
  cacheCreationInputTokens: 20 * times,
  cacheReadInputTokens: 30 * times,
  outputTokens: 40 * times,
});
const modelCall = emit({ type: "usage", usage: usage(1) });

test("totalUsage adds up every model call, over iterations and repairs", async () => {
  const { agent } = stagedAgent([
    `${modelCall}; ${modelCall}; ${commit("mine")}`,
    `${modelCall}; ${commit("fix")}`,
    modelCall,
  ]);
  const verify = { command: "test -f fix", maxRepairs: 1 };
  const options = { agent, ...merging, verify, maxIterations: 2, budget: { tokens: 400 } };
  const result = await run(job("", options));
  assert.deepEqual([result.totalUsage, result.costUsd], [usage(4), undefined]);
});

test("a crossed budget stops the agent at once, and keeps its work unmerged", async (s) => {
  const work = `echo $$ >${s.file("pid")}; ${commit("mine")}; echo half >loose`;
  const { agent } = stagedAgent([modelCall, `${work}; ${modelCall}; sleep 600`]);
  const running = run(job("", { agent, ...merging, maxIterations: 9, budget: { tokens: 150 } }));
  const error = await fails(running, "BudgetExceededError", "200 tokens", "budget.tokens");

  assert.deepEqual(pick(error, "unit", "limit", "spent", "totalUsage", "sessionId"), {
    unit: "tokens",
    limit: 150,
    spent: 200,
    totalUsage: usage(2),
    sessionId: "s2",
  });
  assert.throws(() => process.kill(Number(s.read(s.file("pid"))), 0), { code: "ESRCH" });
  assert.deepEqual([s.log(), s.log(error.branch)], [["initial"], ["initial", "mine"]]);
  assert.equal(s.read(error.preservedWorktreePath, "loose"), "half\n");
});

test("a budget that the agent turns out to give no figures for is warned about, once", async (s) => {
  const result = await run(job(modelCall, { maxIterations: 2, budget: { tokens: 900, usd: 1 } }));
  const warnings = s.read(result.logFilePath).match(/.*has no effect.*/g);
  assert.equal(warnings.length, 1);
  assertIncludes(warnings[0], "budget.usd has no effect");
});
