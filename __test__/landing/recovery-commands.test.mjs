// The commands that a failed landing offers work as printed, and lose nothing.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const commandsOf = (error) => lines(error.message).filter((line) => line.startsWith("  git "));

/** Runs each command that the error of `running` offers, once `first` has removed the cause. */
async function runOfferedCommands(running, first = () => {}) {
  const commands = commandsOf(await fails(running, "SyncError"));
  first();
  for (const command of commands) execFileSync("sh", ["-c", command], { stdio: "pipe" });
}

const lock = (s) => s.write(".git/index.lock", "");
const unlock = () => rmSync(".git/index.lock");

for (const [kind, name, stashed] of [
  ["an edit", "README.md", "stash:"],
  ["an untracked file", "it's [new]*", "stash^3:"],
  ["an ignored file", "local.env", "stash^3:"],
]) {
  test(`${kind} that blocks the merge is stashed, and nothing else is`, async (s) => {
    s.write(".git/info/exclude", "*.env\n");
    const script = `echo agent >"${name}"; git add -f .; git commit -qm work`;
    const edit = () => [name, "other.env", "unrelated"].map((file) => s.write(file, "mine\n"));
    await runOfferedCommands(runWhile(s, script, edit));
    assert.deepEqual([s.read(name), s.git("show", stashed + name)], ["agent\n", "mine"]);
    assert.deepEqual([s.read("other.env"), s.status()], ["mine\n", ["?? unrelated"]]);
  });
}

test("a staged file does not stop the merge", async (s) => {
  const running = runWhile(s, commit("a"), () => {
    s.commit("host");
    s.git("add", s.write("staged", "mine\n"));
    lock(s);
  });
  await runOfferedCommands(running, unlock);
  assert.deepEqual([s.exists("a"), s.git("show", "stash:staged")], [true, "mine"]);
});

test("a branch is not offered for deletion while its worktree is kept", async (s) => {
  await runOfferedCommands(
    runWhile(s, `${commit("a")}; touch draft`, () => lock(s)),
    unlock,
  );
  assert.deepEqual([s.log(), s.exists(s.worktrees()[0], "draft")], [["initial", "a"], true]);
});

test("the history stays linear under merge.ff=only", async (s) => {
  s.git("config", "merge.ff", "only");
  const meanwhile = () => [s.commit("host"), lock(s)];
  await runOfferedCommands(runWhile(s, `${commit("a")}; ${commit("b")}`, meanwhile), unlock);
  assert.equal(s.git("log", "--format=%s"), "b\na\nhost\ninitial");
});

