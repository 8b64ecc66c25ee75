// Creating the worktree of a named branch.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { fails } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, onBranch, sandboxJob } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const openOn = (s, branch) => openSandbox(s, noSandbox(), { branch });

test("a named branch starts at baseBranch, and later runs continue it", async (s) => {
  s.git("branch", "base");
  s.commit("later");
  await run(job(commit("a"), onBranch("work", "base")));
  const done = await run(job(commit("b"), onBranch("work", "main")));
  assert.deepEqual([done.branch, s.subjects(done.commits)], ["work", ["b"]]);
  assert.deepEqual(s.log("work"), ["initial", "a", "b"]);
  assert.deepEqual(s.leftovers(), { ...NO_LEFTOVERS, branches: ["base", "main", "work"] });
});

test("the branch that the user has checked out is refused", async () => {
  await fails(run(job("true", onBranch("main"))), "WorktreeError", "already checked out");
});

test("a worktree that the user deleted by hand is made again", async (s) => {
  await run(job("touch draft", onBranch("work")));
  rmSync(s.worktreeFolder("work"), { recursive: true });
  assert.equal((await run(job("ls", onBranch("work")))).stdout, "README.md");
});

test("branches whose folder names collide get distinct folders", async (s) => {
  const first = await openOn(s, "a/b");
  const second = await openOn(s, "a-b");
  assert.equal(first.worktreePath, s.worktreeFolder("a-b"));
  assert.notEqual(second.worktreePath, first.worktreePath);
  await first.run(sandboxJob(commit("slash")));
  await second.run(sandboxJob(commit("dash")));
  assert.deepEqual([s.log("a/b").at(-1), s.log("a-b").at(-1)], ["slash", "dash"]);
});
