// createSandbox() and createWorktree().
import type { HandleInfo, NativeRunResult } from "../generated.js";
import type {
  AgentCallOptions,
  IterationOptions,
  NetworkOptions,
  RepoOptions,
  SandboxHooks,
  SetupOptions,
  WorktreeBranchStrategy,
} from "./options.js";
import type { OutputFields, OutputInput, WithOutput } from "./output.js";
import type {
  AgentRunResult,
  CloseResult,
  Continuation,
  EntryPoint,
  FixedByResume,
  InteractiveResult,
  SandboxInteractiveResult,
} from "./run.js";
import type { ExecOptions, ExecResult, SandboxProvider } from "./sandboxes.js";

export interface CreateSandboxOptions extends RepoOptions, NetworkOptions {
  /** The branch to work on. No other sandbox or run can use it until `close()`. */
  readonly branch: string;
  /** Where `branch` starts if it doesn't exist yet. Default `HEAD`. */
  readonly baseBranch?: string;
  /** The kind of sandbox to start, such as `docker()`. */
  readonly sandbox: SandboxProvider;
}

export interface SandboxRunOptions extends AgentCallOptions, IterationOptions {}

export interface ResumeSandboxRunResultOptions extends Omit<SandboxRunOptions, FixedByResume> {}

export interface SandboxRunResult extends AgentRunResult {
  /** Continues the last session in the same sandbox. Absent if there is none to continue. */
  readonly resume?: Continuation<ResumeSandboxRunResultOptions, SandboxRunResult>;
  /** Like `resume`, under a new session id. */
  readonly fork?: SandboxRunResult["resume"];
}

export interface SandboxInteractiveOptions extends AgentCallOptions {}

export interface SandboxExecOptions extends Readonly<ExecOptions> {}

/** A sandbox that stays up, with its worktree, until it is closed. */
export interface Sandbox extends HandleInfo {
  /** Runs an agent here, and takes `output` from its answer. */
  run<const O extends OutputInput | undefined>(
    options: SandboxRunOptions & WithOutput<O>,
  ): Promise<SandboxRunResult & OutputFields<O>>;
  /** Runs an agent here. The hooks are not run again. */
  run<const O extends OutputInput | undefined>(
    options: SandboxRunOptions,
  ): Promise<SandboxRunResult>;
  /** Hands this terminal to an agent here. The prompt is optional. */
  interactive(options: SandboxInteractiveOptions): Promise<SandboxInteractiveResult>;
  /** Runs a shell command here. A non-zero exit is returned, not thrown. */
  exec(command: string, options?: SandboxExecOptions): Promise<ExecResult>;
  /** Stops the sandbox. Removes a worktree that it made, unless that has uncommitted work. */
  close(): Promise<CloseResult>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Starts one sandbox for many runs and commands. */
export declare const createSandbox: (options: CreateSandboxOptions) => Promise<Sandbox>;

/** Of `hooks`, only `host.onWorktreeReady` runs here; pass the others to the worktree's calls. */
export interface CreateWorktreeOptions extends RepoOptions {
  /** The worktree's branch: a named one, or a temporary one that is merged back. */
  readonly branchStrategy: WorktreeBranchStrategy;
}

/** The options of `createWorktree()`, with the short form of `branchStrategy`. */
export interface CreateWorktreeInput extends RepoOptions {
  /** The worktree's branch: a named one, or a temporary one that is merged back. */
  readonly branchStrategy: WorktreeBranchStrategy | "merge-to-head";
}

export interface WorktreeRunOptions extends AgentCallOptions, IterationOptions, NetworkOptions {
  /** Where the agent runs, such as `docker()` or `noSandbox()`. */
  readonly sandbox: SandboxProvider;
  /** Shell commands that prepare the sandbox. */
  readonly hooks?: SandboxHooks;
}

export type ResumeWorktreeRunResultOptions = Omit<WorktreeRunOptions, FixedByResume>;

export interface WorktreeRunResult extends AgentRunResult, Pick<NativeRunResult, "branch"> {
  /** Continues the last session in the same worktree. */
  readonly resume?: Continuation<ResumeWorktreeRunResultOptions, WorktreeRunResult>;
  /** Like `resume`, under a new session id. */
  readonly fork?: WorktreeRunResult["resume"];
}

export interface WorktreeInteractiveOptions extends AgentCallOptions, NetworkOptions {
  /** Where the agent runs. Default `noSandbox()`, where its permission prompts stay on. */
  readonly sandbox?: SandboxProvider;
  /** Shell commands that prepare the sandbox. */
  readonly hooks?: SandboxHooks;
}

export interface WorktreeCreateSandboxOptions extends SetupOptions, NetworkOptions {
  /** The kind of sandbox to start, such as `docker()`. */
  readonly sandbox: SandboxProvider;
}

/** A worktree that outlives the sandboxes started on it. */
export interface Worktree extends Omit<HandleInfo, "sandboxId"> {
  /** Runs an agent here, and takes `output` from its answer. */
  run<const O extends OutputInput | undefined>(
    options: WorktreeRunOptions & WithOutput<O>,
  ): Promise<WorktreeRunResult & OutputFields<O>>;
  /** Runs an agent here, in one sandbox for all its iterations. */
  run<const O extends OutputInput | undefined>(
    options: WorktreeRunOptions,
  ): Promise<WorktreeRunResult>;
  /** Hands this terminal to an agent here. The prompt is optional. */
  interactive(options: WorktreeInteractiveOptions): Promise<InteractiveResult>;
  /** Starts a sandbox here. Closing it leaves the worktree. */
  createSandbox(options: WorktreeCreateSandboxOptions): Promise<Sandbox>;
  /** Removes the worktree, unless it has uncommitted work. Its sandboxes are not stopped. */
  close(): Promise<CloseResult>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Makes or reuses a worktree. Under `merge-to-head` it merges after each iteration or session. */
export declare const createWorktree: EntryPoint<
  CreateWorktreeInput,
  CreateWorktreeOptions,
  Worktree
>;
