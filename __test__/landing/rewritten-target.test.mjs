// Landing after the user has rewritten the target, or under `merge.ff=only`.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, verified } from "../support/jobs.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit, count } from "../support/shell-agent.mjs";
import { needsReftable, test } from "../support/test.mjs";

const drop = (s) => s.git("reset", "-q", "--hard", "HEAD~");
const merges = (s) => s.git("rev-list", "--merges", "main");
const isOnMain = (s, { sha }) => lines(s.git("rev-list", "main")).includes(sha);

const modes = {
  "unverified,": () => ({}),
  "verified,": () => verified("test ! -e secret"),
  "verified in an isolated sandbox,": () => ({
    ...verified("test ! -e secret"),
    sandbox: isolatedProvider().provider,
  }),
};

for (const [mode, options] of Object.entries(modes)) {
  test(`${mode} a dropped commit stays dropped`, async (s) => {
    s.commit("secret");
    const script = `${commit("a")}; ${commit("b")}; echo loose >draft`;
    const done = await runWhile(s, script, () => drop(s), options());

    assert.deepEqual([s.log(), s.exists("secret")], [["initial", "a", "b"], false]);
    assert.deepEqual(s.subjects(done.commits), ["a", "b"]);
    assert.ok(done.commits.every((made) => isOnMain(s, made)));
    const kept = done.preservedWorktreePath;
    assert.deepEqual([s.git("-C", kept, "status", "-s"), s.branches()], ["?? draft", ["main"]]);
  });

  test(`${mode} parallel runs land with linear history under merge.ff=only`, async (s) => {
    s.git("config", "merge.ff", "only");
    const gates = ["a", "b", "c"].map((name) => ({ name, ...s.gate(name) }));
    const hooks = {
      sandbox: { onSandboxReady: [{ command: "git commit -qm hook --allow-empty" }] },
    };
    const running = gates.map(({ name, wait }) =>
      run(job(`${commit(name)}; ${wait}`, { ...mergeToHead, ...options(), hooks })),
    );
    for (const gate of gates) await gate.reached(Promise.all(running));
    for (const gate of gates) gate.open();
    const done = await Promise.all(running);

    assert.deepEqual(
      done.map(({ commits }) => s.subjects(commits)),
      [["a"], ["b"], ["c"]],
    );
    assert.ok(done.every(({ commits }) => isOnMain(s, commits[0])));
    assert.deepEqual([merges(s), s.leftovers()], ["", NO_LEFTOVERS]);
  });
}

test("an amended commit is not brought back, with or without a reflog", async (s) => {
  for (const keepsReflog of [true, false]) {
    s.git("config", "core.logAllRefUpdates", String(keepsReflog));
    if (!keepsReflog) execFileSync("rm", ["-r", ".git/logs"]);
    s.commit("config", `password ${keepsReflog}\n`);
    await runWhile(s, commit(`a-${keepsReflog}`), () => {
      s.write("config", `nothing ${keepsReflog}\n`);
      s.git("commit", "-qa", "--amend", "-m", "amended");
    });
    assert.deepEqual(s.log().slice(-2), ["amended", `a-${keepsReflog}`]);
  }
  assert.deepEqual([s.log().includes("config"), s.leftovers()], [false, NO_LEFTOVERS]);
});

for (const [format, needs] of [
  ["files", []],
  ["reftable", [needsReftable]],
]) {
  const remake = (s) => {
    execFileSync("rm", ["-r", ".git"]);
    s.init(s.repo, ...(format === "reftable" ? ["--ref-format=reftable"] : []));
  };

  test(`${format}: a commit that the agent merged in can be dropped too`, { needs }, async (s) => {
    remake(s);
    const [first, second] = [s.gate("first"), s.gate("second")];
    const merge = "git merge -q --no-commit main; echo fix >in-merge; git add .; git commit -qm m";
    const script = `${commit("a")}; ${first.wait}; ${merge}; ${second.wait}`;
    const running = run(job(script, mergeToHead));
    await first.reached(running);
    s.commit("secret");
    first.open();
    await second.reached(running);
    drop(s);
    second.open();
    await running;
    assert.deepEqual(lines(s.git("ls-files")), ["README.md", "a", "in-merge"]);
    assert.deepEqual([s.log(), s.leftovers()], [["initial", "a", "m"], NO_LEFTOVERS]);
  });

  for (const [operation, begin] of Object.entries({
    "cherry-pick of several commits": "cherry-pick main..other; git commit -qam resolved",
    revert: "revert -n HEAD",
  })) {
    test(`${format}: nothing lands in the middle of a ${operation}`, { needs }, async (s) => {
      remake(s);
      s.git("switch", "-qc", "other");
      for (const name of ["clash", "later"]) s.commit(name);
      s.git("switch", "-q", "main");
      s.commit("clash", "main\n");
      const running = runWhile(s, commit("a"), () => spawnSync("sh", ["-c", `git ${begin}`]));
      await fails(running, "SyncError", "in progress");
      assert.equal(s.exists("a"), false);
    });
  }
}

