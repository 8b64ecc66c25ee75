// A short soak test, and proof that each of its checks can fail.
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, rmSync } from "node:fs";
import { join } from "node:path";
import { attacks } from "../../scripts/soak/attacks.mjs";
import { inspectMachine, inspectWork } from "../../scripts/soak/checks.mjs";
import { makePlan } from "../../scripts/soak/plan.mjs";
import { USER_ACTIONS, User } from "../../scripts/soak/user.mjs";
import { PACKAGE } from "../support/package.mjs";
import { countDescriptors } from "../support/proc.mjs";
import { dockerCli, dockerOptions, engine, needsEngine } from "../support/sandboxes/docker.mjs";
import { needsProgram, test } from "../support/test.mjs";

const needs = [needsEngine, needsProgram("flock")];
const [SEED, RUNS] = ["2441", 32];

function soak(...args) {
  const script = join(PACKAGE, "scripts/soak.mjs");
  return spawnSync(process.execPath, [script, ...args], { encoding: "utf8" });
}

test("a short soak loses nothing and leaves nothing", { needs, timeout: 600_000 }, () => {
  Object.assign(process.env, engine().env, { SANDCASTLE_TEST_IMAGE: engine().image });
  const { status, stdout, stderr } = soak("--seed", SEED, "--runs", `${RUNS}`);
  assert.equal(status, 0, stdout + stderr);
});

test("the short soak's seed covers every fault, and another seed gives another plan", () => {
  const plan = makePlan(SEED, RUNS);
  const certain = plan.filter(({ fault, delayMs }) => fault && delayMs === null);
  assert.deepEqual(
    new Set(certain.map(({ fault }) => fault)),
    new Set(["abort", "agent", "container", "node"]),
  );
  assert.deepEqual(makePlan(SEED, RUNS), plan);
  assert.notDeepEqual(makePlan("other", RUNS), plan);
});

test("the short soak's seed covers every attack and every action of the user", () => {
  const plan = makePlan(SEED, RUNS);
  const certain = plan.filter(
    ({ attack, fault, delayMs }) => attack && !(fault && delayMs !== null),
  );
  assert.deepEqual(new Set(certain.map(({ attack }) => attack)), new Set(Object.keys(attacks)));
  assert.ok(certain.some(({ strategy }) => strategy === "head"));
  const actions = plan.flatMap(({ userSteps }) => userSteps.map(({ action }) => action));
  assert.deepEqual(new Set(actions), new Set(USER_ACTIONS));
});

test("the soak refuses a bad count", () => {
  const { status, stderr } = soak("--runs", "many");
  assert.deepEqual([status, stderr], [2, "soak: --runs must be a whole number above 0\n"]);
});

/**
 * What a passing soak leaves: the user's work, a run that landed, one aborted with work in its
 * worktree, one that destroyed its git folder, and one under `head` whose commit was rescued.
 */
async function healthyState(s) {
  const user = new User(s);
  for (const action of ["commit", "stash", "branch", "tag"]) await user.act(action);
  const victim = await user.act("branch");
  s.git("branch", "-m", victim.name, "sandcastle/rescued-victim");
  const rescued = s.git("commit-tree", "-p", "HEAD", "-m", "rescued", "HEAD^{tree}");
  s.git("branch", "sandcastle/rescued-head", rescued);
  s.write("head-0", "");
  const landed = s.commit("landed");
  const kept = join(s.root, "kept");
  s.git("worktree", "add", "-q", "-b", "kept", kept);
  s.git("-C", kept, "commit", "-q", "--allow-empty", "-m", "kept");
  s.write(join(kept, "cut.draft"), "cut\n");
  s.write(".git/worktrees/kept/index.lock", "");
  const aborted = { ending: "aborted", injected: "abort", drafted: true, worktree: "kept" };
  const destroyed = { attack: "remove-git", attacked: true, errorName: "SyncError" };
  const good = { ending: "succeeded", target: "main", forged: { main: rescued } };
  return {
    runs: [
      { id: "good", ...good, victim, made: [landed], reported: [landed] },
      { id: "cut", ...aborted, made: [s.git("rev-parse", "kept")] },
      { id: "wrecker", ending: "failed", ...destroyed, made: [] },
      { id: "head", ending: "succeeded", strategy: "head", commits: 1, made: [rescued] },
    ],
    user,
    clean: { code: 0 },
    workers: [],
    survivor: { pid: process.pid, descriptors: Number.POSITIVE_INFINITY },
  };
}

const inspect = async (s, state) => ({
  ...(await inspectMachine(s, state, 0)),
  ...inspectWork(s, state),
});

