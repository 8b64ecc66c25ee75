// A backlog that is killed, shares its repository, or loses its tracker.
import assert from "node:assert/strict";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { files } from "@ai-hero/sandcastle/backlog";
import { assertIncludes, lines, until } from "../support/assertions.mjs";
import {
  DONE,
  memoryTracker,
  outcomes,
  taskAgent,
  taskOf,
  WORK,
  work,
} from "../support/backlog.mjs";
import { cliFails, cliSucceeds, killWithWatcher } from "../support/cli/confined.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { seeded } from "../support/seeded.mjs";
import { test } from "../support/test.mjs";

function writeTasks(s, tasks) {
  for (const [id, blockedBy] of Object.entries(tasks)) {
    s.write(s.file(`tasks/${id}.md`), `---\nblockedBy: [${blockedBy}]\n---\n# Task ${id}\n`);
  }
  return s.file("tasks");
}

/** Runs `script` for each task in the folder `tasks`, in a process of its own. */
const startBacklog = (s, script, options) =>
  startScript(
    s,
    ({ runBacklog, files, shellAgent, noSandbox }, { dir, script, options }) =>
      runBacklog({
        tracker: files(dir),
        agent: shellAgent(script),
        sandbox: noSandbox(),
        ...options,
      }),
    {
      dir: s.file("tasks"),
      script: `id=$(git branch --show-current); id=\${id#*task-}; ${script}`,
      options,
    },
  );

