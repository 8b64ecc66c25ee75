// Asynchronous calls into the addon, with abort signals and shutdown.
import { binding, type Call, type Outcome } from "./binding.js";
import { currentHost, hasColour } from "./host.js";
import { unwrap } from "./outcome.js";
import { hangIfExiting, release, retain } from "./shutdown.js";

export const newCall = (): Call => new binding.Call(currentHost(), hasColour());

/** The aborted calls that are still cleaning up, each with a promise that resolves when it ends. */
const aborted = new Map<Call, Promise<void>>();

/** Waits for aborted calls, which may still be saving work. Resolves to whether there were any. */
export const awaitAborted = async (): Promise<boolean> =>
  (await Promise.all(aborted.values())).length > 0;

/** Makes a call. After `signal` aborts, the call stops, and a failure throws `signal.reason`. */
export async function invoke<T>(
  start: (call: Call) => Promise<Outcome<T>>,
  signal?: AbortSignal | null,
): Promise<T> {
  if (signal != null && typeof signal.addEventListener !== "function") {
    throw new Error("signal must be an AbortSignal, such as an AbortController's `signal`");
  }
  if (signal?.aborted) throw signal.reason;
  const call = newCall();
  let ended = (): void => {};
  const abort = (): void => {
    call.abort();
    const end = new Promise<void>((resolve) => {
      ended = resolve;
    });
    aborted.set(call, end);
  };
  const unsubscribe = signal ? onAbort(signal, abort) : undefined;
  retain(call, "call");
  try {
    return unwrap(await start(call));
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    unsubscribe?.();
    aborted.delete(call);
    ended();
    release(call);
  }
}

/**
 * Like {@link invoke}, for the calls that a script makes directly. A process signal such as SIGINT
 * aborts the call, which then never settles.
 */
export async function invokeTopLevel<T>(
  start: (call: Call) => Promise<Outcome<T>>,
  signal?: AbortSignal | null,
): Promise<T> {
  const exiting = hangIfExiting();
  if (exiting) await exiting;
  const stoppable = (call: Call): Promise<Outcome<T>> => {
    const pending = start(call);
    retain(call, "call", () => {
      call.abort();
      return pending;
    });
    return pending;
  };
  return invoke(stoppable, signal).finally(hangIfExiting);
}

const aborts = new WeakMap<AbortSignal, Set<() => void>>();

function abortAll(this: AbortSignal): void {
  for (const abort of aborts.get(this) ?? []) abort();
}

/**
 * Calls `abort` when `signal` aborts, and returns a function that unsubscribes. It adds one listener
 * per signal, since Node warns of a leak when many runs share a signal.
 */
export function onAbort(signal: AbortSignal, abort: () => void): () => void {
  const waiting = aborts.get(signal) ?? new Set();
  aborts.set(signal, waiting.add(abort));
  signal.addEventListener("abort", abortAll);
  return () => {
    waiting.delete(abort);
    if (waiting.size === 0) signal.removeEventListener("abort", abortAll);
  };
}

export { invokeTopLevel as enter };
