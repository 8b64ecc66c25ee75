// Making a call into the addon.
import { binding, type Call, type Outcome } from "./binding.js";
import { currentHost, hasColour } from "./host.js";
import { unwrap } from "./outcome.js";
import { hangIfExiting, release, retain } from "./shutdown.js";

export const newCall = (): Call => new binding.Call(currentHost(), hasColour());

/** The calls that are winding down after an abort, each with a promise of its end. */
const aborted = new Map<Call, Promise<void>>();

/** Waits for those calls, which may be bringing work home. Resolves to whether there were any. */
export const awaitAborted = async (): Promise<boolean> =>
  (await Promise.all(aborted.values())).length > 0;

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
  let ended = (): void => {};
  const abort = (): void => {
    call.abort();
    aborted.set(
      call,
      new Promise((resolve) => {
        ended = resolve;
      }),
    );
  };
  const forget = signal ? onAbort(signal, abort) : undefined;
  retain(call, "call");
  try {
    return unwrap(await start(call));
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    forget?.();
    aborted.delete(call);
    ended();
    release(call);
  }
}

/** Like {@link invoke}, for a script's own calls: a signal aborts them, and they never settle. */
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

export { invokeTopLevel as enter };
