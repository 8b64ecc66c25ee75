// Which of a sandbox's ref changes come home, and the host's changes going in.
import assert from "node:assert/strict";
import { join } from "node:path";
import { createWorktree } from "@ai-hero/sandcastle";
import { assertIncludes, lines, until } from "../support/assertions.mjs";
import { mergeToHead, onBranch, sandboxJob } from "../support/jobs.mjs";
import {
  addBranch,
  captureWarnings,
  newCommit,
  openShell,
  rescueBranches,
  rescued,
  runAround,
  runSteps,
} from "../support/private-git.mjs";
import { withBwrap } from "../support/sandboxes/bwrap.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const advance = (branch, subject) =>
  `git update-ref refs/heads/${branch} ${newCommit(subject, branch)}`;

test(
  "new branches and tags, and fast-forwards, are home when exec returns",
  withBwrap,
  async (s) => {
    addBranch(s, "topic");
    const [{ sh }, warnings] = [await openShell(s), captureWarnings(s)];
    await sh(
      `git branch feat/é ${newCommit("created")}`,
      `git tag light ${newCommit("tagged")} && git tag -m note annotated topic`,
      advance("topic", "further"),
    );
    assert.deepEqual(
      ["feat/é", "light", "annotated", "topic"].map((ref) => s.log(ref).at(-1)),
      ["created", "tagged", "topic", "further"],
    );
    assert.deepEqual(
      [s.git("cat-file", "-t", "annotated"), rescued(s), warnings()],
      ["tag", [], ""],
    );
  },
);

test("a worktree's branch follows the agent, through amends and rebases", withBwrap, async (s) => {
  const { sh } = await openShell(s);
  await sh(commit("a"));
  await sh("git commit -q --amend -m amended");
  s.commit("host");
  await sh("git rebase -q main", "git pack-refs --all");
  assert.deepEqual([s.log("work"), rescued(s)], [["initial", "host", "amended"], []]);
  assert.equal(s.git("-C", s.worktreeFolder("work"), "status", "-sb"), "## work");
});

test("a worktree's commits come home during the turn", withBwrap, async (s) => {
  const arrival = () => until("the commit", () => s.log("work").includes("a"));
  await runAround(s, [commit("a")], arrival, [commit("b")], onBranch("work"));
  assert.deepEqual(s.log("work"), ["initial", "a", "b"]);
});

for (const [what, { prepare, script = advance("topic", "new"), ref = "topic" }] of Object.entries({
  "rewriting a branch": { script: `git branch -f topic ${newCommit("new")}` },
  "moving a tag": {
    prepare: (s) => s.git("tag", "v1"),
    script: `git tag -f v1 ${newCommit("new")}`,
    ref: "v1",
  },
  "advancing the user's checked-out branch": { script: advance("main", "new"), ref: "main" },
  "advancing a branch that another worktree has": {
    prepare: (s) => s.git("worktree", "add", "-q", join(s.root, "theirs"), "topic"),
  },
  "advancing another handle's branch": {
    prepare: (s) => s.open(createWorktree(onBranch("topic"))),
  },
})) {
  test(`${what} is refused, and the new commit is rescued`, withBwrap, async (s) => {
    addBranch(s, "topic");
    await prepare?.(s);
    const [before, warnings] = [s.git("rev-parse", ref), captureWarnings(s)];
    await runSteps(s, [script], onBranch("work"));
    assert.deepEqual([s.git("rev-parse", ref), rescued(s), s.status()], [before, ["new"], []]);
    assertIncludes(warnings(), `'${ref}'`, "did not come home", rescueBranches(s)[0]);
  });
}

test("a branch that both sides moved keeps the user's commit", withBwrap, async (s) => {
  addBranch(s, "topic");
  const usersCommit = s.git("commit-tree", "-p", "topic", "-m", "user", "topic^{tree}");
  const move = () => s.git("branch", "-f", "topic", usersCommit);
  const [before, after] = [[`new=${newCommit("agent", "topic")}`], ["git branch -f topic $new"]];
  await runAround(s, before, move, after, mergeToHead);
  assert.deepEqual([s.log("topic").at(-1), rescued(s)], ["user", ["agent"]]);
});

test("a branch's deletion comes home only if the agent merged it here", withBwrap, async (s) => {
  for (const name of ["merged", "unmerged"]) addBranch(s, name);
  s.git("branch", "merged-before");
  const warnings = captureWarnings(s);
  const script = ["git merge -q merged", "git branch -q -D merged unmerged merged-before"];
  await runSteps(s, script, mergeToHead);
  assert.deepEqual(s.branches(), ["main", "merged-before", "unmerged"]);
  assert.deepEqual(s.log(), ["initial", "merged"]);
  assertIncludes(warnings(), "deletion of", "'unmerged'", "'merged-before'", "did not come home");
});

test("a merged branch that the user has since added to is not deleted", withBwrap, async (s) => {
  addBranch(s, "topic");
  const later = s.git("commit-tree", "-p", "topic", "-m", "later", "topic^{tree}");
  const add = () => s.git("branch", "-f", "topic", later);
  await runAround(s, ["git merge -q topic"], add, ["git branch -q -D topic"], mergeToHead);
  assert.equal(s.git("rev-parse", "topic"), later);
});

