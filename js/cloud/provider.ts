// Makes a sandbox provider from an SDK adapter. `src/cloud.rs` is the other side.
import { createRequire } from "node:module";
import type * as Api from "../../index.js";
import type { Call, Callback, Outcome, Pending, RunningSandbox } from "../binding.js";
import { binding as addon } from "../binding.js";
import { invokeUntracked } from "../call.js";
import { createIsolatedSandboxProvider } from "../providers.js";
import { builtInHandle, signalOf } from "../sandbox-handle.js";

type ProgramSpec = { argv: string[]; sudo: boolean; hasStdin: boolean };
type CreateOptions = Api.IsolatedCreateOptions;
export type Stream = "stdout" | "stderr";

export interface RunOptions extends ProgramSpec {
  /** Aborted once no more output is wanted. It doesn't kill the program. */
  signal: AbortSignal;
  /** Calls `write` with each line for stdin. It settles only if a write fails. */
  feedStdin(write: (line: string) => Promise<void>): Promise<never>;
  onOutput(stream: Stream, text: string): void;
}

export interface Machine {
  id: string;
  workspace(): Promise<string>;
  /** Starts a program, and resolves when its output ends. Only lines of text have to arrive intact. */
  run(options: RunOptions): Promise<void>;
  upload(path: string, content: Buffer): Promise<void>;
  download(path: string): Promise<Buffer>;
  /** Runs a program on a PTY until it ends. */
  attach?(argv: string[], options: Api.InteractiveExecOptions): Promise<void>;
  destroy(): Promise<void>;
}

/** A request for one machine, ready to send. */
export interface CreateRequest {
  /** Whether the SDK can write to a running program's stdin. */
  streamsStdin: boolean;
  create(): Promise<Machine>;
  /** Finds a machine that a failed `create` left behind. */
  find(): Promise<Machine | undefined>;
  /** Closes the SDK's own connections. */
  disconnect?(): Promise<void>;
}

/** The HTTP status of either SDK's error, or 0. */
export function statusOf(error: unknown): number {
  const failure = error as { statusCode?: number; response?: { status?: number } } | undefined;
  return failure?.statusCode ?? failure?.response?.status ?? 0;
}

interface CloudProgram {
  sendOutput(isStderr: boolean, text: string): void;
  nextInput(): Promise<string | null>;
  finished(): Promise<void>;
}

export const binding = addon as typeof addon & {
  checkVercelOptions(options: unknown): Outcome<void>;
  checkDaytonaOptions(options: unknown): Outcome<void>;
  hideValues(text: string, values: string[]): string;
  startCloudSandbox(call: Call, adapter: object): Pending<RunningSandbox>;
  runOnCloudTerminal(call: Call, sandbox: RunningSandbox, session: object): Pending<number>;
};

interface Cloud {
  name: string;
  options: Api.NoSandboxOptions | undefined;
  /** Values to hide in the SDK's errors, besides those of `env`. */
  secrets(): unknown[];
  /** Loads the SDK and refuses options that can't work. It creates nothing in the cloud. */
  prepare(options: CreateOptions): Promise<CreateRequest>;
}

/**
 * The SDKs need Node's event loop to clean up, so this is a JavaScript provider: after a signal,
 * the process waits for a run to close its handle.
 */
export const cloudProvider = (cloud: Cloud): ReturnType<typeof createIsolatedSandboxProvider> =>
  createIsolatedSandboxProvider({
    name: cloud.name,
    env: cloud.options?.env,
    create: (options) => open(cloud, { ...options, env: options?.env ?? {} }),
  });

export function noTerminal(provider: string, remedy: string): Error {
  return new Error(`The ${provider} sandbox provider does not support interactiveExec. ${remedy}`);
}

async function open(cloud: Cloud, options: CreateOptions): Promise<Api.IsolatedSandboxHandle> {
  const request = await cloud.prepare(options);
  const secrets = [...cloud.secrets(), ...Object.values(options.env)];
  const sdkCallback =
    <Args extends unknown[]>(call: (...args: Args) => unknown): Callback<Args> =>
    async (args) => {
      try {
        return await call(...args);
      } catch (error) {
        throw redacted(error, cloud.name, secrets);
      }
    };
  let machine!: Machine;
  const keep = (found: Machine | undefined): string | undefined => {
    if (found) machine = found;
    return found?.id;
  };
  const adapter = {
    name: cloud.name,
    maxOutputTailChars: cloud.options?.maxOutputTailChars,
    streamsStdin: request.streamsStdin,
    create: sdkCallback(() => request.create().then(keep)),
    find: sdkCallback(() => request.find().then(keep)),
    workspace: sdkCallback(() => machine.workspace()),
    run: sdkCallback((...args: Parameters<typeof runOptions>) => machine.run(runOptions(...args))),
    upload: sdkCallback((path: string, content: Buffer) => machine.upload(path, content)),
    download: sdkCallback((path: string) => machine.download(path)),
    destroy: sdkCallback(() => machine.destroy().catch(ignoreGone)),
    disconnect: sdkCallback(() => request.disconnect?.()),
  };
  const sandbox = await invokeUntracked((call) => binding.startCloudSandbox(call, adapter));

  // Untracked, since exiting on a signal would stop the script from closing its own handle.
  const { copyFileIn, interactiveExec: _, ...handle } = builtInHandle(sandbox, invokeUntracked);
  const interactiveExec: Api.SandboxHandle["interactiveExec"] = async (args, streams) => {
    const attach = sdkCallback(({ argv }: ProgramSpec, program: CloudProgram) =>
      machine.attach?.(argv, { ...streams, signal: signalFor(program) }),
    );
    const start = (call: Call): Pending<number> =>
      binding.runOnCloudTerminal(call, sandbox, { args, cwd: streams.cwd, attach });
    return { exitCode: await invokeUntracked(start, signalOf(streams)) };
  };
  return { ...handle, copyIn: copyFileIn, ...(machine.attach && { interactiveExec }) };
}

function ignoreGone(error: unknown): void {
  if (![404, 410].includes(statusOf(error))) throw error;
}

/** An SDK's error may echo the request, so only its status and its redacted message are kept. */
function redacted(error: unknown, provider: string, secrets: unknown[]): Error {
  const { message = String(error), cause } = Object(error) as Partial<Error>;
  // `fetch failed` has its reason only in `cause`.
  const text = cause instanceof Error ? `${message} (${cause.message})` : `${message}`;
  const values = secrets.filter((secret) => typeof secret === "string");
  const safe = new Error(`${provider}: ${binding.hideValues(text, values)}`);
  return Object.assign(safe, { statusCode: statusOf(error) || undefined });
}

function signalFor(program: CloudProgram): AbortSignal {
  const controller = new AbortController();
  void program.finished().then(() => controller.abort());
  return controller.signal;
}

function runOptions(spec: ProgramSpec, program: CloudProgram): RunOptions {
  return {
    ...spec,
    signal: signalFor(program),
    onOutput: (stream, text) => program.sendOutput(stream === "stderr", text),
    async feedStdin(write) {
      for (let isOpen = spec.hasStdin; isOpen; ) {
        const line = await program.nextInput();
        isOpen = line !== null;
        await write(line ?? "\n");
      }
      return new Promise(() => {});
    },
  };
}

/** The SDK's path. An SDK that is installed but broken fails on import, with its own error. */
export function locateSdk(provider: string, name: string): string {
  try {
    return createRequire(import.meta.url).resolve(name);
  } catch (cause) {
    const message = `${provider}() needs the ${name} package. Install it: npm install ${name}`;
    throw new Error(message, { cause });
  }
}
