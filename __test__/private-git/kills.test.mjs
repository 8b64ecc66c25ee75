// No commit in a mounted sandbox is lost to a SIGKILL, even one that no sync had seen.
import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { noSandbox } from "@ai-hero/sandcastle";
import { assertIncludes, fails, until } from "../support/assertions.mjs";
import { cliSucceeds, confinedCli, killWithWatcher } from "../support/cli/confined.mjs";
import { mergeToHead, onBranch } from "../support/jobs.mjs";
import {
  assertSound,
  privateFolders,
  rescueBranches,
  rescued,
  runSteps,
  startUnsynced,
} from "../support/private-git.mjs";
import { hasSweeper } from "../support/proc.mjs";
import { needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import {
  containers,
  dockerCli,
  dockerOptions,
  needsEngine,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const WORK = [commit("a"), "echo stashed >a && git stash -q"];
const inDocker = (s) => ({ provider: "docker", options: dockerOptions(s) });
const inBwrap = () => ({});

async function startWork(s, options) {
  const node = await startUnsynced(s, WORK, options);
  assert.deepEqual([s.log("--all"), privateFolders(s).length], [["initial"], 1]);
  return node;
}

function assertHome(s, branch) {
  const stashes = rescueBranches(s).map((it) => s.git("show", `${it}:a`));
  assert.deepEqual([s.log(branch), stashes], [["initial", "a"], ["stashed"]]);
  assert.deepEqual([s.status(), privateFolders(s)], [[], []]);
  assertSound(s);
}

/** Only `clean` can tell that the killed run's sandbox has stopped, so its folder is still there. */
async function cleanKeptFolder(s) {
  assert.deepEqual([rescueBranches(s).length, privateFolders(s).length], [1, 1]);
  await cliSucceeds(s, ["clean"]);
}

const recoveries = {
  async "the sweeper"(s, node, { branchStrategy }) {
    node.child.kill("SIGKILL");
    await until("the sweeper", () => rescueBranches(s).length > 0 && !hasSweeper(s));
    assert.deepEqual(s.log(branchStrategy?.branch), ["initial", "a"]);
    // The sweeper has nobody to tell of the stash, so the next command does.
    assertIncludes((await confinedCli(s, ["clean"])).stderr, "A stash that the agent left");
  },
  async clean(s, node) {
    await killWithWatcher(node);
    await cliSucceeds(s, ["clean", "--dry-run"]);
    assert.deepEqual(s.log("--all"), ["initial"]);
    await cliSucceeds(s, ["clean"]);
  },
  async "the next run"(s, node, strategy) {
    await killWithWatcher(node);
    const script = ["git status --porcelain", "git log -1 --format=%s"];
    assert.equal((await runSteps(s, script, strategy)).stdout, "a");
    await cleanKeptFolder(s);
  },
};

for (const [by, recover] of Object.entries(recoveries)) {
  const canStop = by !== "the next run";
  for (const [where, needs, sandbox, strategy, branch] of [
    ["bwrap, head", needsBwrap, inBwrap, {}, "main"],
    ["bwrap, a branch", needsBwrap, inBwrap, onBranch("work"), "work"],
    ...(canStop ? [["docker, a branch", needsEngine, inDocker, onBranch("work"), "work"]] : []),
  ]) {
    test(`${where}: after Node is killed, ${by} brings the work home`, {
      needs: [needs],
    }, async (s) => {
      await recover(s, await startWork(s, { ...sandbox(s), ...strategy }), strategy);
      assertHome(s, branch);
    });
  }
}

test(
  "clean keeps a killed merge-to-head run's branch, which had looked merged",
  withBwrap,
  async (s) => {
    const node = await startWork(s, mergeToHead);
    const [branch] = s.branches("sandcastle");
    await recoveries.clean(s, node);
    assertHome(s, branch);
    assert.deepEqual(s.log(), ["initial"]);
  },
);

test("a run on the host also brings home what a killed run left", withBwrap, async (s) => {
  await killWithWatcher(await startWork(s));
  const done = await runSteps(s, ["git log -1 --format=%s"], { sandbox: noSandbox() });
  assert.equal(done.stdout, "a");
  await cleanKeptFolder(s);
  assertHome(s, "main");
});

test("a killed container's work comes home", withEngine, async (s) => {
  const node = await startWork(s, { ...inDocker(s), ...onBranch("work") });
  dockerCli("kill", ...containers(s));
  node.child.kill("SIGCONT");
  assert.equal((await node.ended).code, 1);
  assertHome(s, "work");
});

test("a killed agent's work comes home, though it left git's locks", withBwrap, async (s) => {
  const locks = "for name in index HEAD refs/heads/main; do : >.git/$name.lock; done";
  const error = await fails(runSteps(s, [...WORK, locks, "kill -9 $$"]), "AgentError");
  assertHome(s, "main");
  assert.deepEqual([s.subjects(error.commits), s.exists(".git/index.lock")], [["a"], false]);
});

test("a container that outlives Node and the sweeper can still commit", withEngine, async (s) => {
  await killWithWatcher(await startWork(s, { ...inDocker(s), ...onBranch("work") }));
  await runSteps(s, ["true"], { sandbox: noSandbox() });
  assert.deepEqual(s.log("work"), ["initial", "a"]);
  dockerCli("exec", "-w", "/home/agent/workspace", ...containers(s), "sh", "-c", commit("later"));
  await cleanKeptFolder(s);
  assert.deepEqual(s.log("work"), ["initial", "a", "later"]);
  assert.deepEqual([rescueBranches(s).length, privateFolders(s), containers(s)], [1, [], []]);
});

test("the commit of a branch whose file a crash emptied is rescued", withBwrap, async (s) => {
  await killWithWatcher(await startUnsynced(s, [commit("a"), ": >.git/refs/heads/main"]));
  const { stderr } = await confinedCli(s, ["clean"]);
  assert.deepEqual([s.log(), rescued(s), privateFolders(s)], [["initial"], ["a"], []]);
  assertIncludes(stderr, "corrupt: 'main'", rescueBranches(s)[0]);
});

test("a link that the user makes after the sweeper's sync is left alone", withBwrap, async (s) => {
  (await startWork(s)).child.kill("SIGKILL");
  await until("the sweeper", () => rescueBranches(s).length > 0 && !hasSweeper(s));
  symlinkSync(s.write(s.file("env"), "A=1\n"), ".sandcastle/.env");
  await cliSucceeds(s, ["clean"]);
  assert.deepEqual([s.read(".sandcastle/.env"), privateFolders(s)], ["A=1\n", []]);
});
