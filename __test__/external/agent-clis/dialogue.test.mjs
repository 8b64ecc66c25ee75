// Dialogues with the real CLIs.
import assert from "node:assert/strict";
import { docker, host, offline } from "../../support/agent-clis/isolation.mjs";
import { containers } from "../../support/sandboxes/docker.mjs";
import { runScript } from "../../support/script.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";
import { answerTo, block } from "../../support/workflows.mjs";

const urls = [import.meta.resolve("@ai-hero/sandcastle/workflow"), offline];

const turn = (command, fields) => ({ command, afterwards: { text: block(fields) } });

/** One `start()`, in a new process. */
async function step({ sandboxFrom }, { urls, script, options, answers }) {
  const [flow, { startOfflineAgent }] = await Promise.all(urls.map((url) => import(url)));
  const { agent, histories, close } = await startOfflineAgent("claudeCode", script);
  const agentTask = flow.defineInteractiveAgentTask({
    key: "talk",
    repository: ".",
    agent,
    brief: "task-brief",
    actors: ["ada"],
    sandboxProvider: sandboxFrom(options),
  });
  const result = await flow
    .defineWorkflow("flow", [agentTask])
    .start({ checkpoint: { runId: "run" }, answers });
  close();
  const value = result.status === "done" ? result.value(agentTask) : undefined;
  return { ...result, errors: result.errors.map(String), value, history: histories.at(-1) };
}

test("docker: Claude Code asks two questions, over three processes", {
  needs: docker.needs,
  timeout: 240_000,
}, async (s) => {
  const script = {
    "task-brief": turn(commit("one"), {
      kind: "question",
      question: "Colour?",
      choices: ["task-red"],
    }),
    "task-red": turn(commit("two"), { kind: "question", question: "Name?" }),
    "task-sandy": turn(commit("three"), { kind: "completed", output: { built: true } }),
  };
  const { prefix, options } = docker.isolate(s, "claudeCode");
  // If the CLI attached this file, the model's history would hold one prompt too many.
  s.commit("mentioned", "task-sandy\n");

  const start = async (answers) => {
    const { value } = await runScript(s, step, { urls, script, options, answers }, { prefix });
    assert.deepEqual([value.errors, containers(s)], [[], []]);
    return value;
  };

  const first = await start();
  const second = await start([answerTo(first, "task-red, as @mentioned says")]);
  const { value, history, usage } = await start([answerTo(second, "task-sandy")]);

  assert.deepEqual(
    [first, second].map(({ status, inputRequests }) => [status, inputRequests[0].question]),
    [
      ["waiting-input", "Colour?"],
      ["waiting-input", "Name?"],
    ],
  );
  assert.deepEqual([value.output, value.turns, history], [{ built: true }, 3, Object.keys(script)]);
  assert.equal(value.conversation, first.tasks[0].interaction.state.conversation);
  assert.deepEqual(s.log(value.branch), ["initial", "mentioned", "one", "two", "three"]);
  // Two calls to the model in each turn.
  assert.deepEqual(usage.tokens, { input: 66, cached: 18000, cacheCreated: 1200, output: 30 });
});

/** A dialogue whose last turn is run twice, because its store loses the first result. */
async function replay({ sandboxFrom }, { urls, script, options }) {
  const [flow, { startOfflineAgent }] = await Promise.all(urls.map((url) => import(url)));
  const { agent, histories, close } = await startOfflineAgent("opencode", script);
  const fields = {
    repository: ".",
    brief: "task-brief",
    actors: ["ada"],
    sandboxProvider: sandboxFrom(options),
  };
  const workflow = flow.defineWorkflow("flow", [
    flow.defineInteractiveAgentTask({ key: "talk", agent, ...fields }),
  ]);
  let row;
  const write = async (next) => {
    if (next.records[0].status !== "done") row = next;
  };
  const store = { acquire: async () => ({ read: async () => row, write, release() {} }) };
  const checkpoint = { runId: "run", store, resume: "retry-incomplete" };
  const open = await workflow.start({ checkpoint });
  const answers = open.inputRequests.map(({ id, ...rest }) => ({
    ...rest,
    requestId: id,
    actor: "ada",
    value: "task-red",
  }));
  const results = [
    open,
    await workflow.start({ checkpoint, answers }),
    await workflow.start({ checkpoint }),
  ];
  close();
  return { errors: results.flatMap(({ errors }) => errors.map(String)), histories };
}

// On the host OpenCode keeps sessions in a database, so restoring a file can't rewind one.
test("host: a replayed turn shows OpenCode its answer once", {
  needs: host.needs,
  timeout: 240_000,
}, async (s) => {
  const script = {
    "task-brief": turn("true", { kind: "question", question: "Colour?" }),
    "task-red": turn("true", { kind: "completed", output: null }),
  };
  const { prefix, options } = host.isolate(s, "opencode");
  const { value } = await runScript(s, replay, { urls, script, options }, { prefix });
  assert.deepEqual(value, {
    errors: [],
    histories: [["task-brief"], Object.keys(script), Object.keys(script)],
  });
});
