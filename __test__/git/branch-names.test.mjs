// Branch names that clash with tags or other branches, and the names of temporary branches.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { run } from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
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

test("where file names ignore case, another spelling of a branch is refused", async (s) => {
  s.git("config", "core.ignorecase", "true");
  await assert.rejects(run(job(commit("a"), onBranch("Main"))), /'Main' from the existing 'main'/);
  assert.deepEqual(s.log("main"), ["initial"]);
  for (const name of ["a", "b"]) await run(job(commit(name), onBranch("Work")));
  assert.deepEqual(s.log("Work"), ["initial", "a", "b"]);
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
