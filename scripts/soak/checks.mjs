// What must be true once every run has ended. Each check returns the problems that it found.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { lines } from "../../__test__/support/assertions.mjs";
import { commandOf, countDescriptors, ourPids } from "../../__test__/support/proc.mjs";
import { containers } from "../../__test__/support/sandboxes/docker.mjs";
import { draftName } from "./agent.mjs";

/** How long clean-up may take after Node is killed. */
const GRACE_MS = 10_000;

const succeeded = ({ ending }) => ending === "succeeded";

const history = (s, ...tips) => new Set(lines(s.git("rev-list", "--ignore-missing", ...tips)));

const entries = (s, folder) => (s.exists(folder) ? readdirSync(join(s.repo, folder)) : []);

function processes(s, { workers }) {
  const left = ourPids(s).filter((pid) => !workers.includes(pid));
  return left.map((pid) => `${pid} ${commandOf(pid)}`);
}

function heldLocks(s) {
  const folder = ".git/sandcastle/locks";
  const isHeld = (name) => spawnSync("flock", ["-n", join(s.repo, folder, name), "true"]).status;
  return entries(s, folder).filter((name) => isHeld(name) !== 0);
}

function descriptors(_, { survivor }) {
  const now = countDescriptors(survivor.pid);
  return now > survivor.descriptors
    ? [`${survivor.descriptors} after the first run, ${now} now`]
    : [];
}

function endings(_, runs) {
  const isExpected = (run) => {
    if (["hung", "crashed"].includes(run.ending)) return false;
    return succeeded(run) ? !run.waiting : Boolean(run.injected);
  };
  return runs
    .filter((run) => !isExpected(run))
    .map(({ id, where, ending, error = "" }) => `${id} (${where}) ${ending} ${error}`.trim());
}

function reachable(s, runs) {
  const listing = s.git("worktree", "list", "--porcelain");
  const heads = [...listing.matchAll(/^HEAD (\w+)$/gm)].map((match) => match[1]);
  const kept = history(s, "--branches", ...heads);
  return runs.flatMap(({ id, made }) =>
    made.filter((sha) => !kept.has(sha)).map((sha) => `${id}: ${sha}`),
  );
}

function landed(s, runs) {
  return runs.filter(succeeded).flatMap(({ id, made, reported, target }) => {
    const there = history(s, `refs/heads/${target}`);
    if (!made.every((sha) => there.has(sha))) return [`${id}: not all on ${target}`];
    return String(reported) === String(made) ? [] : [`${id}: made ${made}, reported ${reported}`];
  });
}

function drafts(s, runs) {
  const folders = s.worktrees();
  const isKept = (run) =>
    folders.some(
      (folder) =>
        s.exists(folder, draftName(run)) && s.read(folder, draftName(run)) === `${run.id}\n`,
    );
  return runs.filter((run) => run.drafted && !isKept(run)).map(draftName);
}

function fsck(s) {
  const options = { cwd: s.repo, encoding: "utf8" };
  const { status, stdout, stderr } = spawnSync("git", ["fsck", "--full", "--no-dangling"], options);
  const output = lines(stdout + stderr);
  return status === 0 ? output : [`exit code ${status}`, ...output];
}

function checkout(s) {
  const branch = s.git("branch", "--show-current");
  return [
    ...(s.exists(".git/MERGE_HEAD") ? ["MERGE_HEAD"] : []),
    ...(branch === "main" ? [] : [`on '${branch}'`]),
    ...s.status(),
  ];
}

/** A killed git leaves its locks. That is allowed only in the killed run's worktree or branch. */
function gitLocks(s, runs) {
  const interrupted = runs.filter((run) => !succeeded(run));
  const isAllowed = (path) => {
    const worktree = /^worktrees\/([^/]+)\//.exec(path)?.[1];
    if (!worktree) return interrupted.some(({ ref }) => path === `${ref}.lock`);
    const users = runs.filter((run) => run.worktree === worktree);
    // A run that was killed before its agent began has no record of its worktree.
    return users.length > 0 ? !users.every(succeeded) : interrupted.some((run) => !run.worktree);
  };
  const paths = readdirSync(join(s.repo, ".git"), { recursive: true });
  return paths.filter((path) => path.endsWith(".lock") && !isAllowed(path));
}

const machineChecks = {
  "no process is left": processes,
  "no container is left": containers,
  "no lock is held": heldLocks,
  "no file descriptor has leaked": descriptors,
};

const workChecks = {
  "only runs with an injected fault failed": endings,
  "every commit is reachable": reachable,
  "successful runs landed and reported their own commits": landed,
  "uncommitted work is still there": drafts,
  "git fsck is clean": fsck,
  "the checkout is clean and not mid-merge": checkout,
  "no stale git lock is left": gitLocks,
};

const apply = (checks, ...args) =>
  Object.fromEntries(Object.entries(checks).map(([name, check]) => [name, check(...args)]));

/** Waits until nothing is left running. Returns each check's name, with its problems. */
export async function inspectMachine(s, { workers, survivor }, graceMs = GRACE_MS) {
  const deadline = Date.now() + graceMs;
  for (;;) {
    const isLast = Date.now() >= deadline;
    const left = apply(machineChecks, s, { workers, survivor });
    if (isLast || Object.values(left).flat().length === 0) return left;
    await sleep(200);
  }
}

/** Checks the repository. Each of `runs` is a plan, with its ending and its agent's record. */
export const inspectWork = (s, runs) => apply(workChecks, s, runs);
