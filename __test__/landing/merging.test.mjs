// Merging a run's commits into the target without disturbing the user's checkout.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit, count } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

async function assertKeptOnBranch(s, running, subject) {
  const error = await fails(running, "SyncError");
  const kept = s.branches("sandcastle");
  assert.deepEqual(
    kept.map((branch) => s.log(branch).at(-1)),
    [subject],
  );
  assertIncludes(error.message, kept[0]);
  return error;
}

/** Gives `main` and a new branch `other` conflicting commits. */
function diverge(s) {
  s.git("switch", "-qc", "other");
  s.commit("clash", "other\n");
  s.git("switch", "-q", "main");
  s.commit("clash", "main\n");
}

test("the result's commits are the agent's own, without the user's or the merge commit", async (s) => {
  const done = await runWhile(s, `${commit("a")} && ${commit("b")}`, () => s.commit("host"));
  assert.deepEqual([done.branch, s.subjects(done.commits)], ["main", ["a", "b"]]);
  assert.deepEqual(s.log().sort(), ["a", "b", "host", "initial"]);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("an agent that commits nothing reports none of the host's commits", async (s) => {
  const done = await runWhile(s, "true", () => s.commit("host"));
  assert.deepEqual([done.commits, s.log()], [[], ["initial", "host"]]);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("the user's staged, unstaged and untracked files survive a fast-forward", async (s) => {
  s.write("README.md", "edited\n");
  s.write("staged", "staged\n");
  s.write("untracked", "untracked\n");
  s.git("add", "staged");
  await run(job(commit("a"), mergeToHead));

  assert.deepEqual(s.log(), ["initial", "a"]);
  assert.deepEqual(s.status(), [" M README.md", "A  staged", "?? untracked"]);
  assert.equal(s.read("README.md"), "edited\n");
});

test("a merge commit never takes in or unstages the user's staged file", async (s) => {
  await runWhile(s, commit("a"), () => {
    s.commit("host");
    s.write("staged", "staged\n");
    s.git("add", "staged");
  });
  assert.deepEqual(s.log().sort(), ["a", "host", "initial"]);
  assert.deepEqual([s.status(), s.read("staged")], [["A  staged"], "staged\n"]);
});

for (const [kind, name] of [
  ["edit", "README.md"],
  ["untracked file", "new"],
]) {
  test(`a merge that would overwrite the user's ${kind} is refused`, async (s) => {
    s.write(name, "mine\n");
    await assertKeptOnBranch(s, run(job(commit(name, "agent"), mergeToHead)), name);
    assert.deepEqual([s.read(name), s.log()], ["mine\n", ["initial"]]);
  });
}

test("a conflict keeps the agent's branch and leaves the host as it was", async (s) => {
  const running = runWhile(s, commit("same", "agent"), () => s.commit("same", "host\n"));
  const error = await assertKeptOnBranch(s, running, "same");
  assert.deepEqual(s.subjects(error.commits), ["same"]);
  assert.deepEqual(
    [s.read("same"), s.status(), s.exists(".git/MERGE_HEAD")],
    ["host\n", [], false],
  );
});

for (const [operation, marker] of [
  ["merge", ".git/MERGE_HEAD"],
  ["rebase", ".git/rebase-merge"],
]) {
  test(`the user's ${operation} in progress is left alone`, async (s) => {
    diverge(s);
    const tip = s.git("rev-parse", "main");
    const running = runWhile(s, commit("a"), () => {
      assert.throws(() => s.git(operation, "other"));
      s.write("clash", "resolved\n");
      s.git("add", "clash");
    });
    await assertKeptOnBranch(s, running, "a");
    assert.deepEqual(
      [s.exists(marker), s.read("clash"), s.status(), s.git("rev-parse", "main")],
      [true, "resolved\n", ["M  clash"], tip],
    );
  });
}

for (const moved of [false, true]) {
  const name = `work lands on the ${moved ? "advanced " : ""}branch that the user has left`;
  test(name, async (s) => {
    const done = await runWhile(s, commit("a"), () => {
      s.git("branch", "other");
      if (moved) s.commit("host");
      s.git("switch", "-q", "other");
    });
    assert.deepEqual([done.branch, s.subjects(done.commits)], ["main", ["a"]]);
    assert.deepEqual(s.log("main").sort(), moved ? ["a", "host", "initial"] : ["a", "initial"]);
    assert.deepEqual([s.git("branch", "--show-current"), s.log()], ["other", ["initial"]]);
    assert.deepEqual(s.leftovers(), { ...NO_LEFTOVERS, branches: ["main", "other"] });
  });
}

for (const [branch, strategy] of [
  ["main", mergeToHead],
  ["work", onBranch("work")],
]) {
  test(`commits on a detached HEAD are moved onto ${branch}`, async (s) => {
    const done = await run(job(`${commit("a")}; git switch -q --detach; ${commit("b")}`, strategy));
    assert.deepEqual(s.subjects(done.commits), ["a", "b"]);
    assert.deepEqual(s.log(branch), ["initial", "a", "b"]);
  });
}

test("detached commits that don't descend from the branch are rescued", async (s) => {
  s.commit("second");
  const { stderr } = await runScript(s, ({ run, job, commit, mergeToHead }) =>
    run(job(`git switch -q --detach HEAD~; ${commit("stray")}`, mergeToHead)),
  );
  const rescued = s.branches("sandcastle/rescued-*");
  assert.deepEqual(
    rescued.map((branch) => s.log(branch)),
    [["initial", "stray"]],
  );
  assertIncludes(stderr, rescued[0]);
  assert.deepEqual(s.log(), ["initial", "second"]);
});

for (const branchStrategy of [{ type: "head" }, { type: "merge-to-head" }]) {
  test(`${branchStrategy.type} works from a detached host`, async (s) => {
    s.git("switch", "-q", "--detach");
    const done = await run(job(commit("a"), { branchStrategy }));
    assert.deepEqual([s.subjects(done.commits), s.log()], [["a"], ["initial", "a"]]);
    assert.deepEqual(s.log("main"), ["initial"]);
  });
}

test("a branch named like a tag loses no commit", async (s) => {
  s.git("tag", "v1");
  const done = await run(job(commit("a"), onBranch("v1")));
  assert.deepEqual(s.subjects(done.commits), ["a"]);
  assert.deepEqual(
    [s.log("refs/heads/v1"), s.log("refs/tags/v1")],
    [["initial", "a"], ["initial"]],
  );
});

test("iterations go on after one leaves uncommitted files", async (s) => {
  const script = `${count(s.file("n"))}; ${commit("f$n")}; touch draft$n`;
  const done = await run(job(script, { ...mergeToHead, maxIterations: 3 }));
  assert.deepEqual(s.subjects(done.commits), ["f1", "f2", "f3"]);
  assert.deepEqual(s.log(), ["initial", "f1", "f2", "f3"]);
  assert.deepEqual(s.worktrees(), [done.preservedWorktreePath]);
  assert.ok(["draft1", "draft3"].every((name) => s.exists(done.preservedWorktreePath, name)));
});

test("commits merged in from the user's branch are not listed as the run's", async (s) => {
  s.git("branch", "work");
  s.commit("theirs");
  const done = await run(job(`git merge -q main; ${commit("ours")}`, onBranch("work")));
  assert.deepEqual(s.subjects(done.commits), ["ours"]);
});

test("a branch's mergeOptions don't change how work lands", async (s) => {
  s.git("config", "branch.main.mergeOptions", "--squash --autostash");
  await run(job(commit("a"), mergeToHead));
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
  s.write("README.md", "mine\n");
  await fails(run(job(commit("README.md"), mergeToHead)), "SyncError");
  assert.deepEqual([s.read("README.md"), s.status()], ["mine\n", [" M README.md"]]);
});

test("a stale lock on the target branch leaves the user's files as they were", async (s) => {
  s.write(".git/refs/heads/main.lock", "");
  const error = await fails(run(job(commit("a"), mergeToHead)), "SyncError", "main.lock");
  assert.deepEqual([s.status(), s.log(), s.log(error.branch)], [[], ["initial"], ["initial", "a"]]);
});

test("work begun on a detached HEAD doesn't land on a different detached HEAD", async (s) => {
  s.commit("newer");
  s.git("switch", "-q", "--detach");
  const script = `${commit("a")}; git -C ${s.repo} switch -q --detach HEAD^`;
  const error = await fails(
    run(job(script, mergeToHead)),
    "SyncError",
    "has left the detached HEAD",
  );
  assert.deepEqual([s.log(), s.log(error.branch).at(-1)], [["initial"], "a"]);
});
