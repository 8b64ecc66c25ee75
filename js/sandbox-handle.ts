// Converts sandbox handles: built-in ones for the user, and the user's own for Rust.
import type * as Api from "../index.js";
import type { Call, ExecChannel, Executor, Pending, RunningSandbox } from "./binding.js";
import { binding } from "./binding.js";
import { invoke } from "./call.js";
import { implementedBy, isObject, method, notify, type PlainObject } from "./methods.js";
import { release, retain, warn } from "./shutdown.js";
import { withTerminal } from "./terminal.js";

export function exec(
  invoker: typeof invoke,
  executor: Executor,
  command: string,
  options?: Api.ExecOptions,
): Promise<Api.ExecResult> {
  const native = isObject(options) && {
    ...options,
    onLine: method<string[]>(options, "onLine", (onLine, lines) => {
      for (const line of lines) notify(onLine, line);
    }),
  };
  return invoker((call) => executor.exec(call, command, native || options), signalOf(options));
}

const withoutUndefined = <T extends object>(object: T): T =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)) as T;

type BuiltInHandle = Required<Api.SandboxHandle> & Api.BindMountSandboxHandle;

export function builtInHandle(sandbox: RunningSandbox, invoker = invoke): BuiltInHandle {
  const interactiveExec: Api.NoSandboxHandle["interactiveExec"] = async (args, options) => {
    const start = (call: Call): Pending<number> =>
      withTerminal(call, (tty) => sandbox.interactiveExec(call, args, options.cwd, tty), options);
    return { exitCode: await invoker(start, signalOf(options)) };
  };
  return {
    ...withoutUndefined(sandbox.info),
    ...implementedBy<Omit<BuiltInHandle, "worktreePath" | "close">>(sandbox, {
      exec: (command, options) => exec(invoker, sandbox, command, options),
      interactiveExec,
      copyFileIn: (from, to) => invoker((call) => sandbox.copyFileIn(call, from, to)),
      copyFileOut: (from, to) => invoker((call) => sandbox.copyFileOut(call, from, to)),
    }),
    close: () => invoker((call) => sandbox.close(call)).finally(() => release(sandbox)),
  };
}

/** The handles that users' providers returned, until they are closed. */
const originals = new Map<number, PlainObject>();
let lastKey = 0;

/** The user's own handle if `sandbox` wraps one, since their code may use its extra members. */
export function userHandle(sandbox: RunningSandbox, key: number | null): unknown {
  const original = originals.get(key ?? 0);
  // Session stores call `copyFileIn`, so an isolated handle, which has `copyIn`, is wrapped.
  return original?.copyFileIn ? original : builtInHandle(sandbox);
}

type ExecArgs = [command: string | string[], options: PlainObject, channel: ExecChannel];

/** A handle that Rust may use but not close. */
export function toBorrowedHandle(handle: unknown): unknown {
  if (!isObject(handle)) return handle;
  const { worktreePath, sandboxId, sandboxHomedir, sandboxTmpdir } = handle;
  return {
    ...{ worktreePath, sandboxId, sandboxHomedir, sandboxTmpdir },
    exec: method<ExecArgs>(handle, "exec", (call, [command, options, channel]) => {
      const onLine = channel.wantsLines ? (line: unknown) => channel.line(String(line)) : undefined;
      return call(command, withSignal({ ...options, onLine }, channel));
    }),
    interactiveExec: method<ExecArgs>(handle, "interactiveExec", (call, [argv, rest, channel]) => {
      const { stdin, stdout, stderr } = process;
      return call(argv, withSignal({ ...rest, stdin, stdout, stderr }, channel));
    }),
    copyFileIn: method(handle, "copyIn") ?? method(handle, "copyFileIn"),
    copyFileOut: method(handle, "copyFileOut"),
  };
}

/** The handle that a user's `create` returns, which Rust is to close. */
export async function toOwnedHandle(creating: Promise<unknown>): Promise<unknown> {
  const key = ++lastKey;
  let closing: Promise<unknown> | undefined;
  const close = (): Promise<unknown> => {
    closing ??= creating
      .then(
        (handle) => (handle as Partial<Api.SandboxHandle> | undefined)?.close?.(),
        () => {},
      )
      // Reported here, since Rust doesn't await the `close` of a sandbox that started too late.
      .catch((error: unknown) => {
        const reason = error instanceof Error ? error.message : error;
        warn(binding.hideSecrets(`The sandbox could not be closed: ${reason}`));
      })
      .finally(() => {
        originals.delete(key);
        release(creating);
      });
    return closing;
  };
  retain(creating, "provider handle", close);
  const handle = await creating.catch((error: unknown) => {
    release(creating);
    throw error;
  });
  if (!isObject(handle)) {
    release(creating);
    return handle;
  }
  originals.set(key, handle);
  return { ...(toBorrowedHandle(handle) as PlainObject), key, close };
}

/**
 * Adds `signal`, which is created on first use: Rust waits for a cancelled command only if its
 * provider read the signal. It is not enumerable, since a provider that spreads the options into
 * `spawn()` would get an `error` event that it doesn't handle.
 */
function withSignal(options: PlainObject, channel: ExecChannel): PlainObject {
  let controller: AbortController | undefined;
  const get = (): AbortSignal => {
    if (!controller) {
      controller = new AbortController();
      void channel.watch().then((cancelled) => cancelled && controller?.abort());
    }
    return controller.signal;
  };
  return Object.defineProperty({ ...withoutUndefined(options), [SIGNAL]: get }, "signal", { get });
}

/** An enumerable key for the signal's getter, which survives a spread. */
const SIGNAL = Symbol("signal");

/** An exec's signal, even if a wrapping provider has spread the options. */
export function signalOf(options?: { signal?: AbortSignal }): AbortSignal | undefined {
  return options?.signal ?? (options as { [SIGNAL]?: () => AbortSignal } | undefined)?.[SIGNAL]?.();
}
