// When a worktree or branch is kept because it may hold work.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { assertIncludes, fails } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("a dirty worktree is kept out of the user's status, announced and reused", async (s) => {
  const { value, stderr } = await runScript(s, ({ run, job, onBranch }) =>
    run(job("echo unsaved >draft", onBranch("a/b"))),
  );
  assert.equal(value.preservedWorktreePath, s.worktreeFolder("a-b"));
  assertIncludes(stderr, "uncommitted changes", s.worktreeFolder("a-b"));
  assert.deepEqual(s.status(), []);
  assert.equal((await run(job("cat draft && rm draft", onBranch("a/b")))).stdout, "unsaved");
  assert.deepEqual(s.worktrees(), []);
});

test("new files count as changes whatever status.showUntrackedFiles says", async (s) => {
  s.git("config", "status.showUntrackedFiles", "no");
  const done = await run(job("touch draft", onBranch("work")));
  assert.equal(done.preservedWorktreePath, s.worktreeFolder("work"));
  assert.ok(s.exists(s.worktreeFolder("work"), "draft"));
});

test("ignored files don't count as changes", async (s) => {
  s.commit(".gitignore", "*.tmp\n");
  const done = await run(job("touch a.tmp", mergeToHead));
  assert.deepEqual([done.preservedWorktreePath, s.leftovers()], [undefined, NO_LEFTOVERS]);
});

test("a worktree whose status can't be read is kept", async (s) => {
  const script = 'touch draft; echo garbage >"$(git rev-parse --git-path index)"';
  const done = await run(job(script, onBranch("work")));
  assert.equal(done.preservedWorktreePath, s.worktreeFolder("work"));
  assert.ok(s.exists(s.worktreeFolder("work"), "draft"));
});

test("detached commits that the agent switched away from are saved", async (s) => {
  await run(job(`git switch -q --detach; ${commit("a")}; git switch -q work`, onBranch("work")));
  assert.deepEqual(
    s.branches("sandcastle").map((branch) => s.log(branch)),
    [["initial", "a"]],
  );
});

test("an edit that is hidden from git status keeps the worktree", async (s) => {
  const script = "git update-index --assume-unchanged README.md";
  assert.equal((await run(job(script, onBranch("work")))).preservedWorktreePath, undefined);
  const done = await run(job(`${script}; echo edited >README.md`, onBranch("work")));
  assert.equal(s.read(done.preservedWorktreePath, "README.md"), "edited\n");
});

test("a worktree that contains another worktree is kept", async (s) => {
  const outer = await s.open(createWorktree(onBranch("outer")));
  const inner = await run(job("echo x >draft", { cwd: outer.worktreePath, ...onBranch("inner") }));
  assert.equal((await outer.close()).preservedWorktreePath, outer.worktreePath);
  assert.equal(s.read(inner.preservedWorktreePath, "draft"), "x\n");
});

test("commits on a branch that the agent created are kept", async (s) => {
  await run(job(`${commit("a")}; git switch -qc aside; ${commit("b")}`, mergeToHead));
  assert.deepEqual(s.log("aside"), ["initial", "a", "b"]);
});

test("a dirty worktree outlives a failed merge", async (s) => {
  s.write("a", "mine\n");
  await fails(run(job(`${commit("a")}; echo unsaved >draft`, mergeToHead)), "SyncError");
  assert.deepEqual(
    s.worktrees().map((path) => s.read(path, "draft")),
    ["unsaved\n"],
  );
});

const forgetWorktrees = (s) => rmSync(join(s.repo, ".git/worktrees"), { recursive: true });

test("a dirty worktree that git no longer lists is skipped, not deleted", async (s) => {
  const { preservedWorktreePath } = await run(job("echo unsaved >draft", onBranch("work")));
  forgetWorktrees(s);
  await run(job(commit("a"), onBranch("work")));
  await run(job(commit("b"), mergeToHead));

  assert.equal(s.read(preservedWorktreePath, "draft"), "unsaved\n");
  assert.deepEqual([s.log("work").at(-1), s.log().at(-1)], ["a", "b"]);
});

test("a live worktree that git no longer lists is not deleted by other runs or its own close", async (s) => {
  const open = await openSandbox(s);
  forgetWorktrees(s);
  await run(job(commit("a"), mergeToHead));
  await open.exec("echo unsaved >draft");

  assert.deepEqual(await open.close(), { preservedWorktreePath: open.worktreePath });
  assert.deepEqual([s.read(open.worktreePath, "draft"), s.log().at(-1)], ["unsaved\n", "a"]);
});
