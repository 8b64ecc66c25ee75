// createSandbox() and createWorktree().
import type * as Api from "../index.js";
import { binding, type Handle, type WorktreeHandle } from "./binding.js";
import { invoke, invokeTopLevel } from "./call.js";
import { toNativeOptions } from "./options.js";
import { interactiveOn, runOn } from "./run.js";
import { exec } from "./sandbox-handle.js";
import { release, retain } from "./shutdown.js";

// Node 20 before 20.5 lacks the symbol; the fallback is the one that compilers use.
const asyncDispose: typeof Symbol.asyncDispose =
  Symbol.asyncDispose ?? Symbol.for("Symbol.asyncDispose");

type Closable = Pick<Api.Worktree, "close" | typeof Symbol.asyncDispose>;

function closable(handle: Handle, kind: "sandbox" | "worktree"): Closable {
  const close = async (): Promise<Api.CloseResult> => {
    const closing = invoke((call) => handle.close(call));
    return { preservedWorktreePath: await closing.finally(() => release(handle)) };
  };
  retain(handle, kind, close);
  return { close, [asyncDispose]: async () => void (await close()) };
}

type SandboxSource = Pick<WorktreeHandle, "createSandbox">;

async function openSandbox(from: SandboxSource, options: unknown): Promise<Api.Sandbox> {
  const handle = await invokeTopLevel((call) => from.createSandbox(call, toNativeOptions(options)));
  return {
    ...handle.info,
    run: (options: Api.SandboxRunOptions) => runOn(handle, "sandbox", options),
    async interactive(options) {
      const { runId, commits, exitCode } = await interactiveOn(handle, options);
      return { runId, commits, exitCode };
    },
    exec: (command, options) => exec(invokeTopLevel, handle, command, options),
    ...closable(handle, "sandbox"),
  };
}

export const createSandbox: typeof Api.createSandbox = (options) => openSandbox(binding, options);

export const createWorktree: typeof Api.createWorktree = async (options) => {
  const handle = await invokeTopLevel((call) =>
    binding.createWorktree(call, toNativeOptions(options)),
  );
  const { branch, worktreePath } = handle.info;
  return {
    branch,
    worktreePath,
    run: ((options: Api.WorktreeRunOptions) =>
      runOn(handle, "worktree", options)) as Api.Worktree["run"],
    interactive: (options) => interactiveOn(handle, options),
    createSandbox: (options) => openSandbox(handle, options),
    ...closable(handle, "worktree"),
  };
};
