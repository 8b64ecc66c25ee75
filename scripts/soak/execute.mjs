// Executes a plan: hands runs to workers, injects their faults, and has the user work meanwhile.
import { execFile } from "node:child_process";
import { mkdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { countDescriptors, isOurs } from "../../__test__/support/proc.mjs";
import { dockerOptions } from "../../__test__/support/sandboxes/docker.mjs";
import { agentScript, allowAttack, readRecord, recordFolder } from "./agent.mjs";
import { attacks } from "./attacks.mjs";
import { SURVIVOR } from "./plan.mjs";

const HUNG_MS = 300_000;

/** How long a commit may take to reach the host while its agent is still running. */
const SYNC_MS = 10_000;

/** Async, unlike the tests' helpers, which would delay every other run's fault. */
const output = async (program, args) => (await promisify(execFile)(program, args)).stdout.trim();

const docker = (...args) => output("docker", args);

/** Only this run's container mounts its record. */
async function containerOf(s, run) {
  const id = await docker("ps", "-q", "--filter", `volume=${recordFolder(s, run)}`);
  if (!id) throw new Error("it has no container just now");
  return id;
}

/** Each throws if its target does not exist at that moment. */
const faults = {
  abort: (_, run, worker) => worker.abort(run.id),
  node: (_, run, worker) => worker.kill(run.signal),
  container: async (s, run) => docker("rm", "-f", await containerOf(s, run)),
  async agent(s, run) {
    const { pid } = readRecord(s, run);
    if (!pid) throw new Error("it has no agent yet");
    if (run.where === "docker") await docker("exec", await containerOf(s, run), "kill", "-9", pid);
    else if (isOurs(s, pid)) process.kill(Number(pid), "SIGKILL");
    else throw new Error("its agent has gone");
  },
};

/** Returns the fault, if it found its target before the run was over. */
async function injectFault(s, run, worker, isOver) {
  if (run.delayMs !== null) await sleep(run.delayMs);
  else while (!isOver() && !readRecord(s, run).waiting) await sleep(20);
  while (!isOver()) {
    try {
      await faults[run.fault](s, run, worker);
      return run.fault;
    } catch {
      // A waiting agent must be hit, and can't be recognised for the moment that its `exec` takes.
      if (run.delayMs !== null) break;
      await sleep(20);
    }
  }
  return undefined;
}

/** Allows the attack once the host has the agent's commits. Returns true if they came too late. */
async function awaitCommits(s, run, isOver) {
  while (!isOver() && !readRecord(s, run).committed) await sleep(20);
  const last = readRecord(s, run).made.at(-1);
  // Git fails while it does not have the commit.
  const holders = () =>
    output("git", ["-C", s.repo, "branch", "--contains", last]).catch(() => undefined);
  const deadline = Date.now() + SYNC_MS;
  while (!isOver()) {
    const isLate = Date.now() >= deadline;
    const isOnHost = Boolean(await holders());
    if (isOnHost || isLate) {
      allowAttack(s, run);
      return !isOnHost;
    }
    await sleep(100);
  }
  return false;
}

/** Has the user make what a host agent will attack. Without that, there is no attack. */
async function withVictim(run, user) {
  const kind = attacks[run.attack]?.victim;
  if (!kind) return run;
  const victim = await user.act(kind);
  return victim ? { ...run, victim } : { ...run, attack: null };
}

async function executeRun({ s, pool, user }, planned, branch) {
  const run = await withVictim(planned, user);
  const folder = recordFolder(s, run);
  mkdirSync(folder, { recursive: true });
  const mounts = [{ hostPath: folder, sandboxPath: folder }];
  const worker = await pool.worker(run.worker);
  let over = false;
  const ended = Promise.race([
    worker.start({
      id: run.id,
      script: agentScript(s, run),
      branchStrategy: { type: run.strategy, ...(run.strategy === "branch" && { branch }) },
      container: run.where === "docker" && dockerOptions(s, { mounts }),
    }),
    sleep(HUNG_MS, { ending: "hung" }, { ref: false }),
  ]).finally(() => {
    over = true;
  });
  const [outcome, injected, syncedLate] = await Promise.all([
    ended,
    run.fault && injectFault(s, run, worker, () => over),
    run.attack && awaitCommits(s, run, () => over),
    ...run.userSteps.map(({ action, delayMs }) => sleep(delayMs).then(() => user.act(action))),
  ]);
  return {
    ...run,
    ...outcome,
    // Otherwise it is whichever branch the user was on when the run began.
    target: run.strategy === "branch" ? branch : outcome.reportedBranch,
    syncedLate,
    injected: injected ?? (worker.killed ? "bystander" : undefined),
  };
}

/** Returns every run with its ending, and the survivor's first count of descriptors. */
export async function executePlan(soak, plan, parallel) {
  const { s, pool, user } = soak;
  // Points the environment, which the workers inherit, at the engine.
  dockerOptions(s);
  // An agent killed in git's housekeeping would leave a lock that is not Sandcastle's.
  s.git("config", "maintenance.auto", "false");

  // So that the earliest attacks have something to destroy.
  for (const action of ["commit", "stash", "branch", "tag"]) await user.act(action);

  const [done, queue] = [[], [...plan]];
  while (queue[0]?.alone) done.push(await executeRun(soak, queue.shift()));
  const { pid } = await pool.worker(SURVIVOR);
  // Connections and pipes close a moment after the run has settled.
  await sleep(500);
  const survivor = { pid, descriptors: countDescriptors(pid) };

  // Agents under `head` share the checkout's files, so they take turns.
  let lastInCheckout = Promise.resolve();
  function execute(run, branch) {
    if (run.strategy !== "head") return executeRun(soak, run, branch);
    lastInCheckout = lastInCheckout.then(() => executeRun(soak, run));
    return lastInCheckout;
  }

  // A lane keeps to one named branch, so that runs take over what killed ones left.
  async function lane() {
    let branch;
    for (let run = queue.shift(); run; run = queue.shift()) {
      branch ??= `soak/${run.id}`;
      const outcome = await execute(run, branch);
      done.push(outcome);
      // An agent killed inside git may leave git's own lock, which only a person should remove.
      const { waiting, attacked } = readRecord(s, run);
      const endedCleanly = outcome.ending === "succeeded" || waiting || attacked;
      if (run.strategy === "branch" && !endedCleanly) branch = undefined;
    }
  }
  await Promise.all(Array.from({ length: parallel }, lane));
  return { done, survivor };
}
