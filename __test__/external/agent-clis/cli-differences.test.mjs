// Behaviour that is particular to one real CLI.
import assert from "node:assert/strict";
import { runConversation } from "../../support/agent-clis/conversation.mjs";
import { host } from "../../support/agent-clis/isolation.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

const onHost = { needs: host.needs, timeout: 120_000 };
const outputs = (results) => results.map(({ stdout, message }) => message ?? stdout);

for (const name of ["opencode", "copilot"]) {
  test(`${name} gets a prompt that argv can't carry, intact`, onHost, async (s) => {
    const sent = ['---\ntitle: "it\'s"\n---\ntask-a', `task-b ${"word ".repeat(28_000)}end`];
    const { results, prompts } = await runConversation(s, host, name, {
      script: { "task-a": "true", "task-b": "true" },
      steps: sent.map((prompt) => ["run", prompt]),
    });
    assert.deepEqual(outputs(results), ["Finished task-a.", "Finished task-b."]);
    assert.deepEqual(
      sent.map((prompt, at) => prompts[at].includes(prompt)),
      [true, true],
    );
  });
}

test("codex runs and resumes with auto_review", onHost, async (s) => {
  const { results } = await runConversation(s, host, "codex", {
    agentOptions: { approvalsReviewer: "auto_review", effort: "high" },
    script: { "task-a": commit("a"), "task-b": commit("b") },
    steps: [
      ["run", "task-a"],
      ["resume", "task-b"],
    ],
  });
  assert.deepEqual(outputs(results), ["Finished task-a.", "Finished task-a + task-b."]);
  assert.deepEqual(s.log(), ["initial", "a", "b"]);
});

test("pi succeeds when its own retry does", onHost, async (s) => {
  const { results, prompts } = await runConversation(s, host, "pi", {
    script: { "task-a": [{ refusal: "overloaded_error" }, commit("a")] },
    steps: [["run", "task-a"]],
  });
  assert.deepEqual([outputs(results), prompts.length], [["Finished task-a."], 2]);
});

test("copilot's failure is reported in its own words", onHost, async (s) => {
  const { results } = await runConversation(s, host, "copilot", {
    script: { "task-a": { refusal: "no such model" } },
    steps: [["run", "task-a"]],
  });
  assert.equal(results[0]._tag, "AgentError");
  assert.match(results[0].message, /^copilot exited with code 1:\n[^{]*400 no such model/);
});
