// Less obvious ways in which work could be lost, or land in the wrong place.
import assert from "node:assert/strict";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { commit, count } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("a checkout that a signal interrupted is finished, not mistaken for deletions", async (s) => {
  const gate = s.gate();
  s.commit(".gitattributes", "slow filter=slow\n");
  for (const name of ["a", "slow", "z"]) s.commit(name);
  s.git("config", "--global", "filter.slow.smudge", `${gate.wait}; cat`);
  const node = startScript(s, ({ run, job, onBranch }) => run(job("true", onBranch("work"))));
  await gate.reached(node.succeeded);
  node.child.kill("SIGINT");
  await node.ended;
  gate.open();
  const done = await run(job("git status --short; ls", onBranch("work")));
  assert.equal(done.stdout, "README.md\na\nslow\nz");
});

test("a worktree that contains another worktree is kept", async (s) => {
  const outer = await s.open(createWorktree(onBranch("outer")));
  const inner = await run(job("echo x >draft", { cwd: outer.worktreePath, ...onBranch("inner") }));
  assert.equal((await outer.close()).preservedWorktreePath, outer.worktreePath);
  assert.equal(s.read(inner.preservedWorktreePath, "draft"), "x\n");
});

test("a later iteration doesn't copy over the agent's edit", async (s) => {
  s.write("notes", "mine\n");
  const script = `${count(s.file("n"))}; echo "round $n" >>notes`;
  const done = await run(
    job(script, { ...onBranch("work"), copyToWorktree: ["notes"], maxIterations: 2 }),
  );
  assert.equal(s.read(done.preservedWorktreePath, "notes"), "mine\nround 1\nround 2\n");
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

test("a worktree's next good run lands what a failed one left", async (s) => {
  const worktree = await s.open(createWorktree(mergeToHead));
  await fails(worktree.run(job(`${commit("a")}; exit 1`)), "AgentError");
  await worktree.run(job("true"));
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("a remote's branch is picked up in a single-branch clone", async (s) => {
  s.git("switch", "-qc", "feature");
  s.commit("theirs");
  const cwd = join(s.root, "clone");
  s.git("clone", "-q", "--single-branch", "--branch=main", ".", cwd);
  s.git("-C", cwd, "fetch", "-q", "origin", "feature:refs/remotes/origin/feature");
  assert.equal((await run(job("cat theirs", { cwd, ...onBranch("feature") }))).stdout, "theirs");
});

test("the repository's own signer signs the merge if it is installed outside it", async (s) => {
  const signer = `cat >/dev/null; echo '\n[GNUPG:] SIG_CREATED ' >&2; echo signed-by-tool`;
  s.git("config", "gpg.program", s.program("signer", signer));
  s.git("config", "commit.gpgSign", "true");
  await run(job(`${commit("a")}; cd ${s.repo} && ${commit("b")}`, mergeToHead));
  assert.match(s.git("cat-file", "commit", "HEAD"), /signed-by-tool.*Merge branch/s);
});
