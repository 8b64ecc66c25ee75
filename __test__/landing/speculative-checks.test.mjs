// `verify.concurrency`: runs in the merge queue are checked on top of those ahead of them.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, fails, lines, until } from "../support/assertions.mjs";
import { memoryTracker, outcomes, taskAgent, work } from "../support/backlog.mjs";
import { cliSucceeds, killWithWatcher } from "../support/cli/confined.mjs";
import { job, mergeToHead, onBranch, sandboxJob, verified } from "../support/jobs.mjs";
import { enqueue, filesOf, gatedCheck, WAITING } from "../support/merge-queue.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { sandboxKinds } from "../support/sandboxes/kinds.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Starts a run in another process, and waits until its check has begun. */
async function enqueueElsewhere(s, name, check) {
  const [gated, script] = [gatedCheck(s, name, check), commit(name)];
  const main = ({ run, job }, { script, options }) => run(job(script, options));
  const started = startScript(s, main, { script, options: gated.options });
  await gated.reached(started.succeeded);
  return { ...gated, ...started };
}

const queueFiles = () => readdirSync(".git/sandcastle/locks").filter((it) => it.includes("ticket"));

for (const { where, needs, sandbox } of sandboxKinds) {
  test(`${where}: checks run at once, and land in order with no other check`, {
    needs,
  }, async (s) => {
    const runs = [];
    for (const name of ["a", "b", "c"]) runs.push(await enqueue(s, name, { sandbox: sandbox(s) }));
    const branches = s.branches("sandcastle").map((branch) => filesOf(s, branch).join());
    assert.deepEqual(branches.sort(), ["a", "b", "c"]);

    for (const waiting of runs.slice(1).reverse()) {
      waiting.open();
      await waiting.said(WAITING);
    }
    assert.deepEqual(s.log(), ["initial"]);
    runs[0].open();
    const results = await Promise.all(runs.map(({ done }) => done));

    assert.deepEqual(
      runs.map((it) => it.checks()),
      [["a"], ["a b"], ["a b c"]],
    );
    assert.deepEqual(
      runs.map((it) => it.verdicts()),
      [[true], [true], [true]],
    );
    assert.deepEqual(
      results.map(({ commits }) => s.subjects(commits)),
      [["a"], ["b"], ["c"]],
    );
    assert.deepEqual(
      [filesOf(s, "main"), s.leftovers(), queueFiles()],
      [["a", "b", "c"], NO_LEFTOVERS, []],
    );
  });

  test(`${where}: a failure restarts only the checks behind it, and is not theirs`, {
    needs,
  }, async (s) => {
    const options = { sandbox: sandbox(s), check: { also: "echo built >>README.md" } };
    const a = await enqueue(s, "a", options);
    const bad = await enqueue(s, "bad", options);
    const c = await enqueue(s, "c", options);
    const d = await enqueue(s, "d", { ...options, script: `${commit("d")}; echo mine >loose` });
    c.open();
    await until("d to pass over c", () => d.checks().length === 2);
    bad.open();
    await until("d to pass over bad", () => d.checks().at(-1) === "a c d");
    for (const waiting of [d, a]) waiting.open();

    await fails(bad.done, "VerificationError", "'main' is untouched");
    const [, , { preservedWorktreePath: kept, commits }] = await Promise.all(
      [a, c, d].map((it) => it.done),
    );
    assert.deepEqual(
      [a.checks(), bad.checks(), c.checks()],
      [["a"], ["a bad"], ["a bad c", "a c"]],
    );
    assert.deepEqual([bad.verdicts(), c.verdicts(), d.verdicts()], [[false], [true], [true]]);
    assert.deepEqual([filesOf(s, "main"), s.subjects(commits)], [["a", "c", "d"], ["d"]]);
    assert.deepEqual(
      [s.git("-C", kept, "status", "--porcelain"), s.read(kept, "loose")],
      ["?? loose", "mine\n"],
    );
    assert.equal(s.branches("sandcastle").filter((it) => filesOf(s, it).includes("bad")).length, 1);
    assert.deepEqual(s.branches("sandcastle/rescued-*"), []);
  });

  test(`${where}: an aborted run's branch and files are its own again`, { needs }, async (s) => {
    const stopper = new AbortController();
    const a = await enqueue(s, "a");
    const b = await enqueue(s, "b", { sandbox: sandbox(s), signal: stopper.signal });
    const c = await enqueue(s, "c");
    stopper.abort(new Error("enough"));
    await assert.rejects(b.done, /enough/);
    await until("c to pass over b", () => c.checks().at(-1) === "a c");
    for (const waiting of [a, c]) waiting.open();
    await Promise.all([a.done, c.done]);

    const [[kept], [branch, ...others]] = [s.worktrees(), s.branches("sandcastle")];
    assert.deepEqual([filesOf(s, "main"), filesOf(s, branch), others], [["a", "c"], ["b"], []]);
    assert.equal(s.git("-C", kept, "status", "--porcelain", "--branch"), `## ${branch}`);
  });

  test(`${where}: after an abort, a handle's next agent builds on no other run's work`, {
    needs,
  }, async (s) => {
    const worktree = await s.open(createWorktree(mergeToHead));
    const handle = await s.open(worktree.createSandbox({ sandbox: sandbox(s) }));
    const [bad, b, stopper] = [await enqueue(s, "bad"), gatedCheck(s, "b"), new AbortController()];
    const first = handle.run(
      sandboxJob(commit("b"), { verify: b.options.verify, signal: stopper.signal }),
    );
    await b.reached(first);
    stopper.abort(new Error("enough"));
    await assert.rejects(first, /enough/);
    bad.open();
    await fails(bad.done, "VerificationError");
    await handle.run(sandboxJob(commit("c")));
    assert.deepEqual(filesOf(s, "main"), ["b", "c"]);
  });
}

