// Branch names that clash with tags or other branches, and the names of temporary branches.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { openSandbox, openWorktree, runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("baseBranch means the branch, whatever tags there are", async (s) => {
  for (const tag of ["main", "origin/theirs", "theirs", "only-tag"]) s.git("tag", tag);
  for (const ref of ["theirs", "HEAD"])
    s.git("update-ref", `refs/remotes/origin/${ref}`, s.commit(ref.toLowerCase()));
  s.commit("newest");
  const starts = {
    main: "newest",
    "main~1": "head",
    theirs: "theirs",
    "origin/theirs": "theirs",
    "only-tag": "initial",
    "refs/tags/main": "initial",
    HEAD: "newest",
  };
  for (const [at, [base, subject]] of Object.entries(starts).entries()) {
    await run(job("true", onBranch(`work${at}`, base)));
    assert.equal(s.log(`work${at}`).at(-1), subject, base);
  }
});

test("a tag hides neither the target nor an existing branch", async (s) => {
  for (const tag of ["main", "work"]) s.git("tag", tag);
  s.git("branch", "work", s.commit("newer"));
  const named = await run(job(commit("a"), onBranch("work")));
  const merged = await runWhile(s, commit("b"), () => s.commit("host"));
  assert.deepEqual(s.log("refs/heads/work"), ["initial", "newer", "a"]);
  assert.deepEqual([s.subjects(named.commits), s.subjects(merged.commits)], [["a"], ["b"]]);
  assert.deepEqual([merged.branch, s.exists("b")], ["main", true]);
});

for (const [existing, options] of [
  ["sandcastle", mergeToHead],
  ["sandcastle/review", { ...mergeToHead, name: "review" }],
  ["fix", onBranch("fix/a")],
  ["fix/a", onBranch("fix")],
]) {
  test(`a branch '${existing}' that is in the way is named, with a command that works`, async (s) => {
    s.git("branch", existing);
    const error = await fails(run(job("true", options)), "WorktreeError", `'${existing}' exists`);
    execFileSync("sh", ["-c", lines(error.message).at(-1)]);
    await run(job(commit("a"), options));
  });
}

test("a branch named sandcastle does not stop work from being rescued", async (s) => {
  s.git("branch", "sandcastle", s.commit("second"));
  await run(job(`git switch -q --detach HEAD~; ${commit("stray")}`, onBranch("work")));
  assert.deepEqual(s.log(s.branches("sandcastle-rescued-*")[0]), ["initial", "stray"]);
});

test("a cwd that has no usable working tree is explained", async (s) => {
  const at = (name) => join(s.root, name);
  const refused = (cwd, phrase) => fails(run(job("true", { cwd })), "WorktreeError", phrase);
  mkdirSync(at("plain"));
  await refused(at("plain"), "Set cwd to your checkout");
  s.git("clone", "-q", "--bare", ".", at("bare"));
  await refused(at("bare"), "is a bare repository");
  await refused(join(s.repo, ".git"), "has no files to work on");
  s.git("-C", at("bare"), "worktree", "add", "-q", at("linked"), "main");
  renameSync(at("bare"), at("moved"));
  await refused(at("linked"), "git worktree repair");
  await refused(s.init(at("line\nbreak")), "has a line break");
  process.env.GIT_TEST_ASSUME_DIFFERENT_OWNER = "1";
  await refused(s.repo, "belongs to another user");
  process.env.GIT_TEST_ASSUME_DIFFERENT_OWNER = "0";
  s.git("config", "core.repositoryFormatVersion", "1");
  s.git("config", "extensions.future", "true");
  await refused(s.repo, "Upgrade git");
});

test("work lands in a worktree of a bare repository", async (s) => {
  const [bare, cwd] = ["bare", "linked"].map((name) => join(s.root, name));
  s.git("clone", "-q", "--bare", "-c", "user.name=U", "-c", "user.email=u@example.com", ".", bare);
  s.git("-C", bare, "worktree", "add", "-q", cwd, "main");
  await run(job(commit("a"), { ...mergeToHead, cwd }));
  assert.equal(s.read(cwd, "a"), "a\n");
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

test("a temporary branch is named in the time zone of the call's environment", async (s) => {
  const hours = () => (new Date().getUTCHours() + 14) % 24;
  const before = hours();
  // As in a worker, whose environment is not the process's.
  const real = process.env;
  process.env = { ...real, TZ: "Pacific/Kiritimati" };
  s.defer(() => Object.assign(process, { env: real }));
  const { stdout } = await run(job("git branch --show-current", mergeToHead));
  assert.ok([before, hours()].includes(Number(/-(\d\d)\d{4}-/.exec(stdout)[1])), stdout);
});
