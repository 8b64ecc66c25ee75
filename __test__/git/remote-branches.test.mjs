// Named branches that start from, or follow, a remote's.
import assert from "node:assert/strict";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("a branch is picked up from the remote, and a clean worktree follows it", async (s) => {
  const origin = join(s.root, "origin");
  const commitThere = (subject) =>
    s.git("-C", origin, "commit", "-q", "--allow-empty", "-m", subject);
  s.init(origin);
  s.git("-C", origin, "switch", "-qc", "work");
  commitThere("pushed");
  s.git("remote", "add", "origin", origin);
  s.git("fetch", "-q");
  await openWorktree(s);
  assert.deepEqual(s.log("work"), ["initial", "pushed"]);
  commitThere("pushed again");
  assert.equal((await run(job("git log -1 --format=%s", onBranch("work")))).stdout, "pushed again");
});

test("a branch that is behind its remote is fast-forwarded without a kept worktree", async (s) => {
  const origin = join(s.root, "origin");
  s.git("clone", "-q", "--bare", ".", origin);
  s.git("remote", "add", "origin", origin);
  s.git("branch", "work");
  s.git("push", "-q", origin, `${s.commit("theirs")}:refs/heads/work`);
  await run(job(commit("ours"), onBranch("work")));
  assert.deepEqual(s.log("work"), ["initial", "theirs", "ours"]);

  s.git("push", "-q", origin, `${s.commit("diverged")}:refs/heads/work`);
  await run(job("true", onBranch("work")));
  assert.deepEqual(s.log("work"), ["initial", "theirs", "ours"]);
});

/** Gives `work` a remote, and returns a function that commits there. */
function addRemote(s) {
  const remote = join(s.root, "remote");
  s.git("branch", "work");
  s.git(
    "clone",
    "-q",
    "-b",
    "work",
    "-c",
    "user.name=U",
    "-c",
    "user.email=u@example.com",
    ".",
    remote,
  );
  s.git("remote", "add", "origin", remote);
  return () => s.git("-C", remote, "commit", "-q", "--allow-empty", "-m", "theirs");
}

for (const [handle, open] of Object.entries({ worktree: openWorktree, sandbox: openSandbox })) {
  test(`a branch follows its remote while another ${handle} handle has it open`, async (s) => {
    const push = addRemote(s);
    await open(s);
    push();
    await openWorktree(s);
    assert.deepEqual(s.log("work"), ["initial", "theirs"]);
  });
}

test("a branch does not follow its remote while an agent is working on it", async (s) => {
  const [push, gate] = [addRemote(s), s.gate()];
  const running = run(job(gate.wait, onBranch("work")));
  await gate.reached(running);
  push();
  await s.open(createWorktree(onBranch("work")));
  gate.open();
  assert.deepEqual([(await running).commits, s.log("work")], [[], ["initial"]]);
});

test("a branch follows a remote whose path is relative", async (s) => {
  addRemote(s)();
  s.git("remote", "set-url", "origin", "../remote");
  await openWorktree(s);
  assert.deepEqual([s.log("work"), s.exists(".git/FETCH_HEAD")], [["initial", "theirs"], false]);
});

test("a remote's branch is picked up in a single-branch clone", async (s) => {
  s.git("switch", "-qc", "feature");
  s.commit("theirs");
  const cwd = join(s.root, "clone");
  s.git("clone", "-q", "--single-branch", "--branch=main", ".", cwd);
  s.git("-C", cwd, "fetch", "-q", "origin", "feature:refs/remotes/origin/feature");
  assert.equal((await run(job("cat theirs", { cwd, ...onBranch("feature") }))).stdout, "theirs");
});