test("a run with no commits leaves no branch when its start was dropped", async (s) => {
  s.commit("secret");
  await runWhile(s, "true", () => drop(s));
  assert.deepEqual([s.log(), s.leftovers()], [["initial"], NO_LEFTOVERS]);
});

test("a merge that the user made and undid does not drop the agent's commit", async (s) => {
  await runWhile(s, commit("a"), () => {
    s.git("merge", "-q", s.branches("sandcastle")[0]);
    drop(s);
  });
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
});

test("a branch that was moved off the target before the run still lands", async (s) => {
  s.commit("feature");
  s.git("branch", "feature");
  drop(s);
  await run(job("git merge -q feature", mergeToHead));
  assert.deepEqual(s.log(), ["initial", "feature"]);
});

test("a handle does not land its own dropped or replayed commit again", async (s) => {
  const worktree = await createWorktree(mergeToHead);
  await worktree.run(job(commit("a")));
  drop(s);
  for (const name of ["b", "c"]) {
    assert.deepEqual(s.subjects((await worktree.run(job(commit(name)))).commits), [name]);
  }
  await worktree.close();
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "b", "c"], NO_LEFTOVERS]);
});

test("the target's own merge options overrule merge.ff", async (s) => {
  s.git("config", "branch.main.mergeOptions", "--log --ff-only");
  await runWhile(s, commit("a"), () => s.commit("host"));
  assert.deepEqual([s.log(), merges(s)], [["initial", "host", "a"], ""]);

  s.git("config", "merge.ff", "only");
  s.git("config", "branch.main.mergeOptions", "--no-ff");
  await run(job(commit("b"), mergeToHead));
  assert.equal(merges(s), s.git("rev-parse", "main"));
});

test("a replay keeps the author, the date and the message", async (s) => {
  s.git("config", "merge.ff", "only");
  const made = `git commit -q --allow-empty --author='Zoë <z@example.com>' --date='2001-02-03T04:05:06+0530' -m one -m '# two'`;
  await runWhile(s, made, () => s.commit("host"));
  assert.equal(
    s.git("log", "-1", "--format=%an %ae %aI %B"),
    "Zoë z@example.com 2001-02-03T04:05:06+05:30 one\n\n# two",
  );
});

test("the next iteration starts from the replayed commits, in a kept worktree too", async (s) => {
  s.git("config", "merge.ff", "only");
  const script = `${count(s.file("n"))}; touch draft; [ $n = 1 ] || test -f host && ${commit("f$n")}`;
  const done = await runWhile(s, script, () => s.commit("host"), { maxIterations: 2 });
  assert.deepEqual(s.log(), ["initial", "host", "f1", "f2"]);
  assert.deepEqual(s.subjects(done.commits), ["f1", "f2"]);
});

for (const [why, before, meanwhile] of [
  [
    "merge.ff=only",
    (s) => s.git("config", "merge.ff", "only"),
    (s) => s.commit("same", "theirs\n"),
  ],
  ["a dropped commit", (s) => s.commit("same", "dropped\n"), drop],
]) {
  test(`a conflict is repaired and lands with linear history, with ${why}`, async (s) => {
    before(s);
    const gate = s.gate();
    const { agent } = sequenceAgent([
      `${commit("same", "mine")}; ${gate.wait}`,
      "echo both >same && git add same && git commit -qm resolved",
    ]);
    const running = run(job("", { agent, ...verified("grep both same", { maxRepairs: 1 }) }));
    await gate.reached(running);
    meanwhile(s);
    gate.open();
    const { commits } = await running;
    assert.deepEqual([s.read("same"), merges(s), s.leftovers()], ["both\n", "", NO_LEFTOVERS]);
    assert.deepEqual(commits, [{ sha: s.git("rev-parse", "main") }]);
  });
}
