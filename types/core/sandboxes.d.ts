// The interface of sandbox providers, the factories for custom ones, `noSandbox()` and `docker()`.
import type { ExecResult } from "../generated.js";

export type { ExecResult };

export interface ExecOptions {
  /** Called with each line of stdout as it arrives. The result then has only the output's end. */
  onLine?: (line: string) => void;
  /** The working directory, in the sandbox. Default: the worktree. */
  cwd?: string;
  /** Runs as root. `bwrap()` and `seatbelt()` refuse it. Default false. */
  sudo?: boolean;
  /** Written to the command's stdin, which is then closed. Default: no input. */
  stdin?: string;
  /**
   * Aborted when the command should be killed. A custom provider must read it by name, since a
   * spread doesn't copy it, and then has 5 seconds to kill the command.
   */
  signal?: AbortSignal;
}

export interface InteractiveExecOptions {
  readonly stdin: NodeJS.ReadableStream;
  readonly stdout: NodeJS.WritableStream;
  readonly stderr: NodeJS.WritableStream;
  /** The working directory, in the sandbox. Default: the worktree. */
  readonly cwd?: string;
  /** Aborted when the command should be killed. */
  readonly signal?: AbortSignal;
}

/** A running sandbox. */
export interface SandboxHandle {
  /** The worktree's path in the sandbox. */
  readonly worktreePath: string;
  /** Runs `sh -c command`. A non-zero exit code is a result, not a rejection. */
  exec(command: string, options?: ExecOptions): Promise<ExecResult>;
  /** Runs an argv, with no shell, on the given streams. Needed for `interactive()`. */
  interactiveExec?(args: string[], options: InteractiveExecOptions): Promise<{ exitCode: number }>;
  /** Stops the sandbox. The call waits for it for 60 seconds, or 5 after an abort. */
  close(): Promise<void>;
}

export interface NoSandboxHandle extends SandboxHandle {
  interactiveExec(args: string[], options: InteractiveExecOptions): Promise<{ exitCode: number }>;
}

export interface BindMountSandboxHandle extends SandboxHandle {
  /** The provider's name for the sandbox, such as a container's name. */
  readonly sandboxId?: string;
  /** The home folder in the sandbox, where sessions are kept. Default `/home/agent`. */
  readonly sandboxHomedir?: string;
  /** The temporary folder in the sandbox. Default `/tmp`. */
  readonly sandboxTmpdir?: string;
  copyFileIn(hostPath: string, sandboxPath: string): Promise<void>;
  copyFileOut(sandboxPath: string, hostPath: string): Promise<void>;
}

export interface IsolatedSandboxHandle extends SandboxHandle {
  /** The provider's name for the sandbox. */
  readonly sandboxId?: string;
  /** Copies a file or a whole folder. */
  copyIn(hostPath: string, sandboxPath: string): Promise<void>;
  copyFileOut(sandboxPath: string, hostPath: string): Promise<void>;
}

export interface IsolatedCreateOptions {
  /** Environment variables to set for every command. */
  readonly env: Record<string, string>;
  /** Set for `interactive()`, so that a provider with no terminal can refuse before it starts. */
  readonly interactive?: boolean;
}

export interface NoSandboxCreateOptions extends IsolatedCreateOptions {
  /** The worktree's path on the host. */
  readonly worktreePath: string;
}

export interface BindMountCreateOptions extends NoSandboxCreateOptions {
  /** The repository's path on the host. */
  readonly hostRepoPath: string;
  /**
   * The worktree, and then a private git folder that takes the place of the host's. Put each at its
   * `sandboxPath`, in order, and honour `readonly`.
   */
  readonly mounts: { hostPath: string; sandboxPath: string; readonly?: boolean }[];
}

export interface SandboxProviderBase {
  /** Shown in logs and errors. */
  readonly name: string;
  /** Environment variables for every command. No name may also be in the agent's `env`. */
  readonly env: Record<string, string>;
}

/** Runs commands on the host. */
export interface NoSandboxProvider extends SandboxProviderBase {}

/** Runs commands in a sandbox that has the host's worktree mounted. */
export interface BindMountSandboxProvider extends SandboxProviderBase {
  readonly sandboxHomedir?: string | undefined;
}

/** Runs commands in a sandbox that shares no files with the host. */
export interface IsolatedSandboxProvider extends SandboxProviderBase {}

