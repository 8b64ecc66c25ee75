// Nothing that a mounted sandbox does to git loses anything of the user's.
import assert from "node:assert/strict";
import { join } from "node:path";
import { createWorktree } from "@ai-hero/sandcastle";
import { assertIncludes, fails, until } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch, verified } from "../support/jobs.mjs";
import {
  addBranch,
  addSubmodule,
  addUsersWork,
  assertSound,
  COMMON_DIR,
  captureWarnings,
  openShell,
  rescueBranches,
  rescued,
  runAround,
  runSteps,
  stopInRebase,
} from "../support/private-git.mjs";
import { bwrapSandbox, needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine } from "../support/sandboxes/docker.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const strategies = { head: {}, "merge-to-head": mergeToHead, branch: onBranch("work") };

for (const [name, strategy] of Object.entries(strategies)) {
  test(`${name}: deleting every ref and pruning loses nothing`, withBwrap, async (s) => {
    const [assertUnharmed, warnings] = [addUsersWork(s), captureWarnings(s)];
    const script = [
      "git branch -q -D unpushed && git tag -d v1",
      "git stash drop; git stash clear",
      "git reflog expire --expire=now --all && git gc -q --prune=now && git prune",
      commit("a"),
    ];
    const done = await runSteps(s, script, strategy);
    assertUnharmed();
    assert.deepEqual(s.log(done.branch), ["initial", "a"]);
    assertIncludes(warnings(), "'unpushed'", "'v1'", "did not come home");
  });
}

/** Shell that removes each git path that git names, and those where the host has its own. */
const removeGit = (s) =>
  `rm -rf $(git count-objects -v | sed -n 's/^alternate: //p') "$(git rev-parse --absolute-git-dir)" \
    ${COMMON_DIR} .git ${s.repo}/.git .sandcastle/worktrees 2>/dev/null; true`;

for (const [where, needs, sandbox] of [
  ["bwrap", needsBwrap, bwrapSandbox],
  ["docker", needsEngine, container],
]) {
  for (const name of ["head", "merge-to-head"]) {
    test(`${where}, ${name}: rm -rf of every git path loses nothing`, {
      needs: [needs],
    }, async (s) => {
      const assertUnharmed = addUsersWork(s);
      const theirs = join(s.root, "theirs");
      s.git("worktree", "add", "-q", theirs);
      await runSteps(s, ["echo unsaved >draft"], onBranch("kept"));
      s.git("add", s.write("staged", "staged\n"));

      const isHome = () => s.log("--branches").includes("a");
      const running = runAround(
        s,
        ["echo a >a && git add a && git commit -qm a a"],
        () => until("the commit to come home", isHome),
        [removeGit(s)],
        { ...strategies[name], sandbox: sandbox(s) },
      );
      await fails(running, "SyncError", "destroyed its git folder");
      assertUnharmed();
      assert.deepEqual([isHome(), s.status()], [true, ["A  staged"]]);
      assert.equal(s.git("-C", theirs, "status", "-sb"), "## theirs");
      assert.equal(s.git("-C", s.worktreeFolder("kept"), "status", "-sb"), "## kept\n?? draft");
    });
  }
}

test("the host's objects can't be overwritten", withBwrap, async (s) => {
  const assertUnharmed = addUsersWork(s);
  const files = "$(find $(git count-objects -v | sed -n 's/^alternate: //p') -type f)";
  const overwrite = `for file in ${files}; do echo tried; chmod u+w $file; echo x >$file; done; true`;
  assertIncludes((await runSteps(s, [overwrite])).stdout, "tried");
  assertUnharmed();
});

test("an agent with nothing to stash can't pop the user's stash", withBwrap, async (s) => {
  const assertUnharmed = addUsersWork(s);
  const script = ["git stash -q; git stash pop -q; cat README.md; git checkout -- ."];
  assert.equal((await runSteps(s, script, mergeToHead)).stdout, "readme");
  assertUnharmed();
});

test("moving the target doesn't get a commit past verify", withBwrap, async (s) => {
  const warnings = captureWarnings(s);
  const script = [commit("bad"), "git update-ref refs/heads/main HEAD"];
  const error = await fails(runSteps(s, script, verified("test ! -e bad")), "VerificationError");
  assert.deepEqual([s.log(), s.status()], [["initial"], []]);
  assert.deepEqual(s.log(error.branch), ["initial", "bad"]);
  assertIncludes(warnings(), "'main'", "did not come home");
});

