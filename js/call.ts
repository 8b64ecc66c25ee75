// Making a call into the addon.
import { fileURLToPath } from "node:url";
import { binding, type Call, type Outcome, type Realm } from "./binding.js";
import { unwrap } from "./outcome.js";
import { release, retain, stopAtExit, unlessExiting } from "./shutdown.js";

let realm: Realm | undefined;
stopAtExit(() => realm?.shutDown() ?? []);

export function newCall(): Call {
  realm ??= new binding.Realm(
    [process.execPath, fileURLToPath(new URL("sweeper.js", import.meta.url))],
    variables(),
    async ([stream, text]) => {
      try {
        if (text) process[stream].write(text);
      } catch {
        // Nobody is reading, which is no reason to stop an agent.
      }
    },
  );
  return new binding.Call(realm, process.cwd(), variables(), hasColour());
}

/** Names and values, each ended by a NUL: one string crosses far quicker than an object. */
function variables(): string {
  let text = "";
  for (const name of Object.keys(process.env)) {
    // A script that replaces `process.env` may put anything in it.
    const value: unknown = process.env[name];
    if (value === undefined || `${name}${String(value)}`.includes("\0")) continue;
    text += `${name}\0${String(value)}\0`;
  }
  return text;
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
  retain(call, "call");
  try {
    return unwrap(await start(call));
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    forget?.();
    release(call);
  }
}

/** Like {@link invoke}, for a script's own calls: a signal aborts them, and they never settle. */
export async function enter<T>(
  start: (call: Call) => Promise<Outcome<T>>,
  signal?: AbortSignal | null,
): Promise<T> {
  const exiting = unlessExiting();
  if (exiting) await exiting;
  const stoppable = (call: Call): Promise<Outcome<T>> => {
    const pending = start(call);
    retain(call, "call", () => {
      call.abort();
      return pending;
    });
    return pending;
  };
  return invoke(stoppable, signal).finally(unlessExiting);
}

const aborts = new WeakMap<AbortSignal, Set<() => void>>();

function abortAll(this: AbortSignal): void {
  for (const abort of aborts.get(this) ?? []) abort();
}

/** One listener per signal, since Node warns of a leak when many runs share one. */
export function onAbort(signal: AbortSignal, abort: () => void): () => void {
  const waiting = aborts.get(signal) ?? new Set();
  aborts.set(signal, waiting.add(abort));
  signal.addEventListener("abort", abortAll);
  return () => {
    waiting.delete(abort);
    if (waiting.size === 0) signal.removeEventListener("abort", abortAll);
  };
}
