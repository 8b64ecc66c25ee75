// How long a pod takes to start, and what each live one costs this process. Linux only.
//
//   npm run build && scripts/test-cluster run node --expose-gc bench/kubernetes.mjs [PODS]
//
// On a cluster of your own, set SANDCASTLE_TEST_IMAGE to an image there and leave the script out.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { setMaxListeners } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "@ai-hero/sandcastle";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { commit, shellAgent } from "../__test__/support/shell-agent.mjs";

const PODS = Number(process.argv[2] ?? 50);
const WARM_PODS = 5;
const REPEATS = 7;
const IDLE_SECONDS = 20;

const sandbox = kubernetes({ imageName: process.env.SANDCASTLE_TEST_IMAGE });
const cwd = mkdtempSync(join(tmpdir(), "sandcastle-bench-"));
const git = (...args) => execFileSync("git", args, { cwd });
git("init", "-q", "-b", "main");
git("config", "user.name", "Bench");
git("config", "user.email", "bench@example.com");
for (let n = 0; n < 200; n++) writeFileSync(join(cwd, `file-${n}`), `${n}\n`.repeat(200));
git("add", ".");
git("commit", "-qm", "initial");

const runScript = (script, more) =>
  run({ cwd, sandbox, agent: shellAgent(script), prompt: "work", ...more });

async function timed(work) {
  const start = performance.now();
  await work();
  return Math.round(performance.now() - start);
}

async function median(work) {
  const times = [];
  for (let n = 0; n < REPEATS; n++) times.push(await timed(() => work(n)));
  times.sort((a, b) => a - b);
  return `${times[REPEATS >> 1]} ms (${times[0]} to ${times.at(-1)})`;
}

/** Starts runs whose agents then idle, a few at a time so that only their steady cost is left. */
async function startIdleRuns(count, signal, runs) {
  const one = () =>
    new Promise((onAgentStreamEvent, reject) => {
      const logging = { type: "file", path: join(cwd, ".git", "log"), onAgentStreamEvent };
      runs.push(runScript("echo up; sleep 3000", { signal, logging }).catch(reject));
    });
  for (let left = count; left > 0; left -= WARM_PODS) {
    await Promise.all(Array.from({ length: Math.min(left, WARM_PODS) }, one));
  }
}

async function usage() {
  const before = process.cpuUsage();
  await sleep(IDLE_SECONDS * 1000);
  const { user, system } = process.cpuUsage(before);
  globalThis.gc();
  return {
    "KiB resident": process.memoryUsage.rss() / 1024,
    "open files": readdirSync("/proc/self/fd").length,
    threads: Number(/Threads:\s+(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1]),
    "ms of CPU a minute": ((user + system) / 1000) * (60 / IDLE_SECONDS),
  };
}

async function measureIdleRuns() {
  const [controller, runs] = [new AbortController(), []];
  setMaxListeners(0, controller.signal);
  await startIdleRuns(WARM_PODS, controller.signal, runs);
  const few = await usage();
  await startIdleRuns(PODS, controller.signal, runs);
  const many = await usage();
  controller.abort();
  await Promise.all(runs);
  const each = (key) => [`each live pod, ${key}`, ((many[key] - few[key]) / PODS).toFixed(1)];
  return Object.fromEntries(Object.keys(many).map(each));
}

async function measureTimes() {
  const sandboxes = [];
  const open = async () => sandboxes.push(await sandbox.create({ env: {} }));
  const concurrent = () =>
    Promise.all(Array.from({ length: 20 }, (_, n) => runScript(commit(`${n}`))));
  return {
    "a pod, until it takes commands": await median(open),
    "a command": await median(() => sandboxes[0].exec("true")),
    closing: await median((n) => sandboxes[n].close()),
    "a run with one commit": await median((n) => runScript(commit(`alone-${n}`))),
    "20 such runs at once": `${await timed(concurrent)} ms`,
  };
}

// Memory first: what earlier runs had freed would hide the cost of later ones.
const figures = { ...(await measureIdleRuns()), ...(await measureTimes()) };
assert.equal(Number(git("rev-list", "--count", "--no-merges", "HEAD")), 1 + REPEATS + 20);
rmSync(cwd, { recursive: true });
console.table(figures);
