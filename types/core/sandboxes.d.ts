// The sandboxes that the main entry exports. The others are in `../sandboxes/`.
import type {
  BindMountCreateOptions,
  BindMountSandboxHandle,
  BuiltProvider,
  NoSandboxCreateOptions,
  NoSandboxHandle,
} from "./sandbox-provider.js";

export interface NoSandboxOptions {
  readonly env?: Record<string, string>;
  /** How much of a streamed command's stdout, and of its stderr, is kept. Default 65536. */
  readonly maxOutputTailChars?: number;
}

/** No isolation: the agent runs on the host as you, with your environment. */
export declare const noSandbox: (
  options?: NoSandboxOptions,
) => BuiltProvider<NoSandboxCreateOptions, NoSandboxHandle>;

export interface MountConfig {
  /** Must exist. `~` is your home; a relative path starts at `process.cwd()`. */
  readonly hostPath: string;
  /**
   * `~` is `/home/agent`; a relative path starts at the worktree. A single file can go only under
   * `/home/agent`.
   */
  readonly sandboxPath: string;
  /** Default false. */
  readonly readonly?: boolean;
}

/** A name from capabilities(7) without its `CAP_`, or `ALL`. */
export type LinuxCapability =
  | "ALL"
  | `AUDIT_${"CONTROL" | "READ" | "WRITE"}`
  | "BLOCK_SUSPEND"
  | "BPF"
  | "CHECKPOINT_RESTORE"
  | "CHOWN"
  | `DAC_${"OVERRIDE" | "READ_SEARCH"}`
  | "FOWNER"
  | "FSETID"
  | `IPC_${"LOCK" | "OWNER"}`
  | "KILL"
  | "LEASE"
  | "LINUX_IMMUTABLE"
  | `MAC_${"ADMIN" | "OVERRIDE"}`
  | "MKNOD"
  | `NET_${"ADMIN" | "BIND_SERVICE" | "BROADCAST" | "RAW"}`
  | "PERFMON"
  | `SET${"FCAP" | "GID" | "PCAP" | "UID"}`
  | `SYS_${"ADMIN" | "BOOT" | "CHROOT" | "MODULE" | "NICE" | "PACCT" | "PTRACE" | "RAWIO"}`
  | `SYS_${"RESOURCE" | "TIME" | "TTY_CONFIG"}`
  | "SYSLOG"
  | "WAKE_ALARM";

export interface DockerOptions {
  /**
   * Never pulled, and its entrypoint must stay alive. Default
   * `sandcastle:<name of the repo's folder>`.
   */
  readonly imageName?: string;
  /** Default: yours (1000 on Windows, 0 if rootless). An image with a numeric `USER` must agree. */
  readonly containerUid?: number;
  /** Default: yours (1000 on Windows). */
  readonly containerGid?: number;
  /** How SELinux relabels the mounts: shared (`"z"`, the default), private (`"Z"`) or not. */
  readonly selinuxLabel?: "z" | "Z" | false;
  /** More mounts, after the worktree's. Checked when `docker()` is called. */
  readonly mounts?: readonly MountConfig[];
  /** `HOME` is always `/home/agent`. */
  readonly env?: Record<string, string>;
  /** The networks to join. Default: the engine's. */
  readonly network?: string | readonly string[];
  /** More groups for the container's user, by name or number. */
  readonly groups?: readonly (string | number)[];
  readonly capDrop?: readonly LinuxCapability[];
  /** Each is `host[:target][:permissions]`. */
  readonly devices?: readonly string[];
  /** May be a fraction. Default: no limit. */
  readonly cpus?: number;
  /** Bytes, or a size such as `"2g"`, swap included. Default: no limit. */
  readonly memory?: number | string;
  /** The most processes and threads at once. Default: the engine's. */
  readonly pidsLimit?: number;
  /**
   * Each is a port, or `[address:]hostPort:containerPort[/udp]`. The address is `127.0.0.1` unless
   * you name one, and with a `hostPort` of 0 the engine picks one.
   */
  readonly ports?: readonly (number | string)[];
  /**
   * Folders below `cwd`, such as `node_modules`, of which each container gets an empty one of its
   * own. Git must ignore them.
   */
  readonly privatePaths?: readonly string[];
  /** How much of a streamed command's stdout, and of its stderr, is kept. Default 65536. */
  readonly maxOutputTailChars?: number;
}

/**
 * A container with the worktree at `/home/agent/workspace`, on the engine that the `docker`
 * command would use.
 */
export declare const docker: (
  options?: DockerOptions,
) => BuiltProvider<BindMountCreateOptions, BindMountSandboxHandle>;
