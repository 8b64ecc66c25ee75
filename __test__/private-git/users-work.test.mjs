// Nothing that a mounted sandbox does to git loses anything of the user's.
import assert from "node:assert/strict";
import { join } from "node:path";
import { assertIncludes, fails, until } from "../support/assertions.mjs";
import { mergeToHead, onBranch, verified } from "../support/jobs.mjs";
import {
  addSubmodule,
  addUsersWork,
  assertSound,
  COMMON_DIR,
  captureWarnings,
  rescued,
  runAround,
  runSteps,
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
