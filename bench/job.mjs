// One run of one scenario, in a process of its own. The figures go to descriptor 3.
import { readFileSync, writeSync } from "node:fs";
import { scenarios } from "./scenarios.mjs";

const { name, entries, image, agentFolder } = JSON.parse(process.argv[2]);

/**
 * The longest that the event loop is held from now on. Time in which its thread could have run,
 * but other processes had the cores, is counted apart.
 */
function watchLoop() {
  const queuedMs = () => readFileSync("/proc/thread-self/schedstat", "utf8").split(" ")[1] / 1e6;
  const longest = { heldMs: 0, gapMs: 0 };
  let last = { at: performance.now(), queued: queuedMs() };
  const tick = () => {
    // A wait between the two readings would be booked to the wrong tick.
    const [before, at, queued] = [queuedMs(), performance.now(), queuedMs()];
    longest.gapMs = Math.max(longest.gapMs, at - last.at);
    longest.heldMs = Math.max(longest.heldMs, at - last.at - (queued - last.queued));
    last = { at, queued: before };
  };
  setInterval(tick, 2).unref();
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
const tools = floor ?? (await library());
const loop = process.env.WATCH_LOOP ? watchLoop() : undefined;
const returned = await scenarios[name][floor ? "floor" : "library"](tools);

// At exit, so that work left running in the background counts.
process.on("exit", () => {
  const ms = typeof returned === "number" ? returned : performance.now() - start;
  const [, peakKb] = readFileSync("/proc/self/status", "utf8").match(/VmHWM:\s*(\d+)/);
  writeSync(3, JSON.stringify({ ms, mb: peakKb / 1024, ...loop }));
});
