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

type Start<T> = (call: Call) => Promise<Outcome<T>>;

/**
 * Makes a call, without handling process signals. After `signal` aborts, the call stops, and a
 * failure throws `signal.reason`.
 */
export async function invokeUntracked<T>(start: Start<T>, signal?: AbortSignal | null): Promise<T> {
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
  try {
    return unwrap(await start(call));
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    unsubscribe?.();
    aborted.delete(call);
    ended();
  }
}

/** Makes a call, during which a process signal such as SIGINT cleans up and exits. */
export function invoke<T>(start: Start<T>, signal?: AbortSignal | null): Promise<T> {
  return invokeUntracked(tracked(start, false), signal);
}

/**
 * Like {@link invoke}, for the calls that a script makes directly. A process signal also aborts the
 * call, which then never settles.
 */
export async function invokeTopLevel<T>(start: Start<T>, signal?: AbortSignal | null): Promise<T> {
  const exiting = hangIfExiting();
  if (exiting) await exiting;
  return invokeUntracked(tracked(start, true), signal).finally(hangIfExiting);
}

function tracked<T>(start: Start<T>, abortsOnSignal: boolean): Start<T> {
  return async (call) => {
    let pending: Promise<Outcome<T>> | undefined;
    const stop = async (): Promise<unknown> => {
      call.abort();
      return pending;
    };
    retain(call, "call", abortsOnSignal ? stop : undefined);
    try {
      pending = start(call);
      return await pending;
    } finally {
      release(call);
    }
  };
}

const aborts = new WeakMap<AbortSignal, Set<() => void>>();

function abortAll(this: AbortSignal): void {
  for (const abort of aborts.get(this) ?? []) abort();
}

/**
 * Calls `abort` when `signal` aborts, and returns a function that unsubscribes. It adds one
 * listener per signal, since Node warns of a leak when many runs share a signal.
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