test("a check that can't be killed ends before the next begins", async (s) => {
  const deaf = ({ exec }) => ({ exec: (command, options) => exec(command, { ...options }) });
  const bad = await enqueue(s, "bad");
  const b = await enqueue(s, "b", { sandbox: bindMountProvider(deaf).provider });
  bad.open();
  await fails(bad.done, "VerificationError");
  await run(job(commit("other"), onBranch("other")));
  assert.deepEqual(b.checks(), ["b bad"]);
  b.open();
  await b.done;
  assert.deepEqual([b.checks(), b.verdicts()], [["b bad", "b"], [true]]);
});

test("what the user writes in a waiting worktree stays", async (s) => {
  const [bad, b] = [await enqueue(s, "bad"), await enqueue(s, "b")];
  b.open();
  await b.said(WAITING);
  s.write(`${s.worktrees().find((it) => s.exists(it, "b"))}/notes`, "mine");
  bad.open();
  await fails(bad.done, "VerificationError");
  assert.equal(s.read((await b.done).preservedWorktreePath, "notes"), "mine");
});

test("a worktree opens again after a kill, whatever the check had changed", async (s) => {
  const a = await enqueue(s, "a");
  const b = await enqueueElsewhere(s, "b", { also: "echo changed >>a" });
  await killWithWatcher(b);
  b.open();
  const branch = s.branches("sandcastle").find((it) => filesOf(s, it).includes("b"));
  await run(job(`ls >${s.file("seen")}`, onBranch(branch)));
  assert.deepEqual(
    [lines(s.read(s.file("seen"))), filesOf(s, branch)],
    [["README.md", "b"], ["b"]],
  );
  assert.equal(s.git("show", `${s.branches("sandcastle/rescued-*")}:a`), "a\nchanged");
  a.open();
  await a.done;
});

test("a conflict with work that never lands is no conflict", async (s) => {
  const bad = await enqueue(s, "bad", { script: `${commit("text", "one")}; ${commit("bad")}` });
  const b = await enqueue(s, "b", { script: commit("text", "two"), until: WAITING });
  const c = await enqueue(s, "c");
  for (const waiting of [bad, b, c]) waiting.open();
  await fails(bad.done, "VerificationError");
  await Promise.all([b.done, c.done]);
  assert.deepEqual(
    [filesOf(s, "main"), s.read("text"), b.checks()],
    [["c", "text"], "two\n", ["text"]],
  );
});

