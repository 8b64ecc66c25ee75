// Under `head`, where the user and a mounted sandbox work in one checkout.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { assertIncludes, lines, until } from "../support/assertions.mjs";
import {
  captureWarnings,
  privateFolders,
  rescueBranches,
  rescued,
  runAround,
  runSteps,
  startUnsynced,
  waitFor,
} from "../support/private-git.mjs";
import { bwrapSandbox, needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const arrival = (s, subject) => until(`the commit ${subject}`, () => s.log().includes(subject));
const sees = (subject) => waitFor(`git log --format=%s | grep -qx ${subject}`);

/** Commits `name` alone, whatever else is staged. */
const commitOnly = (name) =>
  `echo ${name} >${name} && git add ${name} && git commit -qm ${name} ${name}`;

/** Stages one version of the README, and leaves another in the file. */
function stageReadme(s) {
  s.git("add", s.write("README.md", "staged\n"));
  s.write("README.md", "edited\n");
}

for (const [where, needs, sandbox] of [
  ["bwrap", needsBwrap, bwrapSandbox],
  ["docker", needsEngine, container],
]) {
  test(`${where}: commits go both ways during a turn, with a clean status`, {
    needs: [needs],
  }, async (s) => {
    s.commit("old");
    const warnings = captureWarnings(s);
    async function watchAndCommit() {
      await arrival(s, "a");
      assert.deepEqual(s.status(), []);
      s.commit("mine");
    }
    const before = ["git mv old new && chmod +x README.md && git add README.md", commit("a")];
    const after = [sees("mine"), "git status --porcelain", commit("b")];
    const done = await runAround(s, before, watchAndCommit, after, { sandbox: sandbox(s) });
    assert.deepEqual([done.stdout, s.log()], ["", ["initial", "old", "a", "mine", "b"]]);
    assert.deepEqual(lines(s.git("ls-files")), ["README.md", "a", "b", "mine", "new"]);
    assert.deepEqual([s.leftovers(), warnings()], [NO_LEFTOVERS, ""]);
  });
}

test("what the user staged, before or during the run, stays staged", withBwrap, async (s) => {
  stageReadme(s);
  const stage = () => s.git("add", s.write("during", ""));
  const done = await runAround(s, ["git status --porcelain"], stage, [commitOnly("a")]);
  assert.deepEqual([done.stdout, s.log()], ["MM README.md", ["initial", "a"]]);
  assert.deepEqual(s.status(), ["MM README.md", "A  during"]);
  assert.equal(s.git("show", ":README.md"), "staged");
});

test("what the user stashes during the run is not staged again", withBwrap, async (s) => {
  s.git("add", s.write("mine", ""));
  const stash = () => s.git("stash", "push", "-q", "--", "mine");
  await runAround(s, [commitOnly("a")], () => arrival(s, "a").then(stash), [commitOnly("b")]);
  assert.deepEqual([s.status(), s.log()], [[], ["initial", "a", "b"]]);
});

test("the agent's git reset doesn't lose what the user staged", withBwrap, async (s) => {
  stageReadme(s);
  await runSteps(s, ["git reset -q", commit("a")]);
  assert.deepEqual([s.git("show", ":README.md"), s.status()], ["staged", ["MM README.md"]]);
});

test("a staged version that the agent commits over is rescued", withBwrap, async (s) => {
  stageReadme(s);
  const warnings = captureWarnings(s);
  await runSteps(s, ["git commit -qam all"]);
  const [branch] = rescueBranches(s);
  assert.deepEqual([s.git("show", `${branch}:README.md`), s.status()], ["staged", []]);
  assertIncludes(warnings(), "README.md", branch);
});

test("the user's edits that the agent leaves in a stash are rescued", withBwrap, async (s) => {
  s.write("README.md", "edited\n");
  const warnings = captureWarnings(s);
  await runSteps(s, ["git stash -q", commit("a")]);
  const [, command] = warnings().match(/To apply it: git (.*)/);
  s.git(...command.split(" "));
  assert.equal(s.read("README.md"), "edited\n");
});

test("the agent may rewrite its own commits, even once they are home", withBwrap, async (s) => {
  await runAround(s, [commit("a")], () => arrival(s, "a"), ["git commit -q --amend -m amended"]);
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "amended"], NO_LEFTOVERS]);
});

test("if the agent rewrites the user's commit, the old tip is rescued", withBwrap, async (s) => {
  const [tip, warnings] = [s.commit("mine"), captureWarnings(s)];
  await runSteps(s, ["git reset -q --hard HEAD~", commit("a")]);
  const [branch] = rescueBranches(s);
  assert.deepEqual([s.log(), s.git("rev-parse", branch), s.status()], [["initial", "a"], tip, []]);
  assertIncludes(warnings(), "did not make", branch);
});

test("so is a commit that the user made during the run", withBwrap, async (s) => {
  await runAround(s, [], () => s.commit("mine"), [sees("mine"), "git reset -q --hard HEAD~"]);
  assert.deepEqual([s.log(), rescued(s), s.status()], [["initial"], ["mine"], []]);
});

