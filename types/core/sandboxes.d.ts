// The sandboxes that the main entry exports. The others are in `../sandboxes/`.
import type {
  BindMountCreateOptions,
  BindMountSandboxHandle,
  BuiltProvider,
  NoSandboxCreateOptions,
  NoSandboxHandle,
} from "./sandbox-provider.js";

export interface NoSandboxOptions {
  /** Environment variables for every command. No name may also be in the agent's `env`. */
  readonly env?: Record<string, string>;
  /**
   * How many final characters of a streamed command's stdout and stderr are kept. Default 65536.
   */
  readonly maxOutputTailChars?: number;
}

/**
 * No isolation: the agent runs on the host as you, with your environment. Under `run()` its
 * permission prompts are off, so nothing confines it.
 */
export declare const noSandbox: (
  options?: NoSandboxOptions,
) => BuiltProvider<NoSandboxCreateOptions, NoSandboxHandle>;

export interface MountConfig {
  /** A file or folder that exists. `~` is your home; a relative path starts at `process.cwd()`. */
  readonly hostPath: string;
  /**
   * Where it appears in the sandbox. `~` is `/home/agent`; a relative path starts at the worktree.
   * A single file can go only under `/home/agent`.
   */
  readonly sandboxPath: string;
  /** Mounts it read-only. Default false. */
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
   * The image, which is never pulled. Its entrypoint must keep running, as `sleep infinity` does.
   * Default `sandcastle:<name of the repo's folder>`.
   */
  readonly imageName?: string;
  /**
   * The user id that commands run as. An image with a numeric `USER` must have the same one. As 0,
   * `IS_SANDBOX` defaults to `1`, which Claude Code needs to skip permissions as root. Default:
   * yours (1000 on Windows, 0 with a rootless engine).
   */
  readonly containerUid?: number;
  /** The group id that commands run as. Default: yours (1000 on Windows, 0 if rootless). */
  readonly containerGid?: number;
  /**
   * How SELinux relabels the mounts: shared (`"z"`), private (`"Z"`) or not at all (`false`).
   * Default `"z"`.
   */
  readonly selinuxLabel?: "z" | "Z" | false;
  /** More mounts, after the worktree's. They are checked when the provider is created. */
  readonly mounts?: readonly MountConfig[];
  /**
   * Environment variables for every command. The host's are not inherited, and `HOME` is always
   * `/home/agent`. No name may also be in the agent's `env`.
   */
  readonly env?: Record<string, string>;
  /** The networks to join, or one mode such as `"none"` or `"host"`. Default: the engine's. */
  readonly network?: string | readonly string[];
  /** More groups for the container's user, by name or number. */
  readonly groups?: readonly (string | number)[];
  /** Linux capabilities to drop. Default: none. */
  readonly capDrop?: readonly LinuxCapability[];
  /** Host devices to add. Each is `host[:target][:permissions]` or a CDI name. */
  readonly devices?: readonly string[];
  /** How many CPUs the container may use, such as 0.5. Default: no limit. */
  readonly cpus?: number;
  /**
   * The memory limit, swap included: bytes, or a size such as `"2g"`, of at least `"6m"`. The units
   * `k`, `m`, `g` and `t` are powers of 1024. Default: no limit.
   */
  readonly memory?: number | string;
  /** The most processes and threads at once. Default: the engine's. */
  readonly pidsLimit?: number;
  /**
   * Ports to publish on the host. Each is a port, or `[address:]hostPort:containerPort[/udp]`. The
   * address defaults to `127.0.0.1`, and an IPv6 one goes in brackets. A `hostPort` of 0 picks a
   * free port; one that is taken fails the start. Refused with the networks `"host"` and `"none"`.
   */
  readonly ports?: readonly (number | string)[];
  /**
   * Folders below `cwd`, such as `node_modules`, that each container gets as an empty volume of its
   * own, so that an install never overwrites the host's. The container doesn't see what
   * `copyToWorktree` puts there.
   *
   * Git must ignore them. Wildcards are refused, as is a path that has tracked files, is a file or
   * a symlink, or is the `sandboxPath` of a mount.
   */
  readonly privatePaths?: readonly string[];
  /**
   * How many final characters of a streamed command's stdout and stderr are kept. Default 65536.
   */
  readonly maxOutputTailChars?: number;
}

/**
 * A container with the worktree at `/home/agent/workspace`, on the engine that the `docker`
 * command would use.
 */
export declare const docker: (
  options?: DockerOptions,
) => BuiltProvider<BindMountCreateOptions, BindMountSandboxHandle>;
