// `budget`, `totalUsage` and `costUsd`.
import assert from "node:assert/strict";
import { claudeCode, Output, run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, pick } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit, emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const usage = (times) => ({
  inputTokens: 10 * times,
  cacheCreationInputTokens: 20 * times,
  cacheReadInputTokens: 30 * times,
  outputTokens: 40 * times,
});
const modelCall = emit({ type: "usage", usage: usage(1) });

test("totalUsage adds up every model call, over iterations and repairs", async () => {
  const { agent } = sequenceAgent([
    `${modelCall}; ${modelCall}; ${commit("mine")}`,
    `${modelCall}; ${commit("fix")}`,
    modelCall,
  ]);
  const verify = { command: "test -f fix", maxRepairs: 1 };
  const options = { agent, ...mergeToHead, verify, maxIterations: 2, budget: { tokens: 400 } };
  const result = await run(job("", options));
  assert.deepEqual([result.totalUsage, result.costUsd], [usage(4), undefined]);
});

test("a crossed budget stops the agent at once, and keeps its work unmerged", async (s) => {
  const work = `echo $$ >${s.file("pid")}; ${commit("mine")}; echo half >loose`;
  const { agent } = sequenceAgent([modelCall, `${work}; ${modelCall}; sleep 600`]);
  const running = run(
    job("", { agent, ...mergeToHead, maxIterations: 9, budget: { tokens: 150 } }),
  );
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

test("a budget warns once if the agent reports no usage", async (s) => {
  const result = await run(job(modelCall, { maxIterations: 2, budget: { tokens: 900, usd: 1 } }));
  const warnings = s.read(result.logFilePath).match(/.*has no effect.*/g);
  assert.equal(warnings.length, 1);
  assertIncludes(warnings[0], "budget.usd has no effect");
});

/** A `claude` that costs 0.1 a turn. Returns the limit that each turn was given. */
function pricedClaude(s, script = "", result = {}) {
  const init = { type: "system", subtype: "init", session_id: "id" };
  const end = { type: "result", result: "ok", total_cost_usd: 0.1, usage: { input_tokens: 1 } };
  const events = emit(init, { ...end, ...result });
  s.program("claude", `cat >/dev/null; echo "$*" >>${s.file("args")}\n${script}\n${events}`);
  return () => s.read(s.file("args")).match(/(?<=--max-budget-usd )\S+(?= -p -$)/gm);
}

for (const [what, options] of Object.entries({
  iterations: { maxIterations: 9 },
  repairs: { ...mergeToHead, verify: { command: "false", maxRepairs: 9 } },
  corrections: { prompt: "<a>", output: Output.string({ tag: "a", maxRetries: 9 }) },
})) {
  test(`Claude Code is told what is left of the budget, over ${what}`, async (s) => {
    const limits = pricedClaude(s, "git commit -q --allow-empty -m work");
    const running = run(job("", { agent: claudeCode("m"), budget: { usd: 0.25 }, ...options }));
    await fails(running, "BudgetExceededError", "0.3 usd");
    assert.deepEqual(limits(), ["0.25", "0.15", "0.05"]);
  });
}

test("no turn starts once the budget is spent, and a wrapped agent gets the remainder too", async (s) => {
  const [limits, own] = [pricedClaude(s), claudeCode("m")];
  const agent = {
    ...own,
    buildPrintCommand: (options) => own.buildPrintCommand(options),
    parseStreamLine: (line) => own.parseStreamLine(line),
  };
  const running = run(job("", { agent, budget: { usd: 0.2 }, maxIterations: 9 }));
  await fails(running, "BudgetExceededError", "all of its budget");
  assert.deepEqual(limits(), ["0.2", "0.1"]);
});

test("a lower limit in extraArgs stands, and reaching it is the agent's failure", async (s) => {
  const stopped = { subtype: "error_max_budget_usd", is_error: true, result: "Reached maximum" };
  const limits = pricedClaude(s, "", stopped);
  const agent = claudeCode("m", { extraArgs: ["--max-budget-usd=0.1"] });
  await fails(run(job("", { agent, budget: { usd: 5 } })), "AgentError", "Reached maximum");
  assert.deepEqual(limits(), ["0.1"]);
});