test("after a kill during the check, the agent's finished work is not redone", async (s) => {
  const [gate, dir] = [s.gate(), writeTasks(s, { a: [] })];
  const first = startBacklog(s, `${WORK}; ${DONE}`, { verify: { command: gate.wait } });
  await gate.reached(first.succeeded);
  await killWithWatcher(first);

  const agent = taskAgent();
  const result = await work(s, files(dir), agent, { verify: { command: "test -e work-a" } });
  assert.deepEqual(
    [outcomes(result), agent.turns, s.log()],
    [{ a: "landed" }, [], ["initial", "work a"]],
  );
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("after a kill, the old agent is stopped before a new one carries on from its work", async (s) => {
  const [dir, beat] = [writeTasks(s, { a: [] }), s.file("beat")];
  const lock = 'touch "$(git rev-parse --git-dir)/index.lock"';
  const first = startBacklog(
    s,
    `${WORK}; echo >draft; ${lock}; while echo >>${beat}; do sleep 0.02; done`,
  );
  await s.appears(beat, first.succeeded);
  await killWithWatcher(first);

  const agent = taskAgent({ a: `rm ${beat}; sleep 0.2; [ ! -e ${beat} ] && ${WORK} && ${DONE}` });
  await work(s, files(dir), agent, { maxAttempts: 1 });
  assert.deepEqual(
    [s.read("work-a"), s.exists("draft"), s.leftovers()],
    ["a\na\n", true, NO_LEFTOVERS],
  );
});

test("what had landed is closed by the next call, and done again only on request", async (s) => {
  const [tracker, agent, stopper] = [memoryTracker("a"), taskAgent(), new AbortController()];
  const hanging = { list: () => tracker.open, close: () => new Promise(() => stopper.abort()) };
  await assert.rejects(work(s, hanging, agent, { signal: stopper.signal }));
  assert.deepEqual(
    [outcomes(await work(s, tracker, agent)), tracker.closed],
    [{ a: "landed" }, ["a"]],
  );

  const stale = () => work(s, memoryTracker("a"), agent);
  assertIncludes(taskOf(await stale(), "a").reason, "had landed before");
  assert.equal(agent.turns.length, 1);
  await cliSucceeds(s, ["retry", "a"]);
  await stale();
  await work(s, memoryTracker({ id: "a", body: "Now with more" }), agent);
  assert.equal(s.read("work-a"), "a\na\na\n");
  assertIncludes(await cliFails(s, ["retry", "b"]), "has not been worked on");
});

test("work that the user's files keep from landing lands later, with no agent", async (s) => {
  const [tracker, agent] = [memoryTracker("a"), taskAgent()];
  s.write("work-a", "mine");
  assertIncludes(taskOf(await work(s, tracker, agent), "a").reason, "work-a");
  assert.equal(s.read("work-a"), "mine");
  fs.rmSync("work-a");
  await cliSucceeds(s, ["retry", "a"]);
  assert.deepEqual(
    [outcomes(await work(s, tracker, agent)), agent.turns.length],
    [{ a: "landed" }, 1],
  );
});

test("a damaged record stops its own task alone", async (s) => {
  const tracker = memoryTracker("a");
  await work(s, tracker, taskAgent({ a: "false" }));
  const folder = ".git/sandcastle/backlog.v1";
  for (const name of fs.readdirSync(folder)) s.write(`${folder}/${name}`, "{");
  const result = await work(s, memoryTracker("a", "b"), taskAgent());
  assert.deepEqual(outcomes(result), { a: "pending", b: "landed" });
  assertIncludes(result.halted, "Task a", "damaged", "delete");
});

test("a tracker's outage is waited out", async (s) => {
  const [tracker, failed] = [memoryTracker("a"), new Set()];
  const flaky = (name) => (id) => {
    if (failed.has(name)) return tracker[name](id);
    failed.add(name);
    throw new Error("HTTP 503");
  };
  const result = await work(s, { list: flaky("list"), close: flaky("close") }, taskAgent());
  assert.deepEqual([outcomes(result), tracker.closed], [{ a: "landed" }, ["a"]]);
});

test("two processes share the tasks, and never take the same one", async (s) => {
  const ids = ["a", "b", "c", "d", "e", "f"];
  writeTasks(s, Object.fromEntries(ids.map((id) => [id, []])));
  const log = s.file("log");
  const script = `echo $id >>${log}; until [ $(wc -l <${log}) -ge 2 ]; do sleep 0.03; done; ${WORK}; ${DONE}`;
  await Promise.all([1, 2].map(() => startBacklog(s, script).succeeded));
  assert.deepEqual(lines(s.read(log)).sort(), ids);
  assert.deepEqual([s.log().length, s.leftovers()], [7, NO_LEFTOVERS]);
});

test("40 tasks with conflicts, failing checks and kills each land once, or are explained", {
  timeout: 300_000,
}, async (s) => {
  const pick = seeded(18);
  const random = (below) => pick([...Array(below).keys()]);
  const ids = Array.from({ length: 40 }, (_, at) => at + 1);
  const blockers = Object.fromEntries(
    ids.map((id) => [id, id > 4 && random(2) ? [1 + random(id - 1)] : []]),
  );
  writeTasks(s, blockers);
  s.commit("shared", "");
  // Every third task conflicts, every seventh first fails the check, and every seventeenth always does.
  const script = `
    echo $id >>${s.file("started")}
    if git rev-parse -q --verify MERGE_HEAD >/dev/null; then
      sed -i '/^[<=>]/d' shared; git add .; git commit -qm merged
    elif [ ! -e work-$id ] || [ -n "$(git status --porcelain)" ]; then
      echo $id >work-$id
      [ $((id % 3)) != 0 ] || grep -qx $id shared || echo $id >>shared
      [ $((id % 7)) != 0 -a $((id % 17)) != 0 ] || echo >broken
      git add .; git commit -qm "work $id"
    elif [ $((id % 17)) != 0 -a -e broken ]; then
      git rm -q broken; git commit -qm "mend $id"
    fi
    ${DONE}`;
  const options = {
    maxParallel: 4,
    maxAttempts: 3,
    verify: { command: "! ls broken && ! grep '^[<=>]' shared", maxRepairs: 1 },
  };
  s.write(s.file("started"), "");
  const started = () => lines(s.read(s.file("started"))).length;
  for (let kill = 0; kill < 8; kill++) {
    const [backlog, enough] = [startBacklog(s, script, options), started() + 2 + random(4)];
    await until("more agents", () => started() >= enough || backlog.child.exitCode !== null);
    await sleep(random(250));
    backlog.child.kill("SIGKILL");
    await backlog.ended;
  }
  const { value } = await startBacklog(s, script, options).succeeded;

  const fate = (id) => {
    if (blockers[id].some((blocker) => fate(blocker) !== "landed")) return "blocked";
    return id % 17 ? "landed" : "needs-human";
  };
  const isDone = (id) => s.exists(s.file(`tasks/done/${id}.md`));
  const explained = Object.fromEntries(
    value.tasks.filter(({ reason }) => reason).map((it) => [it.id, it.outcome]),
  );
  assert.deepEqual(
    ids.map((id) => (isDone(id) ? "landed" : explained[id])),
    ids.map(fate),
    JSON.stringify(value.tasks, null, 1),
  );
  const landed = ids.filter(isDone);
  const added = lines(
    s.git("log", "--diff-filter=A", "--format=", "--name-only", "--full-history", "--", "work-*"),
  );
  assert.deepEqual(added.sort(), landed.map((id) => `work-${id}`).sort());
  assert.deepEqual(
    lines(s.read("shared"))
      .map(Number)
      .sort((a, b) => a - b),
    landed.filter((id) => id % 3 === 0),
  );
  for (const tip of lines(s.git("reflog", "--format=%H", "main")))
    assert.equal(s.git("ls-tree", tip, "broken"), "");
  assert.deepEqual(s.status(), []);
});
