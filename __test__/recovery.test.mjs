// The commands that a failed landing offers work as printed, and lose nothing.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { commit } from "./support/agents.mjs";
import { runWhile } from "./support/calls.mjs";
import { fails, lines } from "./support/checks.mjs";
import { test } from "./support/harness.mjs";

const commandsOf = (error) => lines(error.message).filter((line) => line.startsWith("  git "));

/** Runs each command that the error of `running` offers, once `first` has removed the cause. */
async function follow(running, first = () => {}) {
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
  test(`${kind} that is in the way goes to the stash, and nothing else does`, async (s) => {
    s.write(".git/info/exclude", "*.env\n");
    const script = `echo agent >"${name}"; git add -f .; git commit -qm work`;
    const edit = () => [name, "other.env", "unrelated"].map((file) => s.write(file, "mine\n"));
    await follow(runWhile(s, script, edit));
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
  await follow(running, unlock);
  assert.deepEqual([s.exists("a"), s.git("show", "stash:staged")], [true, "mine"]);
});

test("a branch is not offered for deletion while its worktree is kept", async (s) => {
  await follow(
    runWhile(s, `${commit("a")}; touch draft`, () => lock(s)),
    unlock,
  );
  assert.deepEqual([s.log(), s.exists(s.worktrees()[0], "draft")], [["initial", "a"], true]);
});

test("the history stays linear under merge.ff=only", async (s) => {
  s.git("config", "merge.ff", "only");
  const meanwhile = () => [s.commit("host"), lock(s)];
  await follow(runWhile(s, `${commit("a")}; ${commit("b")}`, meanwhile), unlock);
  assert.equal(s.git("log", "--format=%s"), "b\na\nhost\ninitial");
});

test("a dropped commit stays dropped", async (s) => {
  s.commit("secret");
  const meanwhile = () => [s.git("reset", "-q", "--hard", "HEAD~"), lock(s)];
  await follow(runWhile(s, commit("a"), meanwhile), unlock);
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("a target that is checked out elsewhere is merged there", async (s) => {
  const other = join(s.root, "other place");
  const running = runWhile(s, commit("a"), () => {
    s.git("switch", "-qc", "feature");
    s.git("worktree", "add", "-q", other, "main");
  });
  await follow(running);
  assert.deepEqual([s.read(other, "a"), s.log()], ["a\n", ["initial"]]);
});

test("a target that was renamed is not switched to", async (s) => {
  await follow(runWhile(s, commit("a"), () => s.git("branch", "-m", "trunk")));
  assert.deepEqual([s.log(), s.branches()], [["initial", "a"], ["trunk"]]);
});

test("pasted in the middle of a merge, they change nothing", async (s) => {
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