test("if the user switches branch, the agent's commits are rescued", withBwrap, async (s) => {
  const warnings = captureWarnings(s);
  await runAround(s, [], () => s.git("switch", "-q", "-c", "other"), [commit("a"), commit("b")]);
  assert.deepEqual([s.log("main"), s.log("other"), rescued(s)], [["initial"], ["initial"], ["b"]]);
  assert.equal(s.git("branch", "--show-current"), "other");
  assertIncludes(warnings(), "switched branch", rescueBranches(s)[0]);
});

test("if the two diverge, the agent's commits are rescued", withBwrap, async (s) => {
  const node = await startUnsynced(s, [commit("a")]);
  s.commit("mine");
  node.child.kill("SIGCONT");
  node.finish();
  const { stderr } = await node.succeeded;
  assert.deepEqual([s.log(), rescued(s)], [["initial", "mine"], ["a"]]);
  assertIncludes(stderr, "diverged", rescueBranches(s)[0]);
});

test("if the agent switches branch, the user's HEAD follows the files", withBwrap, async (s) => {
  await runSteps(s, ["git switch -q -c feature", commit("a")]);
  assert.equal(s.git("status", "-sb"), "## feature");
  assert.deepEqual([s.log("main"), s.log("feature")], [["initial"], ["initial", "a"]]);
});

test("an index.lock of the user's is left alone, and loses no commit", withBwrap, async (s) => {
  await runAround(s, [], () => s.write(".git/index.lock", "mine"), [commit("a")]);
  assert.deepEqual([s.read(".git/index.lock"), s.log("--branches")], ["mine", ["initial", "a"]]);
});

test("parallel runs all commit on the user's branch", withBwrap, async (s) => {
  const names = ["a", "b", "c"];
  const gates = names.map((name) => s.gate(name));
  // Agents in one checkout take turns at the index, as they would on the host.
  const locked = (name) => `flock ${s.file("turn")} sh -c '${commitOnly(name)}'`;
  const runs = names.map((name, at) => runSteps(s, [gates[at].wait, locked(name)]));
  await Promise.all(gates.map((gate, at) => gate.reached(runs[at])));
  for (const gate of gates.slice(0, 2)) gate.open();
  await Promise.all(runs.slice(0, 2));
  gates[2].open();
  await runs[2];
  assert.deepEqual(s.log().sort(), [...names, "initial"]);
  assert.deepEqual([s.leftovers(), privateFolders(s)], [NO_LEFTOVERS, []]);
});

test("what the user staged beside a conflict is rescued too", withBwrap, async (s) => {
  s.git("switch", "-q", "-c", "topic");
  s.commit("both", "topic\n");
  s.git("switch", "-q", "main");
  s.commit("both", "main\n");
  assert.throws(() => s.git("merge", "topic"));
  stageReadme(s);
  const warnings = captureWarnings(s);
  await runSteps(s, ["echo resolved >both && git commit -qam merged"]);
  const [branch] = rescueBranches(s);
  assert.deepEqual(
    [s.git("show", `${branch}:README.md`, "main:both"), s.status()],
    ["staged\nresolved", []],
  );
  assertIncludes(warnings(), "README.md", branch);
});

/** Has the user run git with `args` once, just as the host imports the agent's objects. */
function duringImport(s, args) {
  const git = execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim();
  const once = `mkdir ${s.file("once")} 2>/dev/null && env -i ${git} -C ${s.repo} ${args} </dev/null`;
  s.program("git", `case " $* " in *" index-pack "*) ${once} ;; esac\nexec ${git} "$@"`);
}

test(
  "the user's commit on a detached HEAD during an import is not overwritten",
  withBwrap,
  async (s) => {
    s.git("switch", "-q", "--detach");
    duringImport(s, "commit -q --allow-empty -m mine");
    const warnings = captureWarnings(s);
    await runSteps(s, ["git commit -q --allow-empty -m a"]);
    assert.deepEqual([s.log(), rescued(s)], [["initial", "mine"], ["a"]]);
    assertIncludes(warnings(), rescueBranches(s)[0]);
  },
);

test("nor is their switch of branch during an import", withBwrap, async (s) => {
  duringImport(s, "switch -q -c other");
  await runSteps(s, ["git switch -q -c feature && git commit -q --allow-empty -m a"]);
  assert.deepEqual([s.git("status", "-sb"), s.log("feature")], ["## other", ["initial", "a"]]);
});

test(
  "a worktree that the agent adds among the files keeps them, with a notice",
  withBwrap,
  async (s) => {
    const warnings = captureWarnings(s);
    await runSteps(s, [
      "git worktree add -q -b side trees/side && cd trees/side",
      commit("a"),
      "echo b >b",
    ]);
    assert.deepEqual(
      [s.log("side"), s.read("trees/side/b"), s.worktrees()],
      [["initial", "a"], "b\n", []],
    );
    assertIncludes(warnings(), `${s.repo}/trees/side is now a plain folder`);
  },
);
