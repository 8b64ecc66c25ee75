// `sandcastle clean --save`: removing kept worktrees without losing their work.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, lines } from "../support/assertions.mjs";
import { cliFails, cliSucceeds } from "../support/cli/confined.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("the advice for a kept worktree works as printed, and loses nothing", async (s) => {
  s.commit("folder/file");
  s.write("secret.env", "copied");
  const other = (await run(job("touch junk", onBranch("other")))).preservedWorktreePath;
  const mess = `echo staged >README.md; git add README.md; echo edited >README.md
    echo new >'a new
file'; rm -r folder; ln -s elsewhere folder; touch "$(git rev-parse --git-dir)/index.lock"`;
  const main = ({ run, job, onBranch }, script) =>
    run(job(script, { ...onBranch("it's$work"), copyToWorktree: ["secret.env"] }));
  const { stderr } = await runScript(s, main, `${commit("a")}; ${mess}`);

  const advice = stderr.match(/To clean up: (.*)/)[1];
  const output = execSync(`${advice} 2>&1`, { cwd: s.home, encoding: "utf8" });
  assert.deepEqual([s.worktrees(), s.log("it's$work").at(-1)], [[other], "a"]);
  const apply = output.match(/To apply them: (.*)/)[1];
  assert.equal(s.git("show", `${apply.split(" ").at(-1)}^2:README.md`), "staged");
  execSync(apply);
  assert.deepEqual([s.read("README.md"), s.read("a new\nfile")], ["edited\n", "new\n"]);
  assert.deepEqual(lines(s.git("diff", "--cached", "--name-status")), [
    "M\tREADME.md",
    'A\t"a new\\nfile"',
    "A\tfolder",
    "D\tfolder/file",
  ]);
});

test("--save keeps a nested repository, and saves nothing from a worktree that it can't remove", async (s) => {
  s.commit(".gitignore", "*.db\n");
  const nested = await run(job("git init -q inner; touch inner/file", mergeToHead));
  await run(job("touch junk results.db", mergeToHead));
  const before = s.leftovers();
  assertIncludes(await cliSucceeds(s, ["clean"]), "uncommitted changes; --save");
  assertIncludes(await cliSucceeds(s, ["clean", "--save"]), "in inner/, a repo", "results.db");
  assertIncludes(await cliSucceeds(s, ["clean", "--save", "--ignored", "-n"]), "Would remove");
  assert.deepEqual(s.leftovers(), before);
  await cliSucceeds(s, ["clean", "--save", "--ignored"]);
  assert.deepEqual(s.worktrees(), [nested.preservedWorktreePath]);
});

test("--save puts commits that only the worktree has on branches", async (s) => {
  const path = `${s.repo}/.sandcastle/worktrees/old`;
  s.git("worktree", "add", "-q", "--detach", path);
  s.git("-C", path, "commit", "-q", "--allow-empty", "-m", "left");
  s.git("-C", path, "switch", "-q", "--detach", "main");
  s.git("-C", path, "commit", "-q", "--allow-empty", "-m", "detached");
  await cliSucceeds(s, ["clean", "--save"]);
  const saved = s.branches("sandcastle/rescued-*").map((branch) => s.log(branch).at(-1));
  assert.deepEqual([saved.sort(), s.worktrees()], [["detached", "left"], []]);
});

test("clean finishes an interrupted removal, and deletes no folder that isn't Sandcastle's", async (s) => {
  s.write(".sandcastle/worktrees/.trash-1/file", "");
  assertIncludes(await cliFails(s, ["clean", "--save", s.repo]), "is not a worktree in");
  assertIncludes(await cliSucceeds(s, ["clean"]), "Removed folder .sandcastle/worktrees/.trash-1");
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});