test("a dropped commit stays dropped", async (s) => {
  s.commit("secret");
  const meanwhile = () => [s.git("reset", "-q", "--hard", "HEAD~"), lock(s)];
  await runOfferedCommands(runWhile(s, commit("a"), meanwhile), unlock);
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("a target that is checked out elsewhere is merged there", async (s) => {
  const other = join(s.root, "other place");
  const running = runWhile(s, commit("a"), () => {
    s.git("switch", "-qc", "feature");
    s.git("worktree", "add", "-q", other, "main");
  });
  await runOfferedCommands(running);
  assert.deepEqual([s.read(other, "a"), s.log()], ["a\n", ["initial"]]);
});

test("a target that was renamed is not switched to", async (s) => {
  await runOfferedCommands(runWhile(s, commit("a"), () => s.git("branch", "-m", "trunk")));
  assert.deepEqual([s.log(), s.branches()], [["initial", "a"], ["trunk"]]);
});

test("the offered commands change nothing when pasted in the middle of a merge", async (s) => {
  s.git("switch", "-qc", "other");
  s.commit("clash", "other\n");
  s.git("switch", "-q", "main");
  s.commit("clash", "main\n");
  const running = runWhile(s, commit("a"), () => {
    assert.throws(() => s.git("merge", "other"));
    s.git("add", s.write("clash", "resolved\n"));
  });
  spawnSync("sh", ["-c", commandsOf(await fails(running, "SyncError")).join("\n")]);
  assert.deepEqual([s.read("clash"), s.exists(".git/MERGE_HEAD")], ["resolved\n", true]);
  assert.equal(s.branches("sandcastle").length, 1);
});

for (const flag of ["--skip-worktree", "--assume-unchanged"]) {
  test(`an edit under ${flag} that is in the way goes to the stash`, async (s) => {
    const edit = () => [s.git("update-index", flag, "README.md"), s.write("README.md", "mine\n")];
    await runOfferedCommands(runWhile(s, commit("README.md", "agent"), edit));
    assert.deepEqual([s.read("README.md"), s.git("show", "stash:README.md")], ["agent\n", "mine"]);
  });
}

test("the offered commands work after a stash conflict is resolved, and keep the resolution", async (s) => {
  const running = runWhile(s, commit("a"), () => {
    s.write("README.md", "stashed\n");
    s.git("stash");
    s.commit("README.md", "committed\n");
    assert.throws(() => s.git("stash", "pop"));
  });
  await runOfferedCommands(running, () => [s.write("README.md", "both\n"), s.git("reset", "-q")]);
  assert.deepEqual([s.read("README.md"), s.exists("a")], ["both\n", true]);
});

test("the offered commands work in a checkout with a separate git folder", async (s) => {
  s.git("init", "-q", "--separate-git-dir", join(s.root, "git folder"));
  await runOfferedCommands(runWhile(s, commit("a"), () => s.write("a", "mine\n")));
  assert.deepEqual([s.read("a"), s.git("show", "stash^3:a")], ["a\n", "mine"]);
});

test("what the agent changed in a merge commit lands too, with linear history", async (s) => {
  s.git("config", "merge.ff", "only");
  const side = `git switch -q --detach; ${commit("side")}; git switch -q -`;
  const script = `${side}; ${commit("a")}; git merge --no-ff --no-commit HEAD@{2}; ${commit("in-merge")}`;
  await runOfferedCommands(runWhile(s, script, () => [s.commit("host"), s.write("a", "mine\n")]));
  assert.deepEqual(lines(s.git("ls-files")), ["README.md", "a", "host", "in-merge", "side"]);
  assert.equal(s.git("rev-list", "--merges", "main"), "");
});

test("a handle lands again after its conflict was resolved as offered", async (s) => {
  s.git("config", "merge.ff", "only");
  const [worktree, gate] = [await createWorktree(mergeToHead), s.gate()];
  const running = worktree.run(job(`${commit("same", "mine")}; ${gate.wait}`));
  await gate.reached(running);
  s.commit("same", "theirs\n");
  gate.open();
  await assert.rejects(runOfferedCommands(running), /could not apply/);
  s.git("add", s.write("same", "both\n"));
  s.git("-c", "core.editor=true", "cherry-pick", "--continue");

  await worktree.run(job(commit("later")));
  await worktree.close();
  assert.deepEqual(
    [s.read("same"), s.log().at(-1), s.leftovers()],
    ["both\n", "later", NO_LEFTOVERS],
  );
});

test("the notice of a kept branch merges into the target, not the branch switched to", async (s) => {
  const script = `${commit("a")}; git -C ${s.repo} switch -qc other; exit 1`;
  const main = ({ run, job, mergeToHead }, script) => run(job(script, mergeToHead)).catch(() => {});
  const { stderr } = await runScript(s, main, script);
  execFileSync("sh", ["-c", stderr.match(/To merge: (.*)/)[1]], { stdio: "pipe" });
  assert.deepEqual([s.log("main"), s.log("other")], [["initial", "a"], ["initial"]]);
});

test("a stale index.lock is left alone, and the error's commands finish the job", async (s) => {
  const lock = s.write(".git/index.lock", "theirs");
  const error = await fails(run(job(commit("a"), mergeToHead)), "SyncError", "index.lock");
  assert.deepEqual([s.read(lock), s.log(), s.exists("a")], ["theirs", ["initial"], false]);

  rmSync(lock);
  const commands = lines(error.message).filter((line) => line.startsWith("  git "));
  execFileSync("sh", ["-ec", commands.join("\n")], { stdio: "pipe" });
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
});
