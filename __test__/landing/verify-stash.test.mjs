// Uncommitted work is stashed for a check, and restored afterwards.
import assert from "node:assert/strict";
import { readlinkSync } from "node:fs";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, verified } from "../support/jobs.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Commits and then runs `mess`, while the user commits `theirs` to the target. */
const runWhileTargetMoves = (s, mess, theirs, check = "true") =>
  runWhile(s, `${commit("mine")}; ${mess}`, () => s.commit(...theirs), verified(check));

test("what was staged is staged again, even if ignored or since changed", async (s) => {
  s.commit(".gitignore", "*.log\n");
  const mess = `echo f >forced.log; echo only >deleted; echo one >README.md
    git add -f forced.log deleted README.md; rm deleted; echo two >README.md`;
  const result = await runWhileTargetMoves(s, mess, ["theirs"], "test ! -e forced.log");

  const git = (...args) => s.git("-C", result.preservedWorktreePath, ...args);
  assert.deepEqual(lines(git("status", "-s")), ["MM README.md", "AD deleted", "A  forced.log"]);
  assert.deepEqual([git("show", ":README.md", ":deleted"), s.branches()], ["one\nonly", ["main"]]);
});

test("a file that the target now ignores stays on a branch, which applies as told", async (s) => {
  const { logFilePath } = await runWhileTargetMoves(s, "echo work >notes", [
    ".gitignore",
    "notes\n",
  ]);
  const [saved] = s.branches("sandcastle");
  assertIncludes(s.read(logFilePath), `git cherry-pick --no-commit -m 1 ${saved}`);
  s.git("cherry-pick", "--no-commit", "-m", "1", saved);
  assert.equal(s.read("notes"), "work\n");
});

test("a file that the target no longer ignores is not mistaken for the check's output", async (s) => {
  s.commit(".gitignore", "data/\n");
  const result = await runWhileTargetMoves(s, "mkdir data; echo work >data/x", [
    ".gitignore",
    "\n",
  ]);
  assert.equal(s.read(result.preservedWorktreePath, "data/x"), "work\n");
});

test("an uncommitted .gitignore neither stops the check nor loses the files that it ignores", async (s) => {
  const mess = "echo deps >.gitignore; mkdir deps; echo lib >deps/x";
  const result = await run(job(`${commit("mine")}; ${mess}`, verified("test -f deps/x")));
  const files = [".gitignore", "deps/x"].map((name) => s.read(result.preservedWorktreePath, name));
  assert.deepEqual([files, s.branches()], [["deps\n", "lib\n"], ["main"]]);
});

test("what a filter leaves out of a commit is still in the file afterwards", async (s) => {
  s.git("config", "--global", "filter.strip.clean", "sed /output/d");
  s.commit(".gitattributes", "*.nb filter=strip\n");
  s.commit("old.nb", "cell\n");
  const mess = "printf 'code\\noutput\\n' | tee new.nb >old.nb";
  const result = await runWhileTargetMoves(
    s,
    mess,
    ["theirs"],
    "test ! -e new.nb && grep cell old.nb",
  );
  for (const name of ["old.nb", "new.nb"]) {
    assert.equal(s.read(result.preservedWorktreePath, name), "code\noutput\n");
  }
  assert.deepEqual(s.branches(), ["main"]);
});

test("unusual file names and types are restored, from a subfolder of a sparse checkout", async (s) => {
  s.commit("app/a");
  s.commit("far/b");
  s.git("sparse-checkout", "set", "--sparse-index", "app");
  const mess = `for name in -x ':(top)*' 'a\nb'; do echo odd >"../$name"; done
    ln -s nowhere link; chmod +x a; mkdir -p ../out; echo beyond >../out/c`;
  const check = "test ! -x a -a ! -L link -a ! -e ../-x -a ! -e ../out";
  const options = { ...verified(check), cwd: join(s.repo, "app") };
  const { preservedWorktreePath: kept } = await run(job(`${commit("mine")}; ${mess}`, options));

  const files = ["-x", ":(top)*", "a\nb", "out/c"].map((name) => s.read(kept, name));
  assert.deepEqual(files, ["odd\n", "odd\n", "odd\n", "beyond\n"]);
  assert.equal(readlinkSync(join(kept, "app/link")), "nowhere");
  assertIncludes(s.git("-C", kept, "diff", "--summary"), "100755 app/a");
  assert.deepEqual([s.exists(kept, "far"), s.branches()], [false, ["main"]]);
});

test("a worktree that is ahead of the commit is not checked instead of the commit", async (s) => {
  const [gate, before] = [s.gate(), s.log()];
  const check = `test -f extra || { git switch -qc other; ${commit("extra")}; ${gate.wait}; }`;
  const worktree = await s.open(createWorktree(mergeToHead));
  s.commit("theirs");
  const running = worktree.run(job(commit("mine"), { verify: { command: check } }));
  await gate.reached(running);
  s.git("reset", "-q", "--hard", "HEAD~");
  gate.open();
  await fails(running, "VerificationError", "has left the commit");
  assert.deepEqual(s.log(), before);
});
