// `sandcastle report`: what it shows, and whether its commands work as printed.
import assert from "node:assert/strict";
import { noSandbox } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, assertInOrder, lines } from "../support/assertions.mjs";
import { addRemote } from "../support/backlog.mjs";
import { cliFails, cliSucceeds } from "../support/cli/confined.mjs";
import { openWorktree } from "../support/entry-points.mjs";
import { historyFiles, on, recorded, report, startRun, takeStep } from "../support/history.mjs";
import { commit, emit, quote, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import { asking, colour, start } from "../support/workflows.mjs";

const needing = async (s, ...args) =>
  (await report(s, ...args)).runs.filter((run) => run.needsYou).map((run) => run.name);

test("with no runs it says so, and writes nothing", async (s) => {
  assert.equal(await cliSucceeds(s, ["report"]), "No run has been recorded in this repository.\n");
  assert.deepEqual((await report(s)).runs, []);
  assertIncludes(
    await cliFails(s, ["report", "nope"]),
    'No recorded run has the id or name "nope"',
  );
  assertIncludes(await cliFails(s, ["report", "--since", "soon"]), "12h", '"soon"');
  assert.ok(!s.exists(".git/sandcastle"));
});

test("what needs a person comes first, and many runs fit one screen", async (s) => {
  const failed = await startRun(s, commit("a"), {
    name: "red",
    verify: { command: "echo 1 failed; false" },
  });
  await Promise.all(
    Array.from({ length: 14 }, (_, at) => startRun(s, commit(`f${at}`), { name: `ok${at}` })),
  );
  await start([asking("paint", [colour])]);
  const gate = s.gate();
  await gate.reached(startRun(s, gate.wait, { name: "busy" }));

  const shown = await cliSucceeds(s, ["report"], { env: { npm_config_user_agent: "npm/11" } });
  assertInOrder(shown, [
    "16 runs: 1 running, 14 landed, 1 failed. 15 commits",
    "NEEDS YOU (2)",
    "Colour?",
    "npx sandcastle answer",
    `${failed.runId}  failed  red`,
    "Verification failed",
    `git merge ${failed.branch}`,
    "WORKING (1)",
    "busy",
    "DONE (14)",
    "--all lists 4 more",
  ]);
  assert.ok(shown.split("\n").length < 36, shown);
  assert.equal((await cliSucceeds(s, ["report", "--all"])).match(/ ok\d+ /g).length, 14);
  assertInOrder(await cliSucceeds(s, ["report", "red"]), [
    "WHY",
    "TIMELINE",
    "verifying",
    "COMMITS",
    "LAST CHECK: FAILED",
    "1 failed",
  ]);
  assertInOrder(await cliSucceeds(s, ["report", "--markdown"]), [
    "### Needs you (2)",
    "```sh",
    "### Working (1)",
    "| landed |",
  ]);
});

test("a run stops needing a person once its work is merged, discarded, pushed or taken up", async (s) => {
  for (const name of ["merged", "discarded", "pushed", "continued"]) {
    await startRun(s, commit(name), { name, ...on(`it's/${name}`) });
  }
  await startRun(s, "echo draft >notes", { name: "dirty" });
  await startRun(s, "exit 1", { name: "retried" });
  assert.equal((await needing(s)).length, 6);

  s.git("switch", "-qc", "elsewhere");
  assertIncludes(takeStep(s, await recorded(s, "merged"), "Review"), "+merged");
  takeStep(s, await recorded(s, "merged"), "Merge");
  assert.deepEqual([s.log("main"), s.log("elsewhere")], [["initial", "merged"], ["initial"]]);
  takeStep(s, await recorded(s, "discarded"), "Discard");
  s.git("update-ref", "refs/remotes/origin/pushed", "it's/pushed");
  await startRun(s, commit("more"), { name: "reviewer", ...on("it's/continued") });
  await startRun(s, "true", { name: "retried" });
  assertIncludes(takeStep(s, await recorded(s, "dirty"), "Inspect"), "notes");
  takeStep(s, await recorded(s, "dirty"), "Save, remove");
  assert.deepEqual(await needing(s), ["reviewer"]);

  const { rescued } = await report(s);
  assertIncludes(takeStep(s, rescued[0], "Review"), "+draft");
  takeStep(s, rescued[0], "Apply");
  takeStep(s, rescued[0], "Discard");
  assert.deepEqual([s.read("notes"), (await report(s)).rescued], ["draft\n", []]);
});

test("the merge that it suggests does not bring back a commit that the user dropped", async (s) => {
  s.commit("mistake");
  await startRun(s, `${commit("work")}; exit 1`, { name: "a" });
  s.git("reset", "-q", "--hard", "HEAD^");
  takeStep(s, await recorded(s, "a"), "Merge");
  assert.deepEqual(s.log(), ["initial", "work"]);
});

test("--since leaves out older runs, and by default only those with no work at risk", async (s) => {
  await startRun(s, commit("a"), { name: "old" });
  await startRun(s, `${commit("b")}; exit 1`, { name: "old and unmerged" });
  const daysAgo = (days) => new Date(Date.now() - days * 86_400_000).toISOString();
  for (const path of historyFiles(s)) {
    s.write(path, s.read(path).replace(/"\d{4}-\d\d-\d\dT[^"]+"/g, `"${daysAgo(3)}"`));
  }
  const names = async (...args) => (await report(s, ...args)).runs.map(({ name }) => name).sort();
  assert.deepEqual(await names(), ["old", "old and unmerged"]);
  await startRun(s, "true", { name: "new" });
  assert.deepEqual(await names(), ["new", "old and unmerged"]);
  assert.deepEqual(await names("--since", "2d"), ["new"]);
  for (const since of ["4d", "all", daysAgo(4)])
    assert.equal((await names("--since", since)).length, 3);
  assertIncludes(
    await cliSucceeds(s, ["report", "--since", "1h"]),
    "--since all adds 2 older runs",
  );
});

test("logs and stop take a finished run's id, even if it had no log file", async (s) => {
  const first = await startRun(s, "echo one", { branchStrategy: "head" });
  const second = await startRun(s, "echo two", {
    branchStrategy: "head",
    logging: { type: "file", path: "/dev/null" },
  });
  const log = await cliSucceeds(s, ["logs", first.runId]);
  assert.equal(log, s.read(first.logFilePath).replace(/^\n--- Run started.*\n/, ""));
  assertIncludes(await cliSucceeds(s, ["logs", "-f", second.runId]), "\ntwo\n");
  assert.equal(lines(await cliSucceeds(s, ["logs", "-n", "2", second.runId])).length, 2);
  assertIncludes(
    await cliFails(s, ["stop", first.runId]),
    "has ended, as finished",
    `report ${first.runId}`,
  );
});

test("an agent's text does nothing to a terminal, and is no markup", async (s) => {
  const text = "\x1b]0;x\x07\x1b[2J\u009b\u202e<img src=x>|[a](b)\r";
  const script = `${emit({ type: "text", text })}; git commit -q --allow-empty -m ${quote(text)}; printf %s ${quote(text)} >&2; exit 1`;
  const { runId } = await startRun(s, script, { name: text, prompt: text, ...on("a<b>|\u202e") });
  for (const args of [[], [runId]].flatMap((it) => [
    it,
    [...it, "--json"],
    [...it, "--markdown"],
  ])) {
    const shown = await cliSucceeds(s, ["report", ...args]);
    assertExcludes(shown, "\x1b", "\x07", "\u009b", "\u202e", "\r");
    if (args.includes("--markdown")) {
      assert.doesNotMatch(shown.replace(/^```[\s\S]*?^```/gm, ""), /(?<!\\)[<[]/);
    }
    assertIncludes(shown, "img src");
  }
  assertExcludes(await cliSucceeds(s, ["logs", runId]), "\x1b", "\u202e");
});

test("a failure needs you until its own task has been run again", async (s) => {
  const promptFile = s.file("prompt.md");
  const start = (script, n) =>
    startRun(s, script, { prompt: undefined, promptFile, promptArgs: { N: n } });
  const needingIds = async () =>
    (await report(s)).runs.filter((run) => run.needsYou).map(({ id }) => id);
  const unloaded = await start("true", 1);
  assert.deepEqual(await needingIds(), [unloaded.runId]);
  s.write(promptFile, "# Context\n{{N}}");
  const failed = await start("false", 1);
  await start("true", 2);
  assert.deepEqual(await needingIds(), [failed.runId]);
  await start("true", 1);
  assert.deepEqual(await needingIds(), []);
});

test("a run that fails after an earlier iteration has landed needs you", async (s) => {
  const { runId } = await startRun(s, `[ ! -e a ] && ${commit("a")}`, { maxIterations: 2 });
  const { needsYou, branch } = await recorded(s, runId);
  assert.deepEqual([needsYou, branch], ["It has not been run again.", "main"]);
});

test("a worktree that a handle has kept needs you, once the handle is closed", async (s) => {
  const worktree = await openWorktree(s);
  const { runId } = await worktree.run({
    agent: shellAgent("echo >draft"),
    sandbox: noSandbox(),
    prompt: "go",
  });
  assert.equal((await recorded(s, runId)).needsYou, null);
  await worktree.close();
  assert.equal((await recorded(s, runId)).needsYou, "Its worktree was kept.");
});

test("pushed work needs nobody, even after others have added to it", async (s) => {
  const remote = addRemote(s);
  const { runId } = await startRun(s, commit("a"), on("fix"));
  s.git("push", "-q", "origin", "fix");
  remote.push("fix", "theirs");
  s.git("fetch", "-q");
  assert.equal((await recorded(s, runId)).needsYou, null);
});
