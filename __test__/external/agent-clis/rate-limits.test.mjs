// How the real CLIs report usage limits, bad keys and tokens.
import assert from "node:assert/strict";
import { runConversation, usageOf } from "../../support/agent-clis/conversation.mjs";
import { docker, host } from "../../support/agent-clis/isolation.mjs";
import { assertIncludes, pick } from "../../support/assertions.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

const on = ({ needs }) => ({ needs, timeout: 120_000 });
const inSeconds = (seconds) => Math.floor(Date.now() / 1000) + seconds;

/** Runs one task, whose replies are `task`. The agent's clock is not in the host's zone. */
async function attempt(s, backend, name, task, runOptions, { script, env } = {}) {
  const { results, prompts } = await runConversation(s, backend, name, {
    script: { "task-a": task, ...script },
    steps: [["run", "task-a"]],
    agentOptions: { env: { TZ: "Asia/Tokyo", CLAUDE_CODE_MAX_RETRIES: "0", ...env } },
    runOptions,
  });
  return { ...results[0], prompts };
}

const subscriber = { ANTHROPIC_API_KEY: "", CLAUDE_CODE_OAUTH_TOKEN: "dummy" };

const limitUntil = {
  claudeCode: (reset) => ({
    status: 429,
    refusal: "This request would exceed your account's rate limit.",
    error: { type: "rate_limit_error" },
    headers: {
      "anthropic-ratelimit-unified-status": "rejected",
      "anthropic-ratelimit-unified-representative-claim": "five_hour",
      "anthropic-ratelimit-unified-reset": reset,
    },
  }),
  codex: (reset) => ({
    status: 429,
    refusal: "The usage limit has been reached",
    error: { type: "usage_limit_reached", resets_at: reset },
    headers: { "x-codex-primary-used-percent": 100, "x-codex-primary-reset-at": reset },
  }),
};

for (const backend of [host, docker]) {
  test(
    `${backend.where}: Claude Code waits for a usage limit to reset, in one session`,
    on(backend),
    async (s) => {
      const task = { command: commit("a"), afterwards: limitUntil.claudeCode(inSeconds(1)) };
      const retry = { attempts: 2, maxWaitSeconds: 1 };
      const rest = { script: { "Carry on": commit("b") }, env: subscriber };
      const result = await attempt(s, backend, "claudeCode", task, { retry }, rest);
      assert.equal(result.message ?? result.stdout, "Finished task-a + Carry on.");
      assert.deepEqual(s.log(), ["initial", "a", "b"]);
      assert.deepEqual([result.totalUsage, Math.round(result.costUsd * 1e6)], [usageOf(3), 8790]);
      assertIncludes(s.read(result.logFilePath), "hit your 5-hour limit", "Usage limit reached");
    },
  );
}

for (const name of Object.keys(limitUntil)) {
  test(
    `${name} reports when its usage limit resets, and what it had spent`,
    on(host),
    async (s) => {
      const reset = inSeconds(7500);
      const task = { command: "true", afterwards: limitUntil[name](reset) };
      const retry = { attempts: 2, maxWaitSeconds: 60 };
      const error = await attempt(s, host, name, task, { retry }, { env: subscriber });
      assert.deepEqual(pick(error, "_tag", "reason", "resetsAt", "totalUsage"), {
        _tag: "AgentError",
        reason: "usage-limit",
        resetsAt: new Date(reset * 1000).toISOString(),
        totalUsage: usageOf(1),
      });
      assertIncludes(error.message, "hit your", "maxWaitSeconds");
    },
  );
}

// Each CLI words this differently. Codex is left out, since it retries for several seconds first.
for (const [name, words] of Object.entries({
  claudeCode: "Invalid API key",
  pi: "no such key",
  opencode: "no such key",
  copilot: "Authentication failed",
})) {
  test(`${name} is not retried after a 401`, on(host), async (s) => {
    const task = {
      status: 401,
      refusal: "no such key: x-api-key",
      error: { type: "authentication_error" },
    };
    const error = await attempt(s, host, name, task, { retry: { attempts: 3 } });
    assert.deepEqual(pick(error, "_tag", "reason"), { _tag: "AgentError", reason: "auth" });
    assertIncludes(error.message, words);
    // Copilot tries three times by itself.
    assert.equal(error.prompts.length, name === "copilot" ? 3 : 1);
  });
}

test("a token budget stops Claude Code mid-task, and its work is kept", on(host), async (s) => {
  const task = { command: commit("a"), afterwards: { command: `sleep 100; ${commit("b")}` } };
  const error = await attempt(s, host, "claudeCode", task, { budget: { tokens: 5000 } });
  assert.deepEqual(pick(error, "_tag", "spent"), { _tag: "BudgetExceededError", spent: 6432 });
  assert.deepEqual([s.log(error.branch), s.log()], [["initial", "a"], ["initial"]]);
});

test("a budget counts the tokens that Copilot reports only in its session", on(host), async (s) => {
  const error = await attempt(s, host, "copilot", "true", { budget: { tokens: 5000 } });
  assert.deepEqual(pick(error, "_tag", "spent"), { _tag: "BudgetExceededError", spent: 6432 });
});