test(
  "the user's remote-tracking refs and replacements are not the sandbox's to set",
  withBwrap,
  async (s) => {
    const tip = s.commit("pushed");
    s.git("update-ref", "refs/remotes/origin/main", tip);
    const script = ["git update-ref refs/remotes/origin/main HEAD~", "git replace HEAD HEAD~"];
    await runSteps(s, script, onBranch("work"));
    assert.deepEqual([s.git("rev-parse", "origin/main"), s.git("replace", "-l")], [tip, ""]);
  },
);

test("leftover stashes and detached commits go on rescue branches", withBwrap, async (s) => {
  const warnings = captureWarnings(s);
  const script = [
    "for text in one two; do echo $text >README.md && git stash -q; done",
    `git switch -q --detach && ${commit("README.md", "detached")} && git switch -q -`,
  ];
  await runSteps(s, script, mergeToHead);
  const saved = rescueBranches(s).map((branch) => s.git("show", `${branch}:README.md`));
  assert.deepEqual([saved.sort(), s.git("stash", "list")], [["detached", "one", "two"], ""]);
  assertIncludes(warnings(), ...rescueBranches(s));
});

test("the host's refs go in before each exec and turn", withBwrap, async (s) => {
  addBranch(s, "gone");
  const { box, sh } = await openShell(s);
  const format = "--format=%(refname) %(objectname)";
  s.commit("later");
  s.git("branch", "-D", "gone");
  s.git("tag", "-m", "v1", "v1");
  s.git("update-ref", "refs/remotes/origin/main", "HEAD");
  assert.equal(await sh(`git for-each-ref '${format}'`), s.git("for-each-ref", format));
  addBranch(s, "new");
  assert.equal((await box.run(sandboxJob("git show new:new"))).stdout, "new");
});

test(
  "a commit that the host makes in the worktree goes in, with its index",
  withBwrap,
  async (s) => {
    const { box, sh } = await openShell(s);
    await sh(commit("a"));
    s.git("-C", box.worktreePath, "add", s.write(join(box.worktreePath, "host"), ""));
    s.git("-C", box.worktreePath, "commit", "-qm", "host");
    assert.equal(await sh("git status --porcelain", commit("b")), "");
    assert.deepEqual([s.log("work"), rescued(s)], [["initial", "a", "host", "b"], []]);
  },
);

test("a host hook's commit is there for the agent", withBwrap, async (s) => {
  const hooks = { host: { onSandboxReady: [{ command: commit("hook") }] } };
  const script = ["git status --porcelain", "git log -1 --format=%s", commit("a")];
  const done = await runSteps(s, script, { ...mergeToHead, hooks });
  assert.deepEqual([done.stdout, s.log()], ["hook", ["initial", "hook", "a"]]);
});

for (const [name, strategy] of Object.entries({ head: {}, "merge-to-head": mergeToHead })) {
  test(
    `${name}: a merger sees other runs' branches, and its merges come home`,
    withBwrap,
    async (s) => {
      const tasks = ["a", "b"];
      await Promise.all(tasks.map((it) => runSteps(s, [commit(it)], onBranch(`task/${it}`))));
      const warnings = captureWarnings(s);
      const merge = (it) =>
        `git merge -q --no-ff --no-edit task/${it} && git branch -q -d task/${it}`;
      await runSteps(s, tasks.map(merge), strategy);
      assert.deepEqual(lines(s.git("ls-files")), ["README.md", "a", "b"]);
      assert.deepEqual([s.leftovers(), warnings()], [NO_LEFTOVERS, ""]);
    },
  );
}

for (const [what, script] of Object.entries({
  "git filter-branch":
    "FILTER_BRANCH_SQUELCH_WARNING=1 git filter-branch --msg-filter 'echo a' HEAD~..",
  "a tool's ref to a tree":
    "git commit -q --amend -m a && git update-ref refs/tool/snapshot HEAD^{tree}",
})) {
  test(`the work lands after ${what}`, withBwrap, async (s) => {
    await runSteps(s, [commit("draft"), script], mergeToHead);
    assert.deepEqual([s.log(), s.status(), s.worktrees()], [["initial", "a"], [], []]);
    assert.equal(s.git("for-each-ref", "refs/original", "refs/tool"), "");
  });
}

test("a tag fetched without its history is refused, and the work lands", withBwrap, async (s) => {
  const [other, warnings] = [s.init(s.file("other")), captureWarnings(s)];
  s.git("-C", other, "commit", "-q", "--allow-empty", "-m", "v1");
  s.git("-C", other, "commit", "-q", "--allow-empty", "-m", "v2");
  s.git("-C", other, "tag", "v2");
  await runSteps(s, [`git fetch -q --depth=1 file://${other} tag v2`, commit("a")], mergeToHead);
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
  assert.deepEqual([s.git("tag"), s.exists(".git/shallow")], ["", false]);
  assertIncludes(warnings(), "the tag 'v2'", "without its history");
});