/** A provider with the members that start it, as in `{ ...docker(), create }`. */
export interface StartableProvider extends SandboxProviderBase {
  readonly tag: "bind-mount" | "isolated" | "none";
  create(options: BindMountCreateOptions): Promise<SandboxHandle>;
}

/**
 * What the provider factories return. `Handle` is only a default, so that their results are
 * assignable to one another: `let sandbox = docker(); if (local) sandbox = noSandbox();`.
 */
export interface BuiltProvider<Options extends IsolatedCreateOptions, Handle extends SandboxHandle>
  extends SandboxProviderBase {
  readonly tag: StartableProvider["tag"];
  readonly sandboxHomedir?: string | undefined;
  /** Starts a sandbox, which the caller must close. */
  create<H extends SandboxHandle = Handle>(options: Options): Promise<H>;
}

export type SandboxProvider =
  BindMountSandboxProvider | IsolatedSandboxProvider | NoSandboxProvider | StartableProvider;

export type AnySandboxProvider = SandboxProvider;

export interface BindMountSandboxProviderConfig
  extends Omit<IsolatedSandboxProviderConfig, "create"> {
  readonly sandboxHomedir?: string;
  /** Starts a sandbox, within 120 seconds. If it resolves after an abort, the sandbox is closed. */
  readonly create: (options: BindMountCreateOptions) => Promise<BindMountSandboxHandle>;
}

export interface IsolatedSandboxProviderConfig {
  /** Shown in logs and errors. */
  readonly name: string;
  /** Environment variables for every command. No name may also be in the agent's `env`. */
  readonly env?: Record<string, string>;
  /** Starts a sandbox, within 120 seconds. If it resolves after an abort, the sandbox is closed. */
  readonly create: (options: IsolatedCreateOptions) => Promise<IsolatedSandboxHandle>;
}

/** Makes a provider for a sandbox of your own that can mount host folders. */
export declare const createBindMountSandboxProvider: (
  config: BindMountSandboxProviderConfig,
) => BindMountSandboxProvider & BuiltProvider<BindMountCreateOptions, BindMountSandboxHandle>;

/**
 * Makes a provider for a sandbox of your own that shares no files with the host. The repository is
 * copied in, and commits, uncommitted work and sessions are brought back.
 */
export declare const createIsolatedSandboxProvider: (
  config: IsolatedSandboxProviderConfig,
) => IsolatedSandboxProvider & BuiltProvider<IsolatedCreateOptions, IsolatedSandboxHandle>;

/** The options of every built-in sandbox provider. */
export interface SandboxOptions {
  /** Environment variables for every command. No name may also be in the agent's `env`. */
  readonly env?: Record<string, string>;
  /** How many final characters of streamed stdout and stderr are kept. Default 65536. */
  readonly maxOutputTailChars?: number;
}

export interface NoSandboxOptions extends SandboxOptions {}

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

/** A container that runs beside one sandbox, and is removed with it. */
export interface ServiceOptions {
  /** Pulled if it is missing. Under Docker and Podman, pull a private one yourself. */
  readonly image: string;
  /** The service's own variables. It gets none of the sandbox's. */
  readonly env?: Record<string, string>;
  /** Replaces the image's. A string is split into words, and no shell runs it. */
  readonly command?: string | readonly string[];
  /** Replaces the image's, and drops its command. */
  readonly entrypoint?: string | readonly string[];
  /**
   * Runs in the service until it exits with 0: a shell command, or an argv. Docker and Podman also
   * wait for the port that the image exposes, unless `entrypoint` is given. Default under Docker: the
   * image's health check. `kubernetes()` needs it, and waits for nothing else.
   */
  readonly ready?: string | readonly string[];
  /** A service that takes longer fails the start, with the end of its log. Default 60000. */
  readonly readyTimeoutMs?: number;
}

export interface WithServices {
  /**
   * Services for each sandbox, by host name, which are ready before the hooks run. They share the
   * sandbox's network, so each needs a port of its own.
   */
  readonly services?: Readonly<Record<string, ServiceOptions>>;
}

export interface DockerOptions extends SandboxOptions, WithServices {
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
  /** SELinux relabelling of mounts: shared (`"z"`, the default), private (`"Z"`) or none. */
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
}

/** A container with the worktree at `/home/agent/workspace`, on the engine that `docker` uses. */
export declare const docker: (
  options?: DockerOptions,
) => BuiltProvider<BindMountCreateOptions, BindMountSandboxHandle>;
