// Stops calls and sandboxes when the process exits or gets a signal.
import { fs } from "./addon.js";

/** Windows has no SIGTERM. Its SIGBREAK is Ctrl-Break, and its SIGHUP the window closing. */
const SIGNALS = ["SIGINT", process.platform === "win32" ? "SIGBREAK" : "SIGTERM", "SIGHUP"];

/** How long a signal waits for JavaScript providers to finish starting, sync out and close. */
const SHUTDOWN_TIMEOUT_MS = 150_000;

/** After this long, the user is told what the wait is for. */
const NOTICE_DELAY_MS = 2000;

/** A launcher such as `npx` relays a signal that the terminal has already sent. */
const DUPLICATE_SIGNAL_MS = 1000;

/** The kinds of resource that are running, in the order in which they are stopped. */
const KINDS = ["call", "sandbox", "provider handle"] as const;

interface Resource {
  kind: (typeof KINDS)[number] | "worktree";
  stop?: () => Promise<unknown>;
}

/** The open resources. The map also keeps them from being garbage-collected. */
const live = new Map<object, Resource>();

let signalledAt: number | undefined;
let stopNative = (): string[] => [];

/** `stop` ends what Rust owns, synchronously, and returns notices for the user. */
export function stopAtExit(stop: () => string[]): void {
  stopNative = stop;
}

export function retain(key: object, kind: Resource["kind"], stop?: Resource["stop"]): void {
  live.set(key, { kind, stop });
  updateListeners();
}

export function release(key: object): void {
  live.delete(key);
  updateListeners();
}

/** After a signal, a promise that never settles, so that the script can't go on during shutdown. */
export function hangIfExiting(): Promise<void> | undefined {
  return signalledAt === undefined ? undefined : new Promise(() => {});
}

let listening = { exit: false, signals: false };

/** An open worktree runs nothing, so it needs no signal handlers. */
function isAnyRunning(): boolean {
  for (const { kind } of live.values()) if (kind !== "worktree") return true;
  return false;
}

function updateListeners(): void {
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
  // Only a provider written in JavaScript needs the event loop to clean up.
  const needsLoop = [...live.values()].some(({ kind, stop }) => stop && kind === "provider handle");
  // Always exits asynchronously, so that the script's own listeners for the signal run first.
  if (needsLoop) setTimeout(exit, SHUTDOWN_TIMEOUT_MS);
  void Promise.resolve(needsLoop && stopAll()).then(exit);
}

async function stopAll(): Promise<void> {
  const notice = "Waiting for sandboxes to close. Interrupt again to leave them.";
  setTimeout(warn, NOTICE_DELAY_MS, notice);
  for (const kind of KINDS) {
    const stopping = [...live.values()].filter((resource) => resource.kind === kind);
    await Promise.allSettled(stopping.map((resource) => resource.stop?.()));
  }
}

function onExit(): void {
  for (const notice of stopNative()) warn(notice);
}

/** Writes to stderr synchronously, since the process may be about to exit. */
export function warn(notice: string): void {
  try {
    fs.writeSync(2, `${notice}\n`);
  } catch {
    // The terminal has hung up.
  }
}
