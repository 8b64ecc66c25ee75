// Times this checkout's build beside the published 0.13.0 and beside the floor. Linux only.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { makeRepo, resetRepo, writeAgent } from "./fixtures.mjs";
import { growth, own, scenarios, usual } from "./scenarios.mjs";

const USAGE = `usage: npm run bench -- [SCENARIO...] [--runs N] [--growth] [--alone] [--unrecorded] [--peer DIR]

  --runs N    how many runs each median is of (5)
  --growth    usual and tenfold sizes, without 0.13.0
  --alone     without 0.13.0
  --unrecorded  also with the history turned off
  --peer DIR  a project that has 0.13.0 installed already

Scenarios: ${Object.keys(scenarios).join(", ")}
Those in Docker need an engine and an image: eval "$(scripts/test-engine)"`;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    runs: { type: "string", default: "5" },
    growth: { type: "boolean" },
    unrecorded: { type: "boolean" },
    alone: { type: "boolean" },
    peer: { type: "string" },
    help: { type: "boolean" },
  },
});
const names =
  positionals.length > 0 ? positionals : Object.keys(flags.growth ? growth : { ...usual, ...own });
const image = process.env.SANDCASTLE_TEST_IMAGE;
const canRun = (name) => name in scenarios && (image || !scenarios[name].needsEngine);
if (flags.help || !(flags.runs >= 1) || !names.every(canRun)) {
  console.error(USAGE);
  process.exit(flags.help ? 0 : 2);
}

const scratch = mkdtempSync(join(tmpdir(), "sandcastle-benchmark-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));
const agentFolder = join(scratch, "bin");
const env = { ...process.env, HOME: scratch, PATH: `${agentFolder}:${process.env.PATH}` };
env.npm_config_userconfig ??= join(homedir(), ".npmrc");
env.npm_config_cache = join(scratch, "npm-cache");
writeAgent(agentFolder);

/** The package's entry points, as a script in `folder` would find them. */
function entriesFrom(folder) {
  const script = `console.log(JSON.stringify(["", "/sandboxes/no-sandbox", "/sandboxes/docker"]
    .map((entry) => import.meta.resolve("@ai-hero/sandcastle" + entry))))`;
  const args = ["--input-type=module", "--eval", script];
  return JSON.parse(execFileSync(process.execPath, args, { cwd: folder }));
}

function installPeer() {
  const folder = join(scratch, "peer");
  mkdirSync(folder);
  const args = ["install", "--silent", "--prefix", folder, "@ai-hero/sandcastle@0.13.0"];
  execFileSync("npm", args, { cwd: folder, stdio: "inherit" });
  return folder;
}

const implementations = {
  ours: entriesFrom(fileURLToPath(new URL("..", import.meta.url))),
  floor: null,
};
if (!flags.growth && !flags.alone)
  implementations.peer = entriesFrom(resolve(flags.peer ?? installPeer()));

if (flags.unrecorded) implementations.unrecorded = implementations.ours;

function runOnce(name, implementation, cwd, options) {
  resetRepo(cwd, env);
  const days = implementation === "unrecorded" ? "0" : "30";
  execFileSync("git", ["config", "sandcastle.historyDays", days], { cwd, env });
  const entries = implementations[implementation];
  const job = fileURLToPath(new URL("job.mjs", import.meta.url));
  const args = [job, JSON.stringify({ name, entries, image, agentFolder, ...options })];
  const stdio = ["ignore", "ignore", "inherit", "pipe"];
  const { status, output } = spawnSync(process.execPath, args, { cwd, env, stdio });
  if (status !== 0) throw new Error(`${name} failed for ${entries?.[0] ?? "the floor"}`);
  return JSON.parse(output[3]);
}

/** The implementations alternate, so that a slow minute is slow for all. */
function measure(name) {
  const repo = join(scratch, name);
  makeRepo(repo, scenarios[name].repo ?? {}, env);
  if (scenarios[name].prepare) runOnce(name, "ours", repo, { step: "prepare" });
  const runs = { ours: [], floor: [], peer: [], unrecorded: [] };
  const lacking = [!scenarios[name].floor && "floor", name in own && "peer"];
  for (let round = 0; round < flags.runs; round++) {
    for (const implementation of Object.keys(implementations)) {
      if (lacking.includes(implementation)) continue;
      runs[implementation].push(runOnce(name, implementation, repo));
    }
  }
  // Watching the event loop takes time itself, so it has runs of its own.
  const length = scenarios[name].isCommand ? 0 : Math.min(flags.runs, 3);
  runs.watched = Array.from({ length }, () => runOnce(name, "ours", repo, { watchesLoop: true }));
  rmSync(repo, { recursive: true });
  return runs;
}

const sorted = (runs, figure) => runs.map((run) => run[figure]).sort((a, b) => a - b);
const median = (runs, figure = "ms") => sorted(runs, figure)[Math.floor(runs.length / 2)];
const shown = (value, unit) => (value ? `${Math.round(value).toLocaleString("en")} ${unit}` : "");
const result = (runs, { isCpuShare }) =>
  isCpuShare ? `${median(runs).toFixed(2)}% CPU` : shown(median(runs), "ms");

const columns = {
  Here: ({ ours }, scenario) => result(ours, scenario),
  Memory: ({ ours }, { isCommand }) => (isCommand ? "" : shown(median(ours, "mb"), "MB")),
  "Loop held": ({ watched }) => shown(sorted(watched, "blockedMs").at(-1), "ms"),
  ...(flags.unrecorded && {
    "Recording adds": ({ ours, unrecorded }) =>
      `${(100 * (median(ours) / median(unrecorded) - 1)).toFixed(1)}%`,
  }),
  Floor: ({ floor }) => shown(median(floor), "ms"),
  ...(implementations.peer && {
    "0.13.0": ({ peer }, scenario) => result(peer, scenario),
    "Its memory": ({ peer }) => shown(median(peer, "mb"), "MB"),
    Ratio: ({ ours, peer }, { isCpuShare }) =>
      isCpuShare || peer.length === 0 ? "" : `${(median(peer) / median(ours)).toFixed(1)}x`,
  }),
};
const row = ([first, ...rest]) =>
  console.log(`| ${[first.padEnd(21), ...rest.map((cell) => cell.padStart(12))].join(" | ")} |`);

row(["Scenario", ...Object.keys(columns)]);
row(["---", ...Object.keys(columns).map(() => "---:")]);
for (const name of names) {
  const runs = measure(name);
  row([`\`${name}\``, ...Object.values(columns).map((cell) => cell(runs, scenarios[name]))]);
}
