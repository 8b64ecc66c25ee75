// A short soak test, and proof that each of its checks can fail.
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, rmSync } from "node:fs";
import { join } from "node:path";
import { inspectMachine, inspectWork } from "../../scripts/soak/checks.mjs";
import { makePlan } from "../../scripts/soak/plan.mjs";
import { PACKAGE } from "../support/package.mjs";
import { countDescriptors } from "../support/proc.mjs";
import { dockerCli, dockerOptions, engine, needsEngine } from "../support/sandboxes/docker.mjs";
import { needsProgram, test } from "../support/test.mjs";

const needs = [needsEngine, needsProgram("flock")];
const [SEED, RUNS] = ["15", 24];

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

test("the soak refuses a bad count", () => {
  const { status, stderr } = soak("--runs", "many");
  assert.deepEqual([status, stderr], [2, "soak: --runs must be a whole number above 0\n"]);
});

/** What a passing soak leaves: a run that landed, and one aborted with work in its worktree. */
function healthyState(s) {
  const landed = s.commit("landed");
  const kept = join(s.root, "kept");
  s.git("worktree", "add", "-q", "-b", "kept", kept);
  s.git("-C", kept, "commit", "-q", "--allow-empty", "-m", "kept");
  s.write(join(kept, "cut.draft"), "cut\n");
  s.write(".git/worktrees/kept/index.lock", "");
  const aborted = { ending: "aborted", injected: "abort", drafted: true, worktree: "kept" };
  return {
    runs: [
      { id: "good", ending: "succeeded", target: "main", made: [landed], reported: [landed] },
      { id: "cut", ...aborted, made: [s.git("rev-parse", "kept")] },
    ],
    workers: [],
    survivor: { pid: process.pid, descriptors: Number.POSITIVE_INFINITY },
  };
}

const inspect = async (s, state) => ({
  ...(await inspectMachine(s, state, 0)),
  ...inspectWork(s, state.runs),
});

/** Starts a program that runs until its stdin closes, and waits for its first output. */
async function spawnUntilEnd(s, file, ...args) {
  const child = spawn(file, args);
  s.defer(() => child.stdin.end());
  child.stdin.write("\n");
  await once(child.stdout, "data");
  return child.pid;
}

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
  "only runs with an injected fault failed": (_, { runs }) =>
    Object.assign(runs[1], { injected: null }),
  "every commit is reachable": (s) => s.git("update-ref", "refs/heads/kept", "main"),
  "successful runs landed and reported their own commits": (s) =>
    s.git("reset", "-q", "--hard", "HEAD~"),
  "uncommitted work is still there": (s) => rmSync(join(s.root, "kept/cut.draft")),
  "git fsck is clean": (s) => s.write(`.git/objects/00/${"1".repeat(38)}`, "damaged"),
  "the checkout is clean and not mid-merge": (s) =>
    s.git("merge", "--no-ff", "--no-commit", "kept"),
  "no stale git lock is left": (s) => s.write(".git/refs/heads/main.lock", ""),
};

test("the soak's checks pass a healthy state, and each has a way to make it fail", {
  needs,
}, async (s) => {
  const nothing = Object.fromEntries(Object.keys(waysToFail).map((name) => [name, []]));
  assert.deepEqual(await inspect(s, healthyState(s)), nothing);
});

for (const [name, breakCheck] of Object.entries(waysToFail)) {
  test(`the soak's check can fail: ${name}`, { needs }, async (s) => {
    const state = healthyState(s);
    await breakCheck(s, state);
    const findings = await inspect(s, state);
    const failed = Object.keys(findings).filter((check) => findings[check].length > 0);
    assert.deepEqual(failed, [name]);
  });
}
