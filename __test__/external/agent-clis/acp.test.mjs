// `acp()` with real agents.
import assert from "node:assert/strict";
import { runConversation } from "../../support/agent-clis/conversation.mjs";
import { docker, host } from "../../support/agent-clis/isolation.mjs";
import { assertIncludes } from "../../support/assertions.mjs";
import { NO_LEFTOVERS } from "../../support/scratch.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

/** A turn makes two calls of 3,216 tokens. OpenCode reports only the last, but the cost of both. */
const CASES = [
  { name: "gemini", methods: ["run", "resume"], tokens: 6432 },
  { name: "qwen", methods: ["run", "resume"], tokens: 6432 },
  { name: "opencodeAcp", methods: ["run", "resume", "fork"], tokens: 3216, microUsd: 3516 },
];

for (const { name, methods, tokens, microUsd } of CASES) {
  const title = `${name} commits in ${methods.join(", ")}, each in a new container`;
  test(title, { needs: docker.needs, timeout: 240_000 }, async (s) => {
    const tasks = methods.map((_, at) => `task-${at}`);
    const script = Object.fromEntries(tasks.map((task) => [task, commit(`${task.at(-1)}.txt`)]));
    const steps = methods.map((method, at) => [method, tasks[at]]);
    const { results } = await runConversation(s, docker, name, { script, steps });

    const total = (usage) => Object.values(usage).reduce((sum, count) => sum + count);
    assert.deepEqual(
      results.map(
        ({ message, stdout, commits, totalUsage, costUsd }) =>
          message ?? [
            stdout,
            s.subjects(commits),
            total(totalUsage),
            costUsd && Math.round(costUsd * 1e6),
          ],
      ),
      tasks.map((_, at) => [
        `Finished ${tasks.slice(0, at + 1).join(" + ")}.`,
        [`${at}.txt`],
        tokens,
        microUsd,
      ]),
    );
    assertIncludes(s.read(results[0].logFilePath), `execute(${commit("0.txt")}`);
    assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
  });
}

test("gemini without a key says that it needs one", { needs: host.needs }, async (s) => {
  const agentOptions = { env: { GEMINI_API_KEY: "", GOOGLE_GEMINI_BASE_URL: "" } };
  const steps = [["run", "task"]];
  const { results } = await runConversation(s, host, "gemini", { script: {}, steps, agentOptions });
  assert.equal(results[0].reason, "auth");
  assertIncludes(results[0].message, "gemini needs a login", "API key is missing");
});
