// A dialogue's `retry` and `budget`.
import assert from "node:assert/strict";
import { BudgetExceededError, claudeCode, codex, noSandbox } from "@ai-hero/sandcastle";
import { defineInteractiveAgentTask } from "@ai-hero/sandcastle/workflow";
import { assertIncludes, pick, rejection } from "../support/assertions.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { isRunning } from "../support/proc.mjs";
import { commit, count, quote } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import {
  answerTo,
  asks,
  byTurn,
  checkpoint,
  completes,
  retrying,
  start,
} from "../support/workflows.mjs";

const dialogue = (s, script, options) =>
  defineInteractiveAgentTask({
    key: "talk",
    repository: ".",
    agent: fakeClaude(s, script),
    brief: "Build it",
    actors: ["ada"],
    sandboxProvider: noSandbox(),
    ...options,
  });

const usageLimit = (reset) => `echo 'Claude AI usage limit reached|${reset}' >&2; exit 1`;

test("a usage limit is waited out, and costs neither a turn nor an attempt", async (s) => {
  const reset = Math.ceil(Date.now() / 1000) + 2;
  const script = `${count(s.file("tries"))}; [ $n = 1 ] && { ${usageLimit(reset)}; }
    date +%s >${s.file("resumed")}; ${completes("done")}`;
  const task = dialogue(s, script, { retry: { attempts: 2 }, maxTurns: 1 });
  const result = await start([task]);
  result.unwrap();
  assert.deepEqual(pick(result.value(task), "output", "turns"), { output: "done", turns: 1 });
  assert.deepEqual([result.usage.attempts, s.read(s.file("tries"))], [1, "\n\n"]);
  assert.ok(Number(s.read(s.file("resumed"))) >= reset);
});

test("a usage limit that outlasts the retries has the code quota", async (s) => {
  const retry = { attempts: 2, maxWaitSeconds: 0.01 };
  const [error] = (await start([dialogue(s, usageLimit(1), { retry })])).errors;
  assert.deepEqual(pick(error, "code", "reason"), { code: "quota", reason: "usage-limit" });
  assertIncludes(error.message, "Gave up after 2 attempt(s)");
});

test("a budget stops a turn midway, and the dialogue continues under a higher one", async (s) => {
  const usage = { input_tokens: 50_000, output_tokens: 1 };
  const modelCall = JSON.stringify({ type: "assistant", message: { id: "m", content: [], usage } });
  // The fake CLI holds back its script's output, so this goes straight to the CLI's own stdout.
  const overspend = `echo $$ >${s.file("pid")}; echo ${quote(modelCall)} >&3`;
  const script = byTurn(
    asks("Sure?"),
    `${count(s.file("tries"))}; [ $n = 1 ] && { ${commit("half")}; ${overspend}; exec sleep 600; }
    ${completes("done")}`,
  );
  const tight = dialogue(s, script, { budget: { tokens: 10_000 } });
  const open = await start([tight]);
  const stopped = await start([tight], { answers: [answerTo(open, "Yes")] });

  const [error] = stopped.errors;
  assert.ok(error instanceof BudgetExceededError, String(error));
  assert.deepEqual(pick(error, "code", "unit", "limit", "spent", "details"), {
    code: "budget",
    unit: "tokens",
    limit: 10_000,
    spent: 50_001,
    details: { key: "talk", turns: 1 },
  });
  assert.equal(isRunning(Number(s.read(s.file("pid")))), false);
  assert.deepEqual([stopped.status, stopped.usage.tokens.input], ["failed", 100 + 50_000]);

  const raised = dialogue(s, script, { budget: { tokens: 100_000 } });
  const { output, turns, branch } = (await start([raised], { checkpoint: retrying })).value(raised);
  assert.deepEqual([output, turns, s.log(branch)], ["done", 2, ["initial", "half"]]);
});

test("retry and budget leave a checkpoint's identity as format 1 has it", async (s) => {
  // Failing the first write keeps the dialogue from starting.
  const lease = { read() {}, release() {}, write: ({ identity }) => Promise.reject(identity) };
  const options = { checkpoint: { ...checkpoint, store: { acquire: () => lease } } };
  const fixed = { repository: "/no/such/repository", agent: claudeCode("model") };
  for (const limits of [
    { retry: false, budget: false },
    { retry: { attempts: 3 }, budget: { tokens: 10_000 } },
  ]) {
    assert.equal(
      await rejection(start([dialogue(s, "", { ...fixed, ...limits })], options)),
      "7eb205332220d59e38cb544f22cc1ba92d4b2169fb3ba64be4a2f0f17ab1a880",
    );
  }
});

test("a bad retry or budget is refused by name", async (s) => {
  for (const [options, message] of [
    [{ retry: { attempts: 0 } }, /retry\.attempts must be/],
    [{ retry: { fallback: [codex("model")] } }, /takes no retry\.fallback/],
    [{ budget: { token: 5 } }, /budget takes tokens and usd/],
  ]) {
    assert.throws(() => dialogue(s, "", options), { code: "configuration", message });
  }
  const unpriced = dialogue(s, "", { agent: codex("model"), budget: { usd: 1 } });
  const [error] = (await start([unpriced])).errors;
  assert.equal(error.code, "configuration");
  assertIncludes(error.message, "reports no cost");
});
