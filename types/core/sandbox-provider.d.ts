// The interface of sandbox providers, and the factories for custom ones.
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
  /**
   * Stops the sandbox. It has 60 seconds, or 5 after an abort; then the call goes on without it.
   */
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
   * The worktree, the git folder, and then read-only mounts that keep the sandbox from planting
   * code for the host's git to run. Apply them in order, and honour `readonly`.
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

export interface BindMountSandboxProviderConfig {
  /** Shown in logs and errors. */
  readonly name: string;
  /** Environment variables for every command. No name may also be in the agent's `env`. */
  readonly env?: Record<string, string>;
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