test("a conflict with work that lands is repaired, and does not hold up the runs behind", async (s) => {
  const a = await enqueue(s, "a", { script: commit("text", "one") });
  const repair = s.gate("repair");
  const resolve = `${repair.wait}; echo both >text; git commit -qam resolved`;
  const { agent } = sequenceAgent([commit("text", "two"), resolve]);
  const b = await enqueue(s, "b", { agent, check: { maxRepairs: 1 }, until: WAITING });
  const c = await enqueue(s, "c");
  for (const waiting of [a, b, c]) waiting.open();
  await Promise.all([a.done, c.done]);
  repair.open();
  await b.done;
  assert.deepEqual([c.checks(), b.checks(), s.read("text")], [["c text"], ["c text"], "both\n"]);
});

test("a run that is killed ahead is passed over, and one killed behind keeps only its own work", async (s) => {
  const a = await enqueueElsewhere(s, "a");
  const b = await enqueueElsewhere(s, "b");
  const c = await enqueue(s, "c");
  for (const killed of [b, a]) await killWithWatcher(killed);
  for (const waiting of [a, b]) waiting.open();
  await until("c to pass over both", () => c.checks().at(-1) === "c");
  c.open();
  await c.done;
  assert.deepEqual([filesOf(s, "main"), c.verdicts(), queueFiles()], [["c"], [true], []]);

  const branch = s.branches("sandcastle").find((it) => filesOf(s, it).includes("b"));
  const reused = await run(job(`ls >${s.file("seen")}`, onBranch(branch)));
  assert.deepEqual([lines(s.read(s.file("seen"))), reused.commits], [["README.md", "b"], []]);
  await cliSucceeds(s, ["clean", "--save"]);
  assert.deepEqual(
    s
      .branches("sandcastle")
      .map((it) => filesOf(s, it).join())
      .sort(),
    ["a", "b"],
  );
});

test("clean puts no other run's work on a branch for a run that was killed", async (s) => {
  const a = await enqueue(s, "a");
  const b = await enqueueElsewhere(s, "b");
  await killWithWatcher(b);
  b.open();
  await until("b's worktree to go", async () => {
    await cliSucceeds(s, ["clean", "--save"]);
    return s.worktrees().length === 1;
  });
  assert.deepEqual(
    s
      .branches("sandcastle")
      .map((it) => filesOf(s, it).join())
      .sort(),
    ["a", "b"],
  );
  a.open();
  await a.done;
});

test("when the user commits, every check is made again", async (s) => {
  const a = await enqueue(s, "a");
  const b = await enqueue(s, "b");
  s.commit("user");
  for (const waiting of [a, b]) waiting.open();
  await Promise.all([a.done, b.done]);
  assert.deepEqual(
    [a.checks(), b.checks()],
    [
      ["a", "a user"],
      ["a b", "a b user"],
    ],
  );
});

test("what only another run ignores, or replaces, is as it was after that run fails", async (s) => {
  s.commit(".gitignore", "local\n");
  const ignore = "echo out >>.gitignore; git add .gitignore";
  const bad = await enqueue(s, "bad", { script: `${ignore}; ${commit("bad")}` });
  const b = await enqueue(s, "b", { check: { also: "[ ! -e bad ] || touch out" } });
  const worse = await enqueue(s, "worse", {
    script: "touch local bad; git add -f local bad; git commit -qm worse",
  });
  const d = await enqueue(s, "d", {
    script: `${commit("d")}; echo mine >local`,
    check: { also: "grep -q mine local || exit" },
    until: WAITING,
  });
  for (const waiting of [bad, b, worse, d]) waiting.open();
  await Promise.all([bad, worse].map(({ done }) => fails(done, "VerificationError")));
  assert.equal((await b.done).preservedWorktreePath, undefined);
  await d.done;
  assert.deepEqual(
    [b.checks(), filesOf(s, "main")],
    [
      ["b bad", "b"],
      [".gitignore", "b", "d"],
    ],
  );
});

