import type {
  BindMountCreateOptions,
  BindMountSandboxHandle,
  BuiltProvider,
  MountConfig,
} from "../../index.js";

export interface SeatbeltOptions {
  /** More host paths to show. Each stays where it is, so `sandboxPath` must equal `hostPath`. */
  readonly mounts?: readonly MountConfig[];
  /** `HOME`, `TMPDIR` and `PATH` are always the sandbox's own. */
  readonly env?: Record<string, string>;
  /** How much of a streamed command's stdout, and of its stderr, is kept. Default 65536. */
  readonly maxOutputTailChars?: number;
}

/**
 * Runs the host's own programs under `sandbox-exec`, on macOS 14 or later. They can change only
 * the worktree, its git data, `mounts`, and a private home and temp folder. This provider has
 * never been run on a Mac.
 * The network is the host's. There is no `sudo`.
 *
 * @throws NativeSandboxUnavailableError if this host can't run it.
 */
export declare const seatbelt: (
  options?: SeatbeltOptions,
) => BuiltProvider<BindMountCreateOptions, BindMountSandboxHandle>;
