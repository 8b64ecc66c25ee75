// What each run will do, what will be done to it, and what the user will do meanwhile.
import { createHash } from "node:crypto";
import { attacks } from "./attacks.mjs";
import { USER_ACTIONS } from "./user.mjs";

/** The worker that is never killed, so that whatever it leaks adds up. */
export const SURVIVOR = 0;
const KILLABLE = [1, 2, 3];

const FAULTS = [...Array(12).fill(null), "abort", "abort", "abort", "agent", "agent", "node"];
const DOCKER_FAULTS = [...FAULTS, "container", "container", "container"];

const STRATEGIES = ["merge-to-head", "branch"];
const DOCKER_STRATEGIES = [...STRATEGIES, ...STRATEGIES, "head"];

const ATTACK_PERCENT = { host: 25, docker: 45 };

/**
 * The first runs have the repository to themselves. They set the survivor's baseline of
 * descriptors, and show that `head` lands its commits when nothing else moves the branch.
 */
const OPENING = ["merge-to-head", "head"].map((strategy) => ({
  where: "docker",
  strategy,
  worker: SURVIVOR,
  fault: null,
  attack: null,
  userSteps: [],
  alone: true,
}));

function planRun(seed, index) {
  const draw = (what, below) =>
    createHash("sha256").update(`${seed}/${index}/${what}`).digest().readUInt32BE() % below;
  const choose = (what, choices) => choices[draw(what, choices.length)];

  const where = choose("where", ["host", "docker"]);
  const strategy = choose("strategy", where === "docker" ? DOCKER_STRATEGIES : STRATEGIES);
  const fault = choose("fault", where === "docker" ? DOCKER_FAULTS : FAULTS);
  const suited = Object.keys(attacks).filter(
    (name) => attacks[name].where === where && (attacks[name].only ?? strategy) === strategy,
  );
  // On the host, what an agent deleted is rescued after its turn, so its Node has to live.
  const needsSurvivor = (attack) => attack && where === "host";
  const drawn = draw("attacks", 100) < ATTACK_PERCENT[where] ? choose("attack", suited) : null;
  const attack = needsSurvivor(drawn) && fault === "node" ? null : drawn;
  const workers = fault === "node" ? KILLABLE : [SURVIVOR, ...KILLABLE];
  return {
    id: `run${index}`,
    where,
    strategy,
    commits: 1 + draw("commits", 3),
    attack,
    worker: needsSurvivor(attack) ? SURVIVOR : choose("worker", workers),
    fault,
    // With a delay the fault hits whatever step the run has reached, or misses it.
    // Without one the agent waits for it, once it has made its commits and its attack.
    delayMs: choose("timed", [true, false]) ? draw("delay", 2000) : null,
    signal: choose("signal", ["SIGKILL", "SIGKILL", "SIGTERM"]),
    userSteps: [{ action: choose("user", USER_ACTIONS), delayMs: draw("user delay", 2000) }],
  };
}

export const makePlan = (seed, count) =>
  Array.from({ length: count }, (_, index) => ({ ...planRun(seed, index), ...OPENING[index] }));
