// Makes a sandbox provider from an SDK adapter. `src/cloud/` is the other side.
import type * as Api from "../../index.js";
import type { Call, Callback, Outcome, Pending, RunningSandbox } from "../binding.js";
import { binding as addon } from "../binding.js";
import { invokeUntracked } from "../call.js";
import { createIsolatedSandboxProvider } from "../providers.js";
import { builtInHandle, signalOf } from "../sandbox-handle.js";
import { type CreateRequest, type Machine, type RunOptions, statusOf } from "./machine.js";

interface CloudProgram {
  sendOutput(isStderr: boolean, text: string): void;
  nextInput(): Promise<string | null>;
  finished(): Promise<void>;
}

type ProgramSpec = { argv: string[]; sudo: boolean; hasStdin: boolean };

export const binding = addon as typeof addon & {
  checkVercelOptions(options: unknown): Outcome<void>;
  checkDaytonaOptions(options: unknown): Outcome<void>;
  startCloudSandbox(call: Call, adapter: object, options: object): Pending<RunningSandbox>;
  runOnCloudTerminal(call: Call, sandbox: RunningSandbox, session: object): Pending<number>;
};

interface Cloud {
  name: string;
  options: Api.NoSandboxOptions | undefined;
  /** Values to hide in the SDK's errors, besides those of `env`. */
  secrets(): unknown[];
  /** Loads the SDK and refuses options that can't work. It creates nothing in the cloud. */
  prepare(options: Api.IsolatedCreateOptions): Promise<CreateRequest>;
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

async function open(
  cloud: Cloud,
  options: Api.IsolatedCreateOptions,
): Promise<Api.IsolatedSandboxHandle> {
  const request = await cloud.prepare(options);
  let machine!: Machine;
  const keep = (found: Machine | undefined): string | undefined => {
    if (found) machine = found;
    return found?.id;
  };
  const adapter = {
    create: sdkCallback(() => request.create().then(keep)),
    find: sdkCallback(() => request.find().then(keep)),
    workspace: sdkCallback(() => machine.workspace()),
    run: programCallback((argv, options) => machine.run(argv, options)),
    upload: sdkCallback((path: string, content: Buffer) => machine.upload(path, content)),
    download: sdkCallback((path: string) => machine.download(path)),
    destroy: sdkCallback(() => machine.destroy().catch(ignoreGone)),
    disconnect: sdkCallback(() => request.disconnect?.()),
  };
  const secrets = [...cloud.secrets(), ...Object.values(options.env)];
  const sandbox = await invokeUntracked((call) =>
    binding.startCloudSandbox(call, adapter, {
      name: cloud.name,
      secrets: secrets.filter((secret) => typeof secret === "string"),
      maxOutputTailChars: cloud.options?.maxOutputTailChars,
      streamsStdin: request.streamsStdin,
    }),
  );

  // Untracked, since exiting on a signal would stop the script from closing its own handle.
  const { copyFileIn, interactiveExec: _, ...handle } = builtInHandle(sandbox, invokeUntracked);
  const interactiveExec: Api.SandboxHandle["interactiveExec"] = async (args, streams) => {
    const attach = programCallback((argv, { signal }) =>
      machine.attach?.(argv, { ...streams, signal }),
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

/** Wraps a call to the SDK for Rust, which redacts the error's message and drops the rest. */
function sdkCallback<Args extends unknown[]>(call: (...args: Args) => unknown): Callback<Args> {
  return async (args) => {
    try {
      return await call(...args);
    } catch (error) {
      const { message = String(error), cause } = Object(error) as Partial<Error>;
      // `fetch failed` has its reason only in `cause`.
      throw new Error(cause instanceof Error ? `${message} (${cause.message})` : message);
    }
  };
}

function programCallback(
  run: (argv: string[], options: RunOptions) => unknown,
): Callback<[ProgramSpec, CloudProgram]> {
  return sdkCallback(({ argv, sudo, hasStdin }, program) => {
    const controller = new AbortController();
    void program.finished().then(() => controller.abort());
    return run(argv, {
      sudo,
      hasStdin,
      signal: controller.signal,
      onOutput: (stream, text) => program.sendOutput(stream === "stderr", text),
      async feedStdin(write) {
        for (let isOpen = hasStdin; isOpen; ) {
          const line = await program.nextInput();
          isOpen = line !== null;
          await write(line ?? "\n");
        }
        return new Promise(() => {});
      },
    });
  });
}
