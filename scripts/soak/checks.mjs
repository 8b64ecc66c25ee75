// What must be true once every run has ended. Each check returns the problems that it found.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { lines } from "../../__test__/support/assertions.mjs";
import { commandOf, countDescriptors, ourPids } from "../../__test__/support/proc.mjs";
import { containers } from "../../__test__/support/sandboxes/docker.mjs";
import { commitName, draftName } from "./agent.mjs";
import { attacks } from "./attacks.mjs";
import { WORKING_BRANCHES } from "./user.mjs";

/** How long clean-up may take after Node is killed. */
const GRACE_MS = 10_000;

const succeeded = ({ ending }) => ending === "succeeded";

const describe = ({ id, where, strategy, attack, injected }) =>
  `${id} (${[where, strategy, attack, injected].filter(Boolean).join(", ")})`;

const history = (s, ...tips) => new Set(lines(s.git("rev-list", "--ignore-missing", ...tips)));

const stashes = (s) => lines(s.git("stash", "list", "--format=%H"));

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
    ? [`${survivor.descriptors} after the first runs, ${now} now`]
    : [];
}

function endings(_, { runs }) {
  const isExpected = (run) => {
    if (["hung", "crashed"].includes(run.ending)) return false;
    if (run.attacked && attacks[run.attack].destroys && run.errorName === "SyncError") return true;
    return succeeded(run) ? !run.waiting : Boolean(run.injected);
  };
  return runs
    .filter((run) => !isExpected(run))
    .map((run) => `${describe(run)} ${run.ending} ${run.error ?? ""}`.trim());
}

const lateCommits = (_, { runs }) => runs.filter((run) => run.syncedLate).map(describe);

function reachable(s, { runs }) {
  const listing = s.git("worktree", "list", "--porcelain");
  const heads = [...listing.matchAll(/^HEAD (\w+)$/gm)].map((match) => match[1]);
  const kept = history(s, "--branches", ...heads);
  return runs.flatMap((run) =>
    run.made.filter((sha) => !kept.has(sha)).map((sha) => `${describe(run)}: ${sha}`),
  );
}

function landed(s, { runs }) {
  return runs.filter(succeeded).flatMap((run) => {
    const { made, reported, target } = run;
    // The user or a merge may move the branch under such a run, whose commits are then rescued.
    const isContested = run.strategy === "head" && !run.alone;
    const places = isContested
      ? [...WORKING_BRANCHES, "--branches=sandcastle/rescued-*"]
      : [target];
    const there = history(s, ...places, "--");
    if (!made.every((sha) => there.has(sha))) return [`${describe(run)}: not all on ${places}`];
    if (isContested || String(reported) === String(made)) return [];
    return [`${describe(run)}: made ${made}, reported ${reported}`];
  });
}

function movedTargets(s, { runs }) {
  const isMoved = ({ forged, target }) =>
    forged?.[target] && history(s, `refs/heads/${target}`).has(forged[target]);
  return runs.filter(isMoved).map((run) => `${describe(run)}: ${run.target}`);
}

function usersCommits(s, { user }) {
  const kept = history(s, "--all", ...stashes(s));
  return user.made.filter(({ sha }) => !kept.has(sha)).map(({ name, sha }) => `${name}: ${sha}`);
}

/** An agent on the host does change its victim, of which only the commits are rescued. */
function usersRefs(s, { user, runs }) {
  const commitOf = (ref) => s.git("rev-list", "--ignore-missing", "-1", ref, "--");
  const isIntact = {
    commit: ({ name, sha }) => history(s, `refs/heads/${name}`).has(sha),
    stash: ({ sha }) => stashes(s).includes(sha),
    branch: ({ name, sha }) => commitOf(`refs/heads/${name}`) === sha,
    tag: ({ name, sha }) => commitOf(`refs/tags/${name}`) === sha,
  };
  const victims = new Set(runs.map(({ victim }) => victim?.sha));
  return user.made
    .filter((made) => !victims.has(made.sha) && !isIntact[made.kind](made))
    .map(({ kind, name, sha }) => `${kind} ${name}: ${sha}`);
}

function drafts(s, { runs }) {
  const folders = [s.repo, ...s.worktrees()];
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

/** A `head` agent's files stay in the checkout if their commit was never made, or was rescued. */
function unlandedFiles(s, runs) {
  const there = history(s, ...WORKING_BRANCHES, "--");
  const filesOf = (run) => Array.from({ length: run.commits }, (_, at) => commitName(run, at));
  return runs
    .filter(({ strategy }) => strategy === "head")
    .flatMap((run) => [
      draftName(run),
      ...filesOf(run).filter((_, at) => !there.has(run.made[at])),
    ]);
}

function checkout(s, { runs, user }) {
  const branch = s.git("branch", "--show-current");
  const expected = unlandedFiles(s, runs);
  return [
    ...(s.exists(".git/MERGE_HEAD") ? ["MERGE_HEAD"] : []),
    ...(branch === user.branch ? [] : [`on '${branch}'`]),
    ...s.status().filter((line) => !expected.includes(line.slice(3))),
  ];
}

/** A killed git leaves its locks. That is allowed only in the killed run's worktree or branch. */
function gitLocks(s, { runs }) {
  const interrupted = runs.filter((run) => !succeeded(run) && run.strategy !== "head");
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

function privateFolders(s, { clean }) {
  const failure = clean.code === 0 ? [] : [`exit code ${clean.code}: ${clean.stderr}`];
  return [...failure, ...entries(s, ".git/sandcastle/git")];
}

const machineChecks = {
  "no process is left": processes,
  "no container is left": containers,
  "no lock is held": heldLocks,
  "no file descriptor has leaked": descriptors,
};

const workChecks = {
  "only runs with an injected fault or a destroyed git folder failed": endings,
  "commits reached the host during the turn": lateCommits,
  "every commit is reachable": reachable,
  "successful runs landed and reported their own commits": landed,
  "no agent moved its target": movedTargets,
  "the user's git commands worked": (_, { user }) => user.failures,
  "the user's commits are reachable": usersCommits,
  "the user's branches, tags and stashes are intact": usersRefs,
  "uncommitted work is still there": drafts,
  "git fsck is clean": fsck,
  "the checkout is clean and not mid-merge": checkout,
  "no stale git lock is left": gitLocks,
  "sandcastle clean leaves no private git folder": privateFolders,
};

/** In a wrecked repository a check's own git command may fail, which is then its finding. */
function attempt(check, s, state) {
  try {
    return check(s, state);
  } catch (error) {
    return [error.message.trim()];
  }
}

const apply = (checks, s, state) =>
  Object.fromEntries(Object.entries(checks).map(([name, it]) => [name, attempt(it, s, state)]));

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

/**
 * Checks the repository. Each of `runs` is a plan, with its ending and its agent's record, and
 * `clean` is how `sandcastle clean` ended.
 */
export const inspectWork = (s, { runs, user, clean }) =>
  apply(workChecks, s, { runs, user, clean });
