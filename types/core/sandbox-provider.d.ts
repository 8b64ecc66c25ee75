// What a sandbox provider is, and how to make one.

export interface ExecOptions {
  /** Gets each line of stdout as it comes. The result then holds only the output's tail. */
  onLine?: (line: string) => void;
  /** Default: the worktree. */
  cwd?: string;
  /** Run as root, where the sandbox has one. */
  sudo?: boolean;
  /** Written and then closed. Default: nothing. */
  stdin?: string;
  /** Aborted when the command should be killed. Built-in sandboxes do so; custom ones may. */
  signal?: AbortSignal;
}

export interface ExecResult {
  readonly stdout: string;
  readonly stderr: string;
  readonly exitCode: number;
}

export interface InteractiveExecOptions {
  readonly stdin: NodeJS.ReadableStream;
  readonly stdout: NodeJS.WritableStream;
  readonly stderr: NodeJS.WritableStream;
  readonly cwd?: string;
  /** Aborted when the command should be killed. Built-in sandboxes do so; custom ones may. */
  readonly signal?: AbortSignal;
}

/** What every running sandbox offers. */
export interface SandboxHandle {
  /** The worktree as commands in the sandbox see it. */
  readonly worktreePath: string;
  /** Runs `sh -c command`. A non-zero exit resolves. */
  exec(command: string, options?: ExecOptions): Promise<ExecResult>;
  /** Runs an argv, with no shell, on the given streams. Needed for `interactive()`. */
  interactiveExec?(args: string[], options: InteractiveExecOptions): Promise<{ exitCode: number }>;
  close(): Promise<void>;
}

export interface NoSandboxHandle extends SandboxHandle {
  interactiveExec(args: string[], options: InteractiveExecOptions): Promise<{ exitCode: number }>;
}

export interface BindMountSandboxHandle extends SandboxHandle {
  readonly sandboxId?: string;
  /** Default `/home/agent`. */
  readonly sandboxHomedir?: string;
  /** Default `/tmp`. */
  readonly sandboxTmpdir?: string;
  copyFileIn(hostPath: string, sandboxPath: string): Promise<void>;
  copyFileOut(sandboxPath: string, hostPath: string): Promise<void>;
}

export interface IsolatedSandboxHandle extends SandboxHandle {
  readonly sandboxId?: string;
  /** Copies a file or a whole folder. */
  copyIn(hostPath: string, sandboxPath: string): Promise<void>;
  copyFileOut(sandboxPath: string, hostPath: string): Promise<void>;
}

export interface IsolatedCreateOptions {
  readonly env: Record<string, string>;
  /** Set when the sandbox is for `interactive()`, so that one with no terminal can refuse first. */
  readonly interactive?: boolean;
}

export interface NoSandboxCreateOptions extends IsolatedCreateOptions {
  /** On the host. */
  readonly worktreePath: string;
}

export interface BindMountCreateOptions extends NoSandboxCreateOptions {
  readonly hostRepoPath: string;
  /** In order: the worktree, the git folder, then read-only covers that protect the host's git. */
  readonly mounts: { hostPath: string; sandboxPath: string; readonly?: boolean }[];
}

export interface SandboxProviderBase {
  readonly name: string;
  /** May share no key with the agent's `env`. */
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
  readonly name: string;
  readonly env?: Record<string, string>;
  readonly sandboxHomedir?: string;
  /** Has 120 seconds. A sandbox that arrives after its caller gave up is closed. */
  readonly create: (options: BindMountCreateOptions) => Promise<BindMountSandboxHandle>;
}

export interface IsolatedSandboxProviderConfig {
  readonly name: string;
  readonly env?: Record<string, string>;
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
