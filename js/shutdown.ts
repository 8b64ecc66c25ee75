// Stopping everything when the process ends.
import { setTimeout as sleep } from "node:timers/promises";
import { fs } from "./addon.js";

/** Windows has no SIGTERM. Its SIGBREAK is Ctrl-Break, and its SIGHUP the window closing. */
const SIGNALS = [
  "SIGINT",
  process.platform === "win32" ? "SIGBREAK" : "SIGTERM",
  "SIGHUP",
] as const;

/** How long a signal waits for sandboxes in JavaScript to start, hand back their work and close. */
const SHUTDOWN_TIMEOUT_MS = 150_000;

/** After this long, the user is told what the wait is for. */
const NOTICE_DELAY_MS = 2000;

/** A launcher such as `npx` relays a signal that the terminal has already sent. */
const DUPLICATE_SIGNAL_MS = 1000;

/** In the order in which they are stopped. */
const KINDS = ["call", "sandbox", "provider handle"] as const;

interface Resource {
  kind: (typeof KINDS)[number] | "worktree";
  stop?: () => Promise<unknown>;
}

/** Holding these also keeps them from being collected. */
const live = new Map<object, Resource>();

let signalledAt: number | undefined;
let stopNative = (): string[] => [];

/** `stop` ends what Rust owns, synchronously, and returns what the user should be told. */
export function stopAtExit(stop: () => string[]): void {
  stopNative = stop;
}

export function retain(thing: object, kind: Resource["kind"], stop?: Resource["stop"]): void {
  live.set(thing, { kind, stop });
  listen();
}

export function release(thing: object): void {
  live.delete(thing);
  listen();
}

/** Never settles once a signal has come, so that a script can't carry on during the wind-down. */
export function hangIfExiting(): Promise<void> | undefined {
  return signalledAt === undefined ? undefined : new Promise(() => {});
}

let listening = { exit: false, signals: false };

/** An idle worktree has nothing running, so with only those, signals stay the script's business. */
function isAnyRunning(): boolean {
  for (const { kind } of live.values()) if (kind !== "worktree") return true;
  return false;
}

function listen(): void {
  if (signalledAt !== undefined) return;
  const exit = live.size > 0;
  const signals = isAnyRunning();
  if (exit !== listening.exit) process[exit ? "on" : "off"]("exit", onExit);
  if (signals !== listening.signals) {
    for (const signal of SIGNALS) process[signals ? "on" : "off"](signal, onSignal);
  }
  listening = { exit, signals };
}

function onSignal(): void {
  const exit = (): never => process.exit(1);
  if (signalledAt !== undefined) {
    if (Date.now() - signalledAt > DUPLICATE_SIGNAL_MS) exit();
    return;
  }
  signalledAt = Date.now();
  // Only a provider in JavaScript, a cloud's for one, needs the event loop to clean up.
  const needsLoop = [...live.values()].some(({ kind, stop }) => stop && kind === "provider handle");
  // Either way after the script's own listeners for the signal have had their turn.
  void Promise.race(needsLoop ? [stopAll(), sleep(SHUTDOWN_TIMEOUT_MS)] : [undefined]).then(exit);
}

async function stopAll(): Promise<void> {
  setTimeout(
    warn,
    NOTICE_DELAY_MS,
    "Waiting for sandboxes to close. Interrupt again to leave them.",
  );
  for (const kind of KINDS) {
    const stopping = [...live.values()].filter((thing) => thing.kind === kind);
    await Promise.allSettled(stopping.map((thing) => thing.stop?.()));
  }
}

function onExit(): void {
  for (const notice of stopNative()) warn(notice);
}

/** Synchronous, since the process may be about to end. */
export function warn(notice: string): void {
  try {
    fs.writeSync(2, `${notice}\n`);
  } catch {
    // The terminal has hung up.
  }
}
