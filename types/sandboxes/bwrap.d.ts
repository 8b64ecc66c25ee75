// The Bubblewrap sandbox provider.
import type { docker, MountConfig, SandboxOptions } from "../../index.js";

export interface BwrapOptions extends SandboxOptions {
  /** More host paths to expose. Paths can't be remapped, so `sandboxPath` must equal `hostPath`. */
  readonly mounts?: readonly MountConfig[];
  /**
   * Environment variables for every command. The host's are not inherited, and `HOME`, `TMPDIR` and
   * `PATH` can't be set.
   */
  readonly env?: Record<string, string>;
}

/**
 * Runs the host's own programs under Bubblewrap, on Linux or WSL2, with no image or daemon. They
 * can change only the worktree, its git data, `mounts`, and a private `/home/agent` and `/tmp`.
 * The network is the host's. There is no `sudo`.
 *
 * @throws NativeSandboxUnavailableError if this host can't run it.
 */
export declare const bwrap: (options?: BwrapOptions) => ReturnType<typeof docker>;
