// Making a call into the addon, and stopping everything when the process ends.
import { writeSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { binding, type Call, type Outcome, type Realm } from "./binding.js";
import { unwrap } from "./outcome.js";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

let realm: Realm | undefined;

/** Calls in progress and open handles. Holding them also keeps them from being collected. */
const live = new Set<object>();

export function newCall(): Call {
  realm ??= new binding.Realm(
    [process.execPath, fileURLToPath(new URL("sweeper.js", import.meta.url))],
    process.env,
    async ([stream, text]) => {
      try {
        if (text) process[stream].write(text);
      } catch {
        // Nobody is reading, which is no reason to stop an agent.
      }
    },
  );
  return new binding.Call(realm, process.cwd(), process.env, hasColour());
}

function hasColour(): boolean {
  const { NO_COLOR, FORCE_COLOR, TERM } = process.env;
  if (FORCE_COLOR !== undefined) return !["0", "false"].includes(FORCE_COLOR);
  return !NO_COLOR && TERM !== "dumb" && process.stdout.isTTY === true;
}

/** Once `signal` is aborted, the call stops its work, and any failure becomes the reason. */
export async function invoke<T>(
  start: (call: Call) => Promise<Outcome<T>>,
  signal?: AbortSignal | null,
): Promise<T> {
  if (signal != null && typeof signal.addEventListener !== "function") {
    throw new Error("signal must be an AbortSignal, such as an AbortController's `signal`");
  }
  if (signal?.aborted) throw signal.reason;
  const call = newCall();
  const abort = (): void => call.abort();
  const forget = signal ? onAbort(signal, abort) : undefined;
  retain(call);
  try {
    return unwrap(await start(call));
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    forget?.();
    release(call);
  }
}

const aborts = new WeakMap<AbortSignal, Set<() => void>>();

function abortAll(this: AbortSignal): void {
  for (const abort of aborts.get(this) ?? []) abort();
}

/** One listener per signal, since Node warns of a leak when many runs share one. */
function onAbort(signal: AbortSignal, abort: () => void): () => void {
  const waiting = aborts.get(signal) ?? new Set();
  aborts.set(signal, waiting.add(abort));
  signal.addEventListener("abort", abortAll);
  return () => {
    waiting.delete(abort);
    if (waiting.size === 0) signal.removeEventListener("abort", abortAll);
  };
}

export function retain(thing: object): void {
  if (live.size === 0) {
    process.on("exit", shutDown);
    for (const signal of SIGNALS) process.on(signal, exitSoon);
  }
  live.add(thing);
}

export function release(thing: object): void {
  if (live.delete(thing) && live.size === 0) {
    process.off("exit", shutDown);
    for (const signal of SIGNALS) process.off(signal, exitSoon);
  }
}

/** After the script's own listeners for the signal have had their turn. */
function exitSoon(): void {
  queueMicrotask(() => process.exit(1));
}

function shutDown(): void {
  for (const notice of realm?.shutDown() ?? []) {
    try {
      writeSync(2, `${notice}\n`);
    } catch {
      // The terminal has hung up.
    }
  }
}
