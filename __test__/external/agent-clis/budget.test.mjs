// `budget.usd` with the real Claude Code.
import assert from "node:assert/strict";
import { runConversation } from "../../support/agent-clis/conversation.mjs";
import { host } from "../../support/agent-clis/isolation.mjs";
import { pick } from "../../support/assertions.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

const options = { needs: host.needs, timeout: 120_000 };
const CALL_USD = 0.00293;

async function attempt(s, script, runOptions) {
  const steps = [["run", "task-a"]];
  const [error] = (await runConversation(s, host, "claudeCode", { script, steps, runOptions }))
    .results;
  return { ...pick(error, "_tag", "unit", "branch"), calls: Math.round(error.spent / CALL_USD) };
}

test("a budget in dollars stops Claude Code mid-task, and its work is kept", options, async (s) => {
  const endless = { "task-a": { command: commit("a"), afterwards: { command: "true" } } };
  const { branch, ...error } = await attempt(s, endless, { budget: { usd: 2.5 * CALL_USD } });
  assert.deepEqual(error, { _tag: "BudgetExceededError", unit: "usd", calls: 3 });
  assert.deepEqual([s.log(branch), s.log()], [["initial", "a"], ["initial"]]);
});

test("a repair in the same session gets only what is left", options, async (s) => {
  const script = {
    "task-a": commit("a"),
    "not accepted yet": { command: "true", afterwards: { command: "true" } },
  };
  const runOptions = {
    budget: { usd: 3.5 * CALL_USD },
    verify: { command: "false", maxRepairs: 1 },
  };
  assert.deepEqual(pick(await attempt(s, script, runOptions), "_tag", "calls"), {
    _tag: "BudgetExceededError",
    calls: 4,
  });
});
