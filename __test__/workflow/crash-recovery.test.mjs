// Resuming a workflow after a SIGKILL.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { lines } from "../support/assertions.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { PRINT_IF_RUNNING } from "../support/proc.mjs";
import { processTree } from "../support/process-tree.mjs";
import { startScript } from "../support/script.mjs";
import { count } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import { asks, byTurn, completes, promptsIn, workflows } from "../support/workflows.mjs";

/** Runs a workflow to its end, replying as asked. Dies at the `killAt`th start or end of a write. */
async function runToEnd({ claudeCode, noSandbox }, { urls, repository, script, killAt }) {
  const { appendFileSync } = await import("node:fs");
  const [flow, { answerTo, decisionOn, retrying, task }] = await Promise.all(
    urls.map((url) => import(url)),
  );
  const note = (text) => appendFileSync(`${repository}.notes`, `${text}\n`);
  const plan = task("plan", () => note("ran plan") ?? "a plan");
  const agentTask = flow.defineInteractiveAgentTask({
    key: "talk",
    after: [plan],
    repository,
    agent: claudeCode("test-model", { env: { CLAUDE_SCRIPT: script } }),
    brief: "Build it",
    actors: ["ada"],
    sandboxProvider: noSandbox(),
    conversationHome: `${repository}.home`,
  });
  const ship = flow.defineApprovalTask({
    key: "ship",
    after: [agentTask],
    prompt: "Ship?",
    actors: ["ada"],
  });

  const directory = `${repository}/.sandcastle/workflows`;
  const files = flow.createWorkflowCheckpointStore({ transporter: { directory } });
  let edges = 0;
  const edge = () => ++edges === killAt && process.kill(process.pid, "SIGKILL");
  const acquire = async (runId) => {
    const lease = await files.acquire(runId);
    const write = async (checkpoint) => {
      edge();
      await lease.write(checkpoint);
      const [planRecord, dialogueRecord] = checkpoint.records;
      if (planRecord.status === "done") note("stored plan");
      if (dialogueRecord.interaction?.answer)
        note(`stored ${dialogueRecord.interaction.request.question}`);
      edge();
    };
    return { ...lease, write };
  };

  const checkpoint = { ...retrying, store: killAt && { acquire } };
  const start = (replies) =>
    flow.defineWorkflow("flow", [plan, agentTask, ship]).start({ checkpoint, ...replies });
  let result = await start();
  while (result.status === "waiting-input") {
    const [{ question }] = result.inputRequests;
    note(`ran ${question}`);
    result = await start({ answers: [answerTo(result, `re ${question}`)] });
  }
  if (result.status === "paused")
    result = await start({ decisions: [decisionOn(result, "approve")] });
  result.unwrap();
  return {
    ...result.value(agentTask),
    plan: result.value(plan),
    ship: result.value(ship).action,
  };
}

const urls = [import.meta.resolve("@ai-hero/sandcastle/workflow"), workflows];

/** Resumes in this process, with the default store, and checks everything that a kill could break. */
async function finish(s, data, when) {
  const value = await runToEnd(await import("@ai-hero/sandcastle"), data);
  const { conversation, branch, directory, ...rest } = value;
  assert.deepEqual(rest, { output: "built", turns: 3, plan: "a plan", ship: "approve" }, when);
  assert.equal(s.git("-C", directory, "branch", "--show-current"), branch, when);

  const file = readdirSync(s.home, { recursive: true }).find((name) =>
    name.endsWith(`${conversation}.jsonl`),
  );
  assert.deepEqual(promptsIn(s.read(s.home, file)), ["Build it", '"re One?"', '"re Two?"'], when);
  const notes = lines(s.read(`${data.repository}.notes`));
  for (const step of ["plan", "One?", "Two?"].filter((step) => notes.includes(`stored ${step}`))) {
    assert.ok(
      notes.lastIndexOf(`ran ${step}`) < notes.indexOf(`stored ${step}`),
      `${when}: ${notes}`,
    );
  }
}

test("a SIGKILL before or after any checkpoint write changes nothing in the end", {
  timeout: 600_000,
}, async (s) => {
  const script = byTurn(asks("One?"), asks("Two?"), completes("built"));
  fakeClaude(s, script);
  let killAt = 1;
  for (; ; killAt++) {
    const data = { urls, script, repository: s.init(join(s.root, `repo-${killAt}`)) };
    const { code, signal, stderr } = await startScript(s, runToEnd, { ...data, killAt }).ended;
    if (code === 0) break;
    assert.equal(signal, "SIGKILL", stderr);
    await finish(s, data, `killed at edge ${killAt}`);
  }
  // The opening, two writes for the plan, three for each turn, and one for each reply and the gate.
  assert.equal((killAt - 1) / 2, 15);
});

test("an agent that outlives its killed process is stopped before its turn is replayed", async (s) => {
  const agent = processTree(s);
  const [tries, pids, alive] = ["tries", "tree.pids", "alive"].map((name) => s.file(name));
  const lock = ': >"$(git rev-parse --git-dir)/index.lock"';
  const look = `for pid in $(cat ${pids}); do ${PRINT_IF_RUNNING}; done >${alive}`;
  const second = `${count(tries)}; if [ $n = 1 ]; then ${lock}; ${agent.hang}\nfi; ${look}; git add . && ${asks("Two?")}`;
  const script = byTurn(asks("One?"), second, completes("built"));
  fakeClaude(s, script);
  const data = { urls, script, repository: s.repo };
  const first = startScript(s, runToEnd, data);
  await agent.started(first.succeeded);
  await assert.rejects(finish(s, data), {
    code: "conflict",
    message: new RegExp(`pid ${first.child.pid}`),
  });

  first.child.kill("SIGKILL");
  await first.ended;
  await finish(s, data, "killed in a turn");
  assert.equal(s.read(alive), "");
});
