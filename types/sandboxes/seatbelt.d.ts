// The Seatbelt sandbox provider.
import type { BwrapOptions, bwrap } from "./bwrap.js";

export interface SeatbeltOptions extends BwrapOptions {}

/**
 * Runs the host's own programs under `sandbox-exec`, on macOS 14 or later. They can change only the
 * worktree, its git data, `mounts`, and a private home and temporary folder. The network is the
 * host's. There is no `sudo`.
 *
 * @throws NativeSandboxUnavailableError if this host can't run it.
 */
export declare const seatbelt: (options?: SeatbeltOptions) => ReturnType<typeof bwrap>;