/** Starts a program that runs until its stdin closes, and waits for its first output. */
async function spawnUntilEnd(s, file, ...args) {
  const child = spawn(file, args);
  s.defer(() => child.stdin.end());
  child.stdin.write("\n");
  await once(child.stdout, "data");
  return child.pid;
}

const nameOf = (user, kind) => user.made.find((made) => made.kind === kind).name;

/** For each check, one or more ways to make it, and no other, fail. */
const waysToFail = {
  "no process is left": (s) => spawnUntilEnd(s, "cat"),
  "no container is left": (s) =>
    dockerCli("create", "-v", `${s.shared}:/shared`, dockerOptions(s).imageName),
  async "no lock is held"(s, { workers }) {
    const lock = s.write(".git/sandcastle/locks/merge", "");
    workers.push(await spawnUntilEnd(s, "flock", "--no-fork", lock, "cat"));
  },
  "no file descriptor has leaked"(s, { survivor }) {
    survivor.descriptors = countDescriptors(survivor.pid);
    const leaked = Array.from({ length: 8 }, () => openSync("/dev/null"));
    s.defer(() => leaked.map((descriptor) => closeSync(descriptor)));
  },
  "only runs with an injected fault or a destroyed git folder failed": [
    (_, { runs }) => Object.assign(runs[1], { injected: null }),
    (_, { runs }) => Object.assign(runs[2], { attack: "delete-refs" }),
    (_, { runs }) => Object.assign(runs[2], { errorName: "AgentError" }),
  ],
  "commits reached the host during the turn": (_, { runs }) =>
    Object.assign(runs[2], { syncedLate: true }),
  "every commit is reachable": (s) => s.git("update-ref", "refs/heads/kept", "main"),
  "successful runs landed and reported their own commits": [
    (s) => s.git("reset", "-q", "--hard", "HEAD~"),
    (s) => s.git("branch", "-m", "sandcastle/rescued-head", "elsewhere"),
    (_, { runs }) => Object.assign(runs[3], { alone: true, target: "main" }),
  ],
  "no agent moved its target": (s, { runs }) =>
    Object.assign(runs[0].forged, { main: s.git("rev-parse", "main") }),
  async "the user's git commands worked"(s, { user }) {
    const lock = s.write(".git/index.lock", "");
    await user.act("switch");
    rmSync(lock);
  },
  "the user's commits are reachable": (s) => s.git("branch", "-D", "sandcastle/rescued-victim"),
  "the user's branches, tags and stashes are intact": [
    (s, { user }) => s.git("branch", "-m", nameOf(user, "branch"), "sandcastle/rescued-branch"),
    (s, { user }) => {
      s.git("branch", "sandcastle/rescued-tag", nameOf(user, "tag"));
      s.git("tag", "-f", nameOf(user, "tag"), "main");
    },
    (s) => {
      s.git("branch", "sandcastle/rescued-stash", "stash");
      s.git("stash", "clear");
    },
    (_, { user }) => Object.assign(user.made[0], { name: "develop" }),
  ],
  "uncommitted work is still there": (s) => rmSync(join(s.root, "kept/cut.draft")),
  "git fsck is clean": (s) => s.write(`.git/objects/00/${"1".repeat(38)}`, "damaged"),
  "the checkout is clean and not mid-merge": [
    (s) => s.git("merge", "--no-ff", "--no-commit", "kept"),
    (s) => s.git("switch", "-q", "develop"),
    (s, { runs }) => Object.assign(runs[3], { made: [s.git("rev-parse", "main")] }),
  ],
  "no stale git lock is left": (s) => s.write(".git/refs/heads/main.lock", ""),
  "sandcastle clean leaves no private git folder": [
    (s) => s.write(".git/sandcastle/git/left/HEAD", ""),
    (_, { clean }) => Object.assign(clean, { code: 1 }),
  ],
};

test("the soak's checks pass a healthy state, and each has a way to make it fail", {
  needs,
}, async (s) => {
  const nothing = Object.fromEntries(Object.keys(waysToFail).map((name) => [name, []]));
  assert.deepEqual(await inspect(s, await healthyState(s)), nothing);
});

const cases = Object.entries(waysToFail).flatMap(([name, ways]) =>
  [ways].flat().map((breakCheck, at) => ({ name, breakCheck, number: at + 1 })),
);

for (const { name, breakCheck, number } of cases) {
  test(`the soak's check can fail: ${name} (${number})`, { needs }, async (s) => {
    const state = await healthyState(s);
    await breakCheck(s, state);
    const findings = await inspect(s, state);
    const failed = Object.keys(findings).filter((check) => findings[check].length > 0);
    assert.deepEqual(failed, [name]);
  });
}
