// What each run will do, and what will be done to it.
import { createHash } from "node:crypto";

/** The worker that is never killed, so that whatever it leaks adds up. */
export const SURVIVOR = 0;
const KILLABLE = [1, 2, 3];

const FAULTS = [...Array(12).fill(null), "abort", "abort", "abort", "agent", "agent", "node"];
const DOCKER_FAULTS = [...FAULTS, "container", "container", "container"];

export function makePlan(seed, count) {
  return Array.from({ length: count }, (_, index) => {
    const draw = (what, below) =>
      createHash("sha256").update(`${seed}/${index}/${what}`).digest().readUInt32BE() % below;
    const choose = (what, choices) => choices[draw(what, choices.length)];

    const where = choose("where", ["host", "docker"]);
    const fault = choose("fault", where === "docker" ? DOCKER_FAULTS : FAULTS);
    const run = {
      id: `run${index}`,
      where,
      strategy: choose("strategy", ["merge-to-head", "branch"]),
      commits: 1 + draw("commits", 3),
      worker: choose("worker", fault === "node" ? KILLABLE : [SURVIVOR, ...KILLABLE]),
      fault,
      // With a delay the fault hits whatever step the run has reached, or misses it.
      // Without one the agent waits for it, once it has made its commits.
      delayMs: choose("timed", [true, false]) ? draw("delay", 2000) : null,
      signal: choose("signal", ["SIGKILL", "SIGKILL", "SIGTERM"]),
    };
    // The first run sets the survivor's baseline of descriptors, so it uses every feature.
    const first = { where: "docker", strategy: "merge-to-head", worker: SURVIVOR, fault: null };
    return index === 0 ? { ...run, ...first } : run;
  });
}
