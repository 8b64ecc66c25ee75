// Executes a plan: hands runs to workers, and injects their faults.
import { execFile } from "node:child_process";
import { mkdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { countDescriptors, isOurs } from "../../__test__/support/proc.mjs";
import { dockerOptions } from "../../__test__/support/sandboxes/docker.mjs";
import { agentScript, readRecord, recordFolder } from "./agent.mjs";
import { SURVIVOR } from "./plan.mjs";

const HUNG_MS = 300_000;

/** Async, unlike the tests' `dockerCli`, which would delay every other run's fault. */
const docker = async (...args) => (await promisify(execFile)("docker", args)).stdout.trim();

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
  if (isOver()) return undefined;
  try {
    await faults[run.fault](s, run, worker);
    return run.fault;
  } catch {
    return undefined;
  }
}

async function executeRun(s, pool, run, branch) {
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
  const injected = run.fault ? await injectFault(s, run, worker, () => over) : undefined;
  const outcome = await ended;
  const target = run.strategy === "branch" ? branch : "main";
  return {
    ...run,
    ...outcome,
    target,
    injected: injected ?? (worker.killed ? "bystander" : undefined),
  };
}

/** Returns every run with its ending, and the survivor's first count of descriptors. */
export async function executePlan(s, pool, [first, ...queue], parallel) {
  // Points the environment, which the workers inherit, at the engine.
  dockerOptions(s);
  // An agent killed in git's housekeeping would leave a lock that is not Sandcastle's.
  s.git("config", "maintenance.auto", "false");

  const done = [await executeRun(s, pool, first)];
  const { pid } = await pool.worker(SURVIVOR);
  // Connections and pipes close a moment after the run has settled.
  await sleep(500);
  const survivor = { pid, descriptors: countDescriptors(pid) };

  // A lane keeps to one named branch, so that runs take over what killed ones left.
  async function lane() {
    let branch;
    for (let run = queue.shift(); run; run = queue.shift()) {
      branch ??= `soak/${run.id}`;
      const outcome = await executeRun(s, pool, run, branch);
      done.push(outcome);
      // An agent killed inside git may leave git's own lock, which only a person should remove.
      const endedCleanly = outcome.ending === "succeeded" || readRecord(s, run).waiting;
      if (run.strategy === "branch" && !endedCleanly) branch = undefined;
    }
  }
  await Promise.all(Array.from({ length: parallel }, lane));
  return { done, survivor };
}
