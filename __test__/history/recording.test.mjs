// What is recorded of a run, and what `onEvent` and `runId` give a script.
import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { noSandbox } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, lines, pick, rejection } from "../support/assertions.mjs";
import { cliFails, cliSucceeds, confinedCli, ps } from "../support/cli/confined.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import {
  historyFiles,
  historyFolder,
  on,
  recorded,
  recordOf,
  report,
  startRun,
  takeStep,
} from "../support/history.mjs";
import { startScript } from "../support/script.mjs";
import { COMPLETE, commit, emit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const usage = {
  inputTokens: 1,
  cacheCreationInputTokens: 2,
  cacheReadInputTokens: 3,
  outputTokens: 4,
};

test("onEvent gets the same events as the record, in order and before the call settles", async (s) => {
  const events = [];
  const tool = { type: "tool_call", name: "Bash", args: "ls" };
  const script = `echo Looking; ${emit(tool, { type: "usage", usage })}; ${commit("a")}; echo '${COMPLETE}'`;
  const onEvent = (event) => {
    events.push(event);
    throw new Error("ignored");
  };
  const result = await startRun(s, script, { onEvent, verify: { command: "echo fine" } });

  const ofType = (type) => events.find((event) => event.type === type);
  assert.deepEqual(
    events.map(({ type }) => type).filter((type) => !/^(step|message)/.test(type)),
    `runQueued runStarted iterationStarted sandboxReady prompt agentStarted text toolCall text
    agentStopped usage verifyStarted checked landed landingStarted committed runEnded`.split(/\s+/),
  );
  assert.ok(events.every(({ runId, time }) => runId === result.runId && Date.parse(time) > 0));
  assert.deepEqual(pick(ofType("checked"), "passed", "output"), { passed: true, output: "fine" });
  assert.deepEqual(
    [ofType("committed").commits, ofType("usage").totalUsage],
    [result.commits, usage],
  );
  const withoutNulls = (line) => JSON.parse(line, (_, value) => value ?? undefined);
  const stored = lines(s.read(recordOf(s, result.runId))).map(withoutNulls);
  assert.deepEqual(stored, JSON.parse(JSON.stringify(events)));
  assert.deepEqual(s.status(), []);
});

test("each way to end has its outcome, and results and errors have the run's id", async (s) => {
  const [gate, stopper, stoppedIds] = [s.gate(), new AbortController(), []];
  const landed = await startRun(s, `${commit("a")}; ${emit({ type: "usage", usage })}`, {
    name: "a",
  });
  const finished = await startRun(s, commit("b"), { ...on("b"), maxIterations: 1 });
  const unfinished = await startRun(s, "true", { maxIterations: 2 });
  const failed = await startRun(s, "echo broken >&2; exit 3");
  const refused = await startRun(s, "true", { prompt: undefined, promptFile: "missing.md" });
  const onEvent = ({ runId }) => stoppedIds.push(runId);
  const stopped = startRun(s, gate.wait, { signal: stopper.signal, onEvent });
  await gate.reached();
  assert.equal((await ps(s)).runs[0].id, stoppedIds[0]);
  assert.deepEqual(pick(await recorded(s, stoppedIds[0]), "outcome", "status", "endedAt"), {
    outcome: "running",
    status: { phase: "working" },
    endedAt: null,
  });
  stopper.abort();
  await stopped;

  const { version, runs } = await report(s);
  assert.equal(version, 1);
  assert.deepEqual(runs.map((run) => [run.id, run.outcome]).reverse(), [
    [landed.runId, "landed"],
    [finished.runId, "finished"],
    [unfinished.runId, "finished"],
    [failed.runId, "failed"],
    [refused.runId, "failed"],
    [stoppedIds[0], "stopped"],
  ]);
  assert.deepEqual(pick(runs[5], "name", "branch", "commits", "totalUsage", "costUsd", "reason"), {
    name: "a",
    branch: "main",
    commits: landed.commits,
    totalUsage: usage,
    costUsd: null,
    reason: null,
  });
  assert.ok(runs.every(({ startedAt, endedAt }) => Date.parse(startedAt) <= Date.parse(endedAt)));
  assert.equal(runs[3].reason, "No completion signal after 2 iterations");
  assertIncludes(runs[2].reason, "exited with code 3", "broken");
  assertIncludes(runs[1].reason, "missing.md");
});

test("the handles' runs and interactive sessions are recorded too", async (s) => {
  const [agent, ids] = [shellAgent("true"), []];
  const [sandbox, worktree] = [
    await openSandbox(s, noSandbox(), { branch: "other" }),
    await openWorktree(s),
  ];
  const onEvent = ({ type, runId }) => type === "runEnded" && ids.push(runId);
  const results = [
    await sandbox.run({ agent, prompt: "go", onEvent }),
    await rejection(sandbox.run({ agent, promptFile: "missing.md", onEvent })),
    await worktree.run({ agent, sandbox: noSandbox(), prompt: "go", onEvent }),
    await sandbox.interactive({ agent, onEvent }),
  ];
  assert.deepEqual(
    results.map(({ runId }) => runId),
    ids,
  );
  assert.deepEqual((await report(s)).runs.map(({ id }) => id).reverse(), ids);
});

async function interrupt(s, signal) {
  const gate = s.gate();
  const main = ({ run, shellAgent, noSandbox }, { script }) =>
    run({
      agent: shellAgent(script),
      sandbox: noSandbox(),
      prompt: "go",
      branchStrategy: "merge-to-head",
    });
  const script = startScript(s, main, { script: `echo Working; ${commit("a")}; ${gate.wait}` });
  await gate.reached();
  script.child.kill(signal);
  await script.ended;
  return (await report(s)).runs[0];
}

test("a killed run has died, with its commits, and needs nobody once its steps are taken", async (s) => {
  const died = await interrupt(s, "SIGKILL");
  assert.deepEqual([died.outcome, s.subjects(died.commits)], ["died", ["a"]]);
  assertIncludes(died.needsYou, "not been cleaned up", "1 unmerged commit", "worktree was kept");
  assertIncludes(await cliFails(s, ["steer", died.id, "hello"]), "has died");
  takeStep(s, died, "Merge");
  // The sweeper may still be stopping the agent.
  while (s.worktrees().length > 0) takeStep(s, died, "Clean up");
  assert.deepEqual(pick(await recorded(s, died.id), "outcome", "needsYou"), {
    outcome: "died",
    needsYou: null,
  });
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("a run that Ctrl-C ends has stopped, and not died", async (s) => {
  const stopped = await interrupt(s, "SIGINT");
  assert.deepEqual([stopped.outcome, s.subjects(stopped.commits)], ["stopped", ["a"]]);
  assert.equal(stopped.worktree, s.worktrees()[0]);
});

test("no secret is recorded or given to onEvent", async (s) => {
  const [secret, events] = ["sk-history-0123456789abcdef", []];
  s.write(".sandcastle/.env", `API_KEY=${secret}\n`);
  const tool = `printf '{"type":"tool_call","name":"Bash","args":"%s"}\\n' "$API_KEY"`;
  const { runId } = await startRun(s, `echo "$API_KEY"; ${tool}; ${commit("$API_KEY")}`, {
    prompt: `Use ${secret}`,
    verify: { command: 'echo "$API_KEY"; false' },
    onEvent: (event) => events.push(event),
  });
  const shown = [[], ["--json"], ["--markdown"]].map((it) =>
    cliSucceeds(s, ["report", runId, ...it]),
  );
  for (const text of [
    JSON.stringify(events),
    ...historyFiles(s).map((it) => s.read(it)),
    ...(await Promise.all(shown)),
  ]) {
    assertExcludes(text.replaceAll("\\", ""), secret);
    assertIncludes(text, "API_KEY");
  }
});

test("torn and foreign files spoil no other run", async (s) => {
  const [torn, whole] = [await startRun(s, "true"), await startRun(s, "true")];
  const day = dirname(recordOf(s, torn.runId));
  s.write(recordOf(s, torn.runId), s.read(recordOf(s, torn.runId)).slice(0, -30));
  s.write(join(day, "index.jsonl"), '{"id":"../../x"}\n\0\0\0{"id":"aaaa');
  s.write(join(day, "00000001.jsonl"), Buffer.from([0xff, 0xfe, 10, 0, 10]));
  s.write(join(day, "00000002.jsonl"), s.read(recordOf(s, whole.runId)));
  fs.mkdirSync(join(day, "00000003.jsonl"));
  fs.symlinkSync("/dev/zero", join(day, "00000004.jsonl"));
  s.write(join(historyFolder(s), "notes.txt"), "mine");
  s.write(".git/sandcastle/history.v2/2030-01-01/00000005.jsonl", "later\n");
  const later = await startRun(s, "true");
  assert.deepEqual(
    (await report(s)).runs.map((run) => [run.id, run.outcome]),
    [
      [later.runId, "finished"],
      [whole.runId, "finished"],
      [torn.runId, "died"],
    ],
  );
});

test("a history that can't be written stops no run", async (s) => {
  s.write(historyFolder(s), "in the way");
  assert.deepEqual(s.subjects((await startRun(s, commit("a"))).commits), ["a"]);
});

test("clean and a day's first run prune old history, by sandcastle.historyDays", async (s) => {
  const dayOf = (daysAgo) => new Date(Date.now() - daysAgo * 86_400_000).toISOString().slice(0, 10);
  const days = () => fs.readdirSync(historyFolder(s)).sort();
  for (const age of [40, 20, 5]) s.write(join(historyFolder(s), dayOf(age), "00000001.jsonl"), "");
  await startRun(s, "true");
  assert.deepEqual(days(), [20, 5, 0].map(dayOf));

  s.git("config", "sandcastle.historyDays", "10");
  assert.equal(
    await cliSucceeds(s, ["clean", "-n"]),
    `Would remove the history of ${dayOf(20)} (1 run)\n`,
  );
  await cliSucceeds(s, ["clean"]);
  assert.deepEqual(days(), [5, 0].map(dayOf));

  s.git("config", "sandcastle.historyDays", "0");
  await cliSucceeds(s, ["clean"]);
  assert.match((await startRun(s, "true")).runId, /^[0-9a-f]{8}$/);
  assert.deepEqual(days(), []);
  assertIncludes((await confinedCli(s, ["report"])).stderr, "not being recorded");

  s.git("config", "sandcastle.historyDays", "a month");
  assertIncludes(
    (await startRun(s, "true")).message,
    '"a month"',
    "git config sandcastle.historyDays",
  );
});

test("a history of version 1 still opens", async (s) => {
  fs.cpSync(new URL("../fixtures/history.v1", import.meta.url), historyFolder(s), {
    recursive: true,
  });
  const { runs } = await report(s);
  assert.deepEqual(
    runs.map((run) => [run.name, run.outcome, run.costUsd, run.commits.length]),
    [
      ["unicode-slugs", "failed", 0.97, 1],
      ["cart-quantities", "landed", 1.41, 2],
    ],
  );
  // The one is read from the index, and the other from its record.
  for (const { id } of runs) {
    assertIncludes(await cliSucceeds(s, ["logs", id]), "Bash(git add", "Repair 1/1");
    assert.equal((await recorded(s, id)).checks.length, 2);
  }
});