test("with merge.ff=only the history stays linear, and protected files are those of the runs ahead", async (s) => {
  s.git("config", "merge.ff", "only");
  const a = await enqueue(s, "a", { script: commit("test-a") });
  const b = await enqueue(s, "b", { script: commit("test-b"), check: { protect: "test-*" } });
  for (const waiting of [b, a]) waiting.open();
  const [, { commits }] = await Promise.all([a.done, b.done]);
  assert.deepEqual(
    [b.checks(), b.verdicts()],
    [
      ["test-a test-b", "test-a"],
      [true, true],
    ],
  );
  assert.deepEqual(lines(s.git("log", "--format=%s")), ["test-b", "test-a", "initial"]);
  assert.deepEqual([commits, s.leftovers()], [[{ sha: s.git("rev-parse", "main") }], NO_LEFTOVERS]);
});

test("a handle's worktree stays on its branch, for the next run", async (s) => {
  const handle = await s.open(createWorktree({ branchStrategy: { type: "merge-to-head" } }));
  const bad = await enqueue(s, "bad");
  const b = gatedCheck(s, "b");
  const first = handle.run(job(commit("b"), { verify: b.options.verify }));
  await b.reached(first);
  for (const waiting of [bad, b]) waiting.open();
  await Promise.all([first, fails(bad.done, "VerificationError")]);
  await handle.run(job(commit("c")));
  assert.deepEqual(
    [filesOf(s, "main"), filesOf(s, handle.branch)],
    [
      ["b", "c"],
      ["b", "c"],
    ],
  );
});

test("no more checks run at once than the lowest concurrency in the queue", async (s) => {
  const [waiting, two] = ["Waiting in the merge queue", { concurrency: 2 }];
  const a = await enqueue(s, "a", { check: two });
  const b = await enqueue(s, "b", { check: two });
  const c = await enqueue(s, "c", { until: waiting });
  await until("c to queue", () => queueFiles().length === 6);
  const alone = await enqueue(s, "d", { check: { concurrency: null }, until: waiting });
  await until("d to queue", () => queueFiles().length === 7);
  const e = await enqueue(s, "e", { until: waiting });
  const begun = () => [a, b, c, alone, e].filter((it) => it.isReached()).length;
  assert.equal(begun(), 2);
  for (const [done, next, count] of [
    [a, c, 3],
    [b, c, 3],
    [c, alone, 4],
    [alone, e, 5],
  ]) {
    done.open();
    await Promise.all([done.done, next.reached(next.done)]);
    assert.equal(begun(), count);
  }
  e.open();
  await e.done;
});

test(
  "a backlog checks maxParallel tasks at once only where each has its own network",
  withEngine,
  async (s) => {
    const titles = async (ids, sandbox, command) => {
      const events = [];
      const onEvent = (event) => events.push(event);
      const options = { sandbox, maxParallel: 2, verify: { command }, onEvent };
      const result = await work(s, memoryTracker(...ids), taskAgent(), options);
      assert.deepEqual(Object.values(outcomes(result)), ["landed", "landed"]);
      return JSON.stringify(events);
    };
    const bothBegin = `mktemp ${s.shared}/began-XXXXXX; until [ $(ls ${s.shared} | grep -c began-) = 2 ]; do sleep 0.03; done`;
    assertIncludes(await titles(["1", "2"], container(s), bothBegin), "on top of the runs ahead");
    const alone = `mkdir ${s.file("port")} && sleep 1 && rmdir ${s.file("port")}`;
    const shared = await titles(["3", "4"], container(s, { network: "host" }), alone);
    assertExcludes(shared, "on top of the runs ahead");
  },
);

test("concurrency must be a positive integer", async () => {
  for (const concurrency of [0, 1.5, "2"]) {
    await assert.rejects(run(job(":", verified("true", { concurrency }))), /verify\.concurrency/);
  }
});
