// One run of one scenario, in a process of its own. The figures go to descriptor 3.
import { readFileSync, writeSync } from "node:fs";
import { scenarios } from "./scenarios.mjs";

const { name, step, watchesLoop, entries, image, agentFolder } = JSON.parse(process.argv[2]);

/** Tracks the longest hold of the event loop. Time spent idle, or waiting for a core, is none. */
function watchLoop() {
  const queuedMs = () => readFileSync("/proc/thread-self/schedstat", "utf8").split(" ")[1] / 1e6;
  const idleMs = () => performance.nodeTiming.idleTime;
  const longest = { blockedMs: 0 };
  let last = { at: performance.now(), queued: queuedMs(), idle: idleMs() };
  const tick = () => {
    // A wait between the two readings would be charged to the wrong tick.
    const [before, at, queued, idle] = [queuedMs(), performance.now(), queuedMs(), idleMs()];
    const gap = at - last.at;
    // The two can overlap, so only the larger is taken off.
    const notBlocked = Math.max(queued - last.queued, idle - last.idle);
    longest.blockedMs = Math.max(longest.blockedMs, gap - notBlocked);
    last = { at, queued: before, idle };
  };
  setInterval(tick, 2).unref();
  // No tick follows the final work, which returns the results.
  process.on("exit", tick);
  return longest;
}

async function library() {
  const [root, host, container] = entries;
  const api = await import(root);
  const [{ noSandbox }, { docker }] = [await import(host), await import(container)];
  const mounts = [{ hostPath: agentFolder, sandboxPath: "/usr/local/bin", readonly: true }];
  return {
    ...api,
    agent: api.claudeCode("none", { captureSessions: false }),
    host: noSandbox(),
    container: docker({ imageName: image, mounts }),
  };
}

const floor = entries ? undefined : { ...(await import("./floor.mjs")), image, agentFolder };
const start = performance.now();
const loop = watchesLoop ? watchLoop() : undefined;
const tools = floor ?? (await library());
const returned = await scenarios[name][step ?? (floor ? "floor" : "library")](tools);

// At exit, so that work left running in the background counts.
process.on("exit", () => {
  const ms = typeof returned === "number" ? returned : performance.now() - start;
  const [, peakKb] = readFileSync("/proc/self/status", "utf8").match(/VmHWM:\s*(\d+)/);
  writeSync(3, JSON.stringify({ ms, mb: peakKb / 1024, ...loop }));
});
