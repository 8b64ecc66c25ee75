// Taking a real CLI through a run, its resumes and its forks.
import assert from "node:assert/strict";
import { NO_LEFTOVERS } from "../scratch.mjs";
import { runScript } from "../script.mjs";
import { commit } from "../shell-agent.mjs";
import { test } from "../test.mjs";
import { clis } from "./catalog.mjs";
import { offline } from "./isolation.mjs";

/** Each step is `[method, prompt]`, on the last result. Each gets a new worktree and sandbox. */
async function runSteps(
  { run, sandboxFrom, mergeToHead },
  { offline, name, script, agentOptions, options, steps, runOptions },
) {
  const { agent, hooks, prompts, close } = await (await import(offline)).startOfflineAgent(
    name,
    script,
    agentOptions,
  );
  const start = {
    run: (prompt) =>
      run({ agent, hooks, sandbox: sandboxFrom(options), prompt, ...mergeToHead, ...runOptions }),
  };
  const results = [];
  for (const [method, prompt] of steps) {
    const result = (method === "run" ? start : results.at(-1))[method](prompt);
    results.push(
      await result.catch((error) => ({ ...error, _tag: error._tag, message: error.message })),
    );
    if (results.at(-1)._tag) break;
  }
  close();
  return { results, prompts };
}

/** Takes a real CLI through `steps`, up to the first that fails. */
export async function runConversation(
  s,
  { isolate },
  name,
  { script, steps, agentOptions, runOptions },
) {
  const { prefix, options } = isolate(s, name);
  const data = { offline, name, script, agentOptions, options, steps, runOptions };
  return (await runScript(s, runSteps, data, { prefix })).value;
}

/** What the scripted model reports for so many calls. */
export const usageOf = (calls) => ({
  inputTokens: 11 * calls,
  cacheCreationInputTokens: 200 * calls,
  cacheReadInputTokens: 3000 * calls,
  outputTokens: 5 * calls,
});

/** What two calls cost, at the CLI's own prices, in millionths of a dollar. */
const costs = { claudeCode: 5860, pi: 3516, opencode: 3516 };

const methods = {
  // Its fork needs the files of the sessions before it.
  codex: ["run", "resume", "fork", "resume"],
  copilot: ["run", "resume"],
};

/** Declares for each CLI that it commits, resumes and, if it can, forks. */
export function testSessions(setup) {
  for (const name of Object.keys(clis)) {
    const steps = (methods[name] ?? ["run", "resume", "fork"]).map((how, at) => [
      how,
      `task-${at}`,
    ]);
    const title = `${setup.where}: ${name} commits in ${steps.map(([how]) => how).join(", ")}`;
    test(title, { needs: setup.needs, timeout: 240_000 }, async (s) => {
      const tasks = steps.map(([, task]) => task);
      const script = Object.fromEntries(tasks.map((task, at) => [task, commit(`file-${at}`)]));
      // Enough for each step, unless a session's earlier ones are counted again.
      const runOptions = { budget: { tokens: 7000 } };
      const { results } = await runConversation(s, setup, name, { script, steps, runOptions });

      assert.deepEqual(
        results.map(({ stdout, commits, message }) => message ?? [stdout, s.subjects(commits)]),
        tasks.map((_, at) => [`Finished ${tasks.slice(0, at + 1).join(" + ")}.`, [`file-${at}`]]),
      );
      assert.deepEqual(s.log(), ["initial", ...tasks.map((_, at) => `file-${at}`)]);
      assert.deepEqual(s.leftovers(), NO_LEFTOVERS);

      assert.deepEqual(
        results.map(({ totalUsage, costUsd }) => [
          totalUsage,
          costUsd && Math.round(costUsd * 1e6),
        ]),
        steps.map(() => [usageOf(2), costs[name]]),
      );

      const iterations = results.map(({ iterations }) => iterations[0]);
      iterations.forEach(({ sessionId, sessionFilePath, contextWindow, usage }, at) => {
        assert.equal(sessionId === iterations[at - 1]?.sessionId, steps[at][0] === "resume");
        assert.equal(contextWindow.tokens, 3211);
        if (setup.where !== "host") {
          assert.ok(sessionFilePath.startsWith(s.home) && s.exists(sessionFilePath));
        }
        // Claude Code counts its last call to the model, once captured; Codex the two of this turn.
        const calls = { claudeCode: setup.where === "host" ? undefined : 1, codex: 2 }[name];
        assert.deepEqual(usage, calls && usageOf(calls));
      });
    });
  }
}
