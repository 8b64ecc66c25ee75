// Which agents report usage and cost.
import assert from "node:assert/strict";
import { codex, copilot, cursor, pi, run } from "@ai-hero/sandcastle";
import { job } from "../support/jobs.mjs";
import { emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("a spread agent reports usage while it keeps a built-in method", async (s) => {
  const usage = { input: 1, cacheWrite: 2, cacheRead: 3, output: 4, cost: { total: 0.5 } };
  const command = emit({ type: "message_end", message: { role: "assistant", usage } });
  s.program("pi", command);
  const costWith = async (methods) =>
    (await run(job("", { agent: { ...pi("model"), ...methods } }))).costUsd;

  const starting = { buildPrintCommand: () => ({ command }) };
  const reading = { parseStreamLine: () => [] };
  assert.equal(await costWith(starting), 0.5);
  assert.equal(await costWith(reading), 0.5);
  assert.equal(await costWith({ ...starting, ...reading }), 0.5);
  const other = { ...starting, ...reading, buildInteractiveArgs: undefined };
  assert.equal(await costWith(other), undefined);
});

test("budget.usd is refused for an agent that never reports a cost", async () => {
  for (const agent of [codex("model"), copilot("model"), cursor("model")]) {
    await assert.rejects(run(job("", { agent, budget: { usd: 1 } })), {
      message: `budget.usd can't be kept, as ${agent.name} reports no cost. Use budget.tokens.`,
    });
  }
});