test("rewinding the target drops none of its commits", withBwrap, async (s) => {
  s.commit("mine");
  await runSteps(s, ["git update-ref refs/heads/main main~", commit("a")], mergeToHead);
  assert.deepEqual([s.log(), s.status()], [["initial", "mine", "a"], []]);
});

test("resetting a named branch saves the commits that it had", withBwrap, async (s) => {
  addUsersWork(s);
  s.git("tag", "-d", "v1");
  await runSteps(s, ["git reset -q --hard main", commit("a")], onBranch("unpushed"));
  assert.deepEqual([s.log("unpushed"), rescued(s)], [["initial", "a"], ["unpushed"]]);
});

test("head: a submodule's branches and objects survive too", withBwrap, async (s) => {
  addSubmodule(s);
  const tip = s.git("-C", "lib", "commit-tree", "-p", "HEAD", "-m", "unpushed", "HEAD^{tree}");
  s.git("-C", "lib", "branch", "unpushed", tip);
  await runSteps(s, ["cd lib", "git branch -q -D unpushed", "git gc -q --prune=now"]);
  await fails(runSteps(s, ["cd lib", removeGit(s)]), "SyncError", "destroyed its git folder");
  assert.equal(s.git("-C", "lib", "rev-parse", "unpushed"), tip);
  assertSound(s, "lib");
});

test(
  "the user's commit on the run's branch is saved while the agent is on another",
  withBwrap,
  async (s) => {
    const [{ sh }, warnings] = [await openShell(s), captureWarnings(s)];
    await sh("git switch -q -c side");
    s.git("switch", "-q", "work");
    s.commit("mine");
    s.git("switch", "-q", "main");
    await sh("git branch -f work work~");
    assert.deepEqual([s.log("work"), rescued(s)], [["initial"], ["mine"]]);
    assertIncludes(warnings(), "'work'", "did not make");
  },
);

test("a commit that the agent skips in the user's rebase is saved", withBwrap, async (s) => {
  const [tip, warnings] = [stopInRebase(s), captureWarnings(s)];
  await runSteps(s, ["git rebase --skip"]);
  assert.deepEqual([s.git("status", "-sb"), s.log()], ["## topic", s.log("main")]);
  assert.equal(s.git("rev-parse", ...rescueBranches(s)), tip);
  assertIncludes(warnings(), "'topic'", "did not make");
});

const MERGE_AND_DELETE = "git merge -q topic && git branch -q -d topic";

test("a merged branch is not deleted if verify fails", withBwrap, async (s) => {
  const tip = addBranch(s, "topic");
  const running = runSteps(s, [MERGE_AND_DELETE], verified("false", { maxRepairs: 0 }));
  await fails(running, "VerificationError");
  assert.deepEqual([s.log(), s.git("rev-parse", "topic")], [["initial"], tip]);
});

test(
  "nor if landing leaves its commit out, as one dropped from the target",
  withBwrap,
  async (s) => {
    const [worktree, warnings] = [await s.open(createWorktree(mergeToHead)), captureWarnings(s)];
    const tip = s.commit("mine");
    s.git("branch", "topic");
    s.git("reset", "-q", "--hard", "HEAD~");
    await worktree.run(job(MERGE_AND_DELETE, { sandbox: bwrapSandbox(s) }));
    await worktree.close();
    assert.deepEqual([s.log(), s.git("rev-parse", "topic")], [["initial"], tip]);
    assertIncludes(warnings(), "deletion of 'topic' did not come home", "not landed");
  },
);

test("nor if only copies of its commits land", withBwrap, async (s) => {
  const [tip, warnings] = [addBranch(s, "topic"), captureWarnings(s)];
  s.git("config", "merge.ff", "only");
  await runAround(s, [MERGE_AND_DELETE, commit("a")], () => s.commit("later"), [], mergeToHead);
  assert.deepEqual(
    [s.log(), s.git("rev-parse", "topic")],
    [["initial", "later", "topic", "a"], tip],
  );
  assertIncludes(warnings(), "deletion of 'topic' did not come home", "not landed");
});
