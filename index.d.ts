// The public API. Code that type-checks against the published 0.13.0 must type-check here, so:
// - a member that 0.13.0 lacks is optional, since users implement these interfaces;
// - a wider shape goes in an `*Input` type, and the interface that users read keeps its own;
// - the last overload takes that interface, since `Parameters<>` and mocks see only the last;
// - overloaded methods all declare the same type parameters, or a mock's arguments get no types.

// ---- Options that several calls share ----

/** Values for the `{{KEY}}` placeholders of a prompt file. */
export type PromptArgs = Record<string, string | number | boolean>;

export interface PromptOptions {
  /** Sent as it is: no placeholders, no shell blocks. */
  readonly prompt?: string;
  /**
   * A file to use instead of `prompt`, relative to `process.cwd()` (not to `cwd`). Its `{{KEY}}`
   * placeholders are filled once; its ``!`command` `` blocks run in the sandbox every iteration.
   */
  readonly promptFile?: string;
  /** Needs `promptFile`. `SOURCE_BRANCH` and `TARGET_BRANCH` are built in and can't be set. */
  readonly promptArgs?: PromptArgs;
}

export interface AgentCallOptions extends PromptOptions {
  readonly agent: AgentProvider;
  /** A label, shown in the output and used in the names of logs and temporary branches. */
  readonly name?: string;
  /** Wins over `agent.env`, `sandbox.env` and `.sandcastle/.env`. */
  readonly env?: Record<string, string>;
  /** Aborting kills the agent, and then the call rejects with `signal.reason` itself. */
  readonly signal?: AbortSignal;
}

export interface IterationOptions {
  /** How many times the agent may run. Using them all is not an error. Default 1. */
  readonly maxIterations?: number;
  /** Text from the agent that ends the loop. Default `<promise>COMPLETE</promise>`. */
  readonly completionSignal?: string | string[];
  /** Fails the run once the agent has printed no line for this long. Default 600. */
  readonly idleTimeoutSeconds?: number;
  /** How long an agent that signalled completion may stay silent without exiting. Default 60. */
  readonly completionTimeoutSeconds?: number;
  /** Default: a file under `.sandcastle/logs/`. */
  readonly logging?: LoggingOption;
  /** The id of a session on this host to continue. Allows one iteration only. */
  readonly resumeSession?: string;
  /** Continue `resumeSession` under a new id, leaving the original as it was. */
  readonly forkSession?: boolean;
  /** A check that each iteration's commits must pass. Not with the `head` strategy. */
  readonly verify?: VerifyOptions;
  /** Waits out usage limits and overloads, then resumes the same session in the same worktree. */
  readonly retry?: RetryOptions;
  /** Once it is crossed, the agent is stopped and the run rejects with `BudgetExceededError`. */
  readonly budget?: Budget;
}

export interface VerifyOptions {
  /**
   * Runs in the sandbox, on the committed files. Under `merge-to-head` the target's latest commits
   * are merged in first, and the target moves only to a commit on which it passed.
   */
  readonly command: string;
  /** A check that takes longer has failed. Default 600,000. */
  readonly timeoutMs?: number;
  /** How often, per iteration, the agent is asked to mend a failure or a conflict. Default 0. */
  readonly maxRepairs?: number;
}

export interface RetryOptions {
  /** How many times the agent may be started for one prompt, the first time included. */
  readonly attempts: number;
  /** The longest single wait. A limit that resets later fails at once. Default 21,600: 6 hours. */
  readonly maxWaitSeconds?: number;
}

/** Limits for the whole call: all iterations, repairs and retries. */
export interface Budget {
  /** The sum of the four counts in `totalUsage`, so cached tokens count too. */
  readonly tokens?: number;
  /** Only for agents that report a cost. */
  readonly usd?: number;
}

export interface SetupOptions {
  readonly hooks?: SandboxHooks;
  /** Paths in the repo to copy into the worktree. No globs; not with the `head` strategy. */
  readonly copyToWorktree?: string[];
  readonly timeouts?: Timeouts;
}

export interface RepoOptions extends SetupOptions {
  /** The repository to work on. Default `process.cwd()`. */
  readonly cwd?: string;
  /**
   * Let git on the host run filters and merge drivers that an agent could have changed. By default
   * a call that would need one is refused.
   */
  readonly trustRepoGitDrivers?: boolean;
  /** Fills in a worktree's submodules, from your own copies where you have them. Default false. */
  readonly submodules?: boolean;
}

/** Limits for the steps around the agent, in milliseconds. */
export interface Timeouts {
  /** Checking out a new worktree. Default 300000. */
  readonly worktreeCreateMs?: number;
  /** Default 60000. */
  readonly copyToWorktreeMs?: number;
  /** Each git command that prepares the sandbox. Default 10000. */
  readonly gitSetupMs?: number;
  /** Default 30000. */
  readonly commitCollectionMs?: number;
  /** Default 30000. */
  readonly mergeToHostMs?: number;
}

export interface HostHook {
  readonly command: string;
  /** Default 60000. */
  readonly timeoutMs?: number;
}

export interface SandboxHook extends HostHook {
  /** Run as root, where the sandbox has one. */
  readonly sudo?: boolean;
}

/** Shell commands that run in the worktree before the agent. One that fails, fails the call. */
export interface SandboxHooks {
  readonly host?: {
    /** One after another, after `copyToWorktree` and before the sandbox starts. */
    readonly onWorktreeReady?: readonly HostHook[];
    /** Once the sandbox is up. */
    readonly onSandboxReady?: readonly HostHook[];
  };
  readonly sandbox?: {
    /** All at once, inside the sandbox. */
    readonly onSandboxReady?: readonly SandboxHook[];
  };
}

/** Where progress goes. `verbose` adds each raw line of the agent's output. */
export type LoggingOption =
  | {
      readonly type: "file";
      /** Appended to. Missing folders are created. */
      readonly path: string;
      /** Not awaited, and what it throws is ignored. */
      readonly onAgentStreamEvent?: (event: AgentStreamEvent) => void;
      readonly verbose?: boolean;
    }
  | { readonly type: "stdout"; readonly verbose?: boolean };

/** What the agent is doing, as it happens. `iteration` counts from 1. */
export type AgentStreamEvent = { readonly iteration: number; readonly timestamp: Date } & (
  | { readonly type: "text"; readonly message: string }
  | { readonly type: "toolCall"; readonly name: string; readonly formattedArgs: string }
  | { readonly type: "raw"; readonly line: string }
);

// ---- Branch strategies ----

/** Work in the repo's own checkout. The default, except in isolated sandboxes, which refuse it. */
export interface HeadBranchStrategy {
  readonly type: "head";
}

/** Work in a worktree on a temporary branch, then merge that into the repo's current branch. */
export interface MergeToHeadBranchStrategy {
  readonly type: "merge-to-head";
}

/** Work in a worktree on `branch`, and leave the commits there. */
export interface NamedBranchStrategy {
  readonly type: "branch";
  readonly branch: string;
  /** Where `branch` starts if it doesn't exist yet. Default `HEAD`. */
  readonly baseBranch?: string;
}

export type BranchStrategy = HeadBranchStrategy | WorktreeBranchStrategy;
export type WorktreeBranchStrategy = MergeToHeadBranchStrategy | NamedBranchStrategy;
export type BindMountBranchStrategy = BranchStrategy;
export type NoSandboxBranchStrategy = BranchStrategy;
export type IsolatedBranchStrategy = WorktreeBranchStrategy;

/** A strategy, or a string that is short for `{ type }`. */
export type BranchStrategyInput = BranchStrategy | "head" | "merge-to-head";

// ---- Structured output ----

/** A validator that follows Standard Schema v1, as those of Zod, Valibot and ArkType do. */
export interface StandardSchemaV1<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly version: 1;
    readonly vendor: string;
    readonly validate: (
      value: unknown,
    ) => StandardSchemaV1.Result<Output> | Promise<StandardSchemaV1.Result<Output>>;
    /** For inference only; there is no such value at run time. */
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

export declare namespace StandardSchemaV1 {
  type Result<Output> =
    { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

  interface Issue {
    readonly message: string;
    readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
  }

  type InferOutput<Schema extends StandardSchemaV1> = NonNullable<
    Schema["~standard"]["types"]
  >["output"];
}

export interface OutputRetries {
  /** How often to resume the session and ask for a missing or invalid block. Default 0. */
  readonly maxRetries?: number;
}

export interface OutputObjectDefinition<T> extends OutputRetries {
  readonly _tag: "object";
  readonly tag: string;
  readonly schema: StandardSchemaV1<unknown, T>;
}

export interface OutputStringDefinition extends OutputRetries {
  readonly _tag: "string";
  readonly tag: string;
}

/** Gives `result.output`. Allows one iteration only. */
export type OutputDefinition = OutputObjectDefinition<unknown> | OutputStringDefinition;

/**
 * Gives `result.structured`: the trimmed text of each tag, from the latest iteration that has it.
 * A tag that none has is a `StructuredOutputError`.
 */
export interface OutputTags<Tag extends string = string> extends OutputRetries {
  readonly tags: readonly Tag[];
}

export type OutputInput = OutputDefinition | OutputTags;

/**
 * What asking for `O` adds to a result. It adds nothing for `any`, which is what `O` becomes when
 * a mock is compared with an overloaded method, so mocks need no `output`.
 */
export type OutputFields<O> = unknown extends O
  ? unknown
  : O extends OutputObjectDefinition<infer T>
    ? { output: T }
    : O extends OutputStringDefinition
      ? { output: string }
      : O extends OutputTags<infer Tag>
        ? { structured: Record<Tag, string> }
        : unknown;

export interface WithOutput<O> {
  /** Tagged blocks to take from the agent's answer. The prompt must mention the opening tags. */
  readonly output: O;
}

/** Makes a value for the `output` option. The last `<tag>…</tag>` in the answer counts. */
export declare const Output: {
  /** The block is JSON, in a code fence or not, and must pass `schema`. */
  readonly object: <Schema extends StandardSchemaV1>(options: {
    tag: string;
    schema: Schema;
    maxRetries?: number;
  }) => OutputObjectDefinition<StandardSchemaV1.InferOutput<Schema>>;
  /** The block's text, trimmed. */
  readonly string: (options: { tag: string; maxRetries?: number }) => OutputStringDefinition;
};

// ---- Results that several calls share ----

export interface IterationUsage {
  readonly inputTokens: number;
  readonly cacheCreationInputTokens: number;
  readonly cacheReadInputTokens: number;
  readonly outputTokens: number;
}

export interface ContextWindow {
  /** The size of the agent's last request to its model. */
  readonly tokens: number;
  /** The most that the model takes, if the agent reports it. */
  readonly limit?: number;
}

export interface IterationResult {
  readonly sessionId?: string;
  /** The session's file on the host, if it was captured from a sandbox. */
  readonly sessionFilePath?: string;
  readonly usage?: IterationUsage;
  readonly contextWindow?: ContextWindow;
}

/** What a call spent over all its model calls, as far as the agent reports it. */
export interface Spending {
  readonly totalUsage?: IterationUsage;
  readonly costUsd?: number;
}

export interface AgentRunResult extends Spending {
  readonly iterations: IterationResult[];
  /** The signal that ended the loop; undefined if the iterations ran out. */
  readonly completionSignal?: string;
  /** The final answers of all iterations, joined with no separator. */
  readonly stdout: string;
  /** Oldest first. */
  readonly commits: { sha: string }[];
  /** Undefined when logging to stdout. */
  readonly logFilePath?: string;
}

export interface CloseResult {
  /** Set when the worktree was kept because it has uncommitted changes. */
  readonly preservedWorktreePath?: string;
}

/**
 * `resume` or `fork`: one more iteration on the last session, with the same options but for the
 * prompt and `output`, and then with `options` on top.
 */
export type Continuation<Options, Result> = {
  call<const O extends OutputInput | undefined>(
    prompt: string,
    options: Options & WithOutput<O>,
  ): Promise<Result & OutputFields<O>>;
  call<const O extends OutputInput | undefined>(prompt: string, options?: Options): Promise<Result>;
}["call"];

/** The options that a continuation sets itself. */
export type FixedByResume =
  "agent" | "sandbox" | "prompt" | "promptFile" | "resumeSession" | "forkSession" | "maxIterations";

// ---- run() ----

export interface RunOptions<A extends AgentProvider = AgentProvider>
  extends AgentCallOptions,
    IterationOptions,
    RepoOptions {
  readonly agent: A;
  readonly sandbox: SandboxProvider;
  /** Default `head`; `merge-to-head` with `maxParallel` or an isolated sandbox. */
  readonly branchStrategy?: BranchStrategy;
  /**
   * At most this many runs that set it work on the repo at once; the rest queue. It also allows
   * `promptFile` and `prompt` together: the file, then the literal text.
   */
  readonly maxParallel?: number;
  /** A tagged block to take from the agent's answer. The prompt must mention the opening tag. */
  readonly output?: OutputDefinition;
}

/** All that `run()` takes. */
export interface RunInput<A extends AgentProvider = AgentProvider>
  extends Omit<RunOptions<A>, "branchStrategy" | "output"> {
  /** Default `head`; `merge-to-head` with `maxParallel` or an isolated sandbox. */
  readonly branchStrategy?: BranchStrategyInput;
  /** Tagged blocks to take from the agent's answer. The prompt must mention the opening tags. */
  readonly output?: OutputInput;
}

export type ResumeRunResultOptions = Omit<RunInput, FixedByResume>;

export interface RunResult extends AgentRunResult, CloseResult {
  /** The branch that holds the commits: under `merge-to-head`, the one merged into. */
  readonly branch: string;
  /** Continues the last session. Rejects if the agent reported none. */
  readonly resume?: Continuation<ResumeRunResultOptions, RunResult>;
  /** Like `resume`, under a new session id. The branch is not forked. */
  readonly fork?: RunResult["resume"];
}

/** Runs an agent, and returns the JSON that it put in a tag, validated, as `output`. */
export declare function run<T, A extends AgentProvider>(
  options: RunInput<A> & { output: OutputObjectDefinition<T> },
): Promise<RunResult & { output: T }>;
/** Runs an agent, and returns the text that it put in a tag as `output`. */
export declare function run<A extends AgentProvider>(
  options: RunInput<A> & { output: OutputStringDefinition },
): Promise<RunResult & { output: string }>;
/** Runs an agent, and returns the text that it put in each tag as `structured`. */
export declare function run<Tag extends string, A extends AgentProvider>(
  options: RunInput<A> & { output: OutputTags<Tag> },
): Promise<RunResult & { structured: Record<Tag, string> }>;
/**
 * Runs an agent unattended until it signals completion or uses up `maxIterations`. Each iteration
 * gets a fresh sandbox, and runs the hooks again.
 */
export declare function run<A extends AgentProvider>(options: RunInput<A>): Promise<RunResult>;
export declare function run<A extends AgentProvider>(options: RunOptions<A>): Promise<RunResult>;

// ---- interactive() ----

export interface InteractiveOptions extends AgentCallOptions, RepoOptions {
  /** Default `noSandbox()`, where the agent's permission prompts stay on. */
  readonly sandbox?: SandboxProvider;
  /** Default `head`; `merge-to-head` with an isolated sandbox. */
  readonly branchStrategy?: BranchStrategy;
}

/** All that `interactive()` takes. */
export interface InteractiveInput extends Omit<InteractiveOptions, "branchStrategy"> {
  /** Default `head`; `merge-to-head` with an isolated sandbox. */
  readonly branchStrategy?: BranchStrategyInput;
}

export interface SandboxInteractiveResult {
  /** Oldest first. */
  readonly commits: { sha: string }[];
  /** The agent's. A non-zero code is no error, and the commits still land. */
  readonly exitCode: number;
}

export interface InteractiveResult extends SandboxInteractiveResult, CloseResult {
  readonly branch: string;
}

/** Overloads for `Input` and `Options`, as methods so that a mock may take just `Options`. */
export type EntryPoint<Input, Options, Result> = {
  call(options: Input): Promise<Result>;
  call(options: Options): Promise<Result>;
}["call"];

/**
 * Hands this terminal to the agent's own interface until it exits. The prompt is optional; the
 * user is asked for placeholders that `promptArgs` leaves open.
 */
export declare const interactive: EntryPoint<
  InteractiveInput,
  InteractiveOptions,
  InteractiveResult
>;

// ---- createSandbox() ----

export interface CreateSandboxOptions extends RepoOptions {
  /** The branch to work on. No other sandbox or run can use it until `close()`. */
  readonly branch: string;
  /** Where `branch` starts if it doesn't exist yet. Default `HEAD`. */
  readonly baseBranch?: string;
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
export interface Sandbox {
  readonly branch: string;
  /** On the host. */
  readonly worktreePath: string;
  /** The provider's name for it, such as a container's. */
  readonly sandboxId?: string;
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
  /** Stops the sandbox, and removes its worktree if that is clean and not a `Worktree`'s. */
  close(): Promise<CloseResult>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Starts one sandbox for many runs and commands. */
export declare const createSandbox: (options: CreateSandboxOptions) => Promise<Sandbox>;

// ---- createWorktree() ----

/** Of `hooks`, only `host.onWorktreeReady` runs here; pass the others to the worktree's calls. */
export interface CreateWorktreeOptions extends RepoOptions {
  readonly branchStrategy: WorktreeBranchStrategy;
}

/** All that `createWorktree()` takes. */
export interface CreateWorktreeInput extends RepoOptions {
  readonly branchStrategy: WorktreeBranchStrategy | "merge-to-head";
}

export interface WorktreeRunOptions extends AgentCallOptions, IterationOptions {
  readonly sandbox: SandboxProvider;
  readonly hooks?: SandboxHooks;
}

export type ResumeWorktreeRunResultOptions = Omit<WorktreeRunOptions, FixedByResume>;

export interface WorktreeRunResult extends AgentRunResult {
  readonly branch: string;
  /** Continues the last session in the same worktree. */
  readonly resume?: Continuation<ResumeWorktreeRunResultOptions, WorktreeRunResult>;
  /** Like `resume`, under a new session id. */
  readonly fork?: WorktreeRunResult["resume"];
}

export interface WorktreeInteractiveOptions extends AgentCallOptions {
  /** Default `noSandbox()`, where the agent's permission prompts stay on. */
  readonly sandbox?: SandboxProvider;
  readonly hooks?: SandboxHooks;
}

export interface WorktreeCreateSandboxOptions extends SetupOptions {
  readonly sandbox: SandboxProvider;
}

/** A worktree that outlives the sandboxes started on it. */
export interface Worktree {
  readonly branch: string;
  readonly worktreePath: string;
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
  /** Removes the worktree if it is clean. Sandboxes started on it are not stopped. */
  close(): Promise<CloseResult>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Makes or reuses a worktree. Under `merge-to-head` it merges after each iteration or session. */
export declare const createWorktree: EntryPoint<
  CreateWorktreeInput,
  CreateWorktreeOptions,
  Worktree
>;

// ---- Agents ----

export interface AgentCommandOptions {
  readonly prompt: string;
  /** True but for an interactive session on the host. */
  readonly dangerouslySkipPermissions: boolean;
  readonly resumeSession?: string;
  /** Means nothing without `resumeSession`. */
  readonly forkSession?: boolean;
}

export interface PrintCommand {
  /** Run by a shell in the sandbox's worktree. */
  readonly command: string;
  readonly stdin?: string;
}

/**
 * Of each kind but `text` and `tool_call`, the last one wins. An `error` fails the run, unless a
 * later `result` has `recovered`.
 */
export type ParsedStreamEvent =
  | { type: "text"; text: string }
  | { type: "tool_call"; name: string; args: string }
  | { type: "result"; result: string; recovered?: boolean }
  | { type: "session_id"; sessionId: string }
  | { type: "usage"; usage: IterationUsage }
  | { type: "context_window"; contextWindow: ContextWindow }
  | { type: "error"; message: string };

/** How to drive one agent CLI. A plain object: write your own, or spread a built-in one. */
export interface AgentProvider {
  readonly name: string;
  /** May share no key with the sandbox provider's `env`. */
  readonly env: Record<string, string>;
  /** Whether to copy the session out of the sandbox after each iteration. */
  readonly captureSessions: boolean;
  /** Needed for resume, fork and output retries. */
  readonly sessionStorage?: AgentSessionStorage;
  /** The command for one unattended iteration. */
  buildPrintCommand(options: AgentCommandOptions): PrintCommand;
  /** The argv of the agent's own interface. Needed for `interactive()`. */
  buildInteractiveArgs?(options: AgentCommandOptions): string[];
  /** Called with each line of stdout, in order. */
  parseStreamLine(line: string): ParsedStreamEvent[];
  /** Reads a captured session. What it returns wins over the stream's value. */
  parseSessionUsage?(content: string): IterationUsage | undefined;
  /** Reads a captured session. What it returns wins over the stream's value. */
  parseSessionContextWindow?(content: string): ContextWindow | undefined;
}

export interface SessionTransfer {
  hostCwd: string;
  sandboxCwd: string;
  sessionId: string;
  handle: BindMountSandboxHandle;
  /** Set when the session goes in to be forked. */
  forkSession?: boolean;
}

export interface HostSessionLookup {
  /** Undefined if there is no such session. */
  readonly path: string | undefined;
  readonly searchedRoot: string;
}

/** Where an agent keeps its sessions, and how they move in and out of a sandbox. */
export interface AgentSessionStorage {
  captureToHost(transfer: SessionTransfer): Promise<void>;
  resumeIntoSandbox(transfer: SessionTransfer): Promise<void>;
  readHostSession(cwd: string, sessionId: string): Promise<string | undefined>;
  existsOnHost(cwd: string, sessionId: string): Promise<boolean>;
  hostSessionFilePath(cwd: string, sessionId: string): string | undefined;
  /** Looks for the session whatever folder it was started in. */
  findByIdOnHost(sessionId: string): Promise<HostSessionLookup>;
  /** Default true. */
  readonly canFork?: boolean;
}

/** Any string, with `Known` offered as completions. */
export type OpenString<Known extends string> = Known | (string & {});

export type ResumableAgent = AgentProvider & { readonly sessionStorage: AgentSessionStorage };

/** What every built-in agent takes. */
export interface AgentOptions {
  /** More arguments for the agent's command, one argv entry each. `interactive()` gets them too. */
  readonly extraArgs?: readonly string[];
  readonly env?: Record<string, string>;
  /** Whether to copy the session out of the sandbox after each iteration. Default true. */
  readonly captureSessions?: boolean;
}

export interface ClaudeCodeOptions extends AgentOptions {
  /** Passed on unchecked. */
  readonly effort?: OpenString<"low" | "medium" | "high" | "xhigh" | "max">;
  /** Passed on unchecked, in place of `--dangerously-skip-permissions`. */
  readonly permissionMode?: OpenString<
    "default" | "acceptEdits" | "plan" | "auto" | "dontAsk" | "bypassPermissions"
  >;
  /** Both default to `.claude/projects` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostProjectsDir?: string;
    readonly sandboxProjectsDir?: string;
  };
}

/** Claude Code. The `claude` command must be on the sandbox's `PATH`. */
export declare const claudeCode: (model: string, options?: ClaudeCodeOptions) => ResumableAgent;

export interface CodexOptions extends AgentOptions {
  /** Passed on unchecked. Not used by `interactive()`. */
  readonly effort?: OpenString<"low" | "medium" | "high" | "xhigh">;
  /**
   * With `auto_review`, Codex's reviewing agent answers requests for approval. With `user`, the
   * default, an unattended run asks for none.
   */
  readonly approvalsReviewer?: "user" | "auto_review";
  /** Both default to `.codex/sessions` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** OpenAI Codex. The `codex` command must be on the sandbox's `PATH`. */
export declare const codex: (model: string, options?: CodexOptions) => ResumableAgent;

export interface PiOptions extends AgentOptions {
  /** Passed on unchecked. Not used by `interactive()`. */
  readonly thinking?: OpenString<"off" | "minimal" | "low" | "medium" | "high" | "xhigh">;
  /** Both default to `.pi/agent/sessions` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** The pi coding agent. The `pi` command must be on the sandbox's `PATH`. */
export declare const pi: (model: string, options?: PiOptions) => ResumableAgent;

export interface CursorOptions extends AgentOptions {
  /** Both default to `.cursor/chats` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostChatsDir?: string;
    readonly sandboxChatsDir?: string;
  };
}

/** Cursor, which can't fork a session. Its `agent` command must be on the sandbox's `PATH`. */
export declare const cursor: (model: string, options?: CursorOptions) => ResumableAgent;

export interface OpenCodeOptions extends AgentOptions {
  /** The model's variant, such as a level of effort. Not used by `interactive()`. */
  readonly variant?: string;
  /** Which of OpenCode's own agents to use, such as `plan`. */
  readonly agent?: string;
  readonly sessionStorage?: {
    /** Where exported sessions are kept. Default `~/.local/share/opencode/sandcastle-sessions`. */
    readonly hostSessionsDir?: string;
    /** Where they pass through. Default: the sandbox's temporary folder. */
    readonly sandboxExportDir?: string;
  };
}

/** OpenCode. `model` is `provider/model`. The `opencode` command must be on the sandbox's `PATH`. */
export declare const opencode: (model: string, options?: OpenCodeOptions) => ResumableAgent;

export interface CopilotOptions extends AgentOptions {
  /** Passed on unchecked. Not used by `interactive()`. */
  readonly effort?: OpenString<"low" | "medium" | "high">;
  /** Both default to `.copilot/session-state` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** GitHub Copilot, which can't fork a session. `copilot` must be on the sandbox's `PATH`. */
export declare const copilot: (model: string, options?: CopilotOptions) => ResumableAgent;

/** The name of the folder in which Claude Code keeps the sessions started in `cwd`. */
export declare const encodeProjectPath: (cwd: string) => string;

/** Where a session's file belongs on the host. `projectsDir` defaults to `~/.claude/projects`. */
export declare const claudeHostSessionPath: (
  cwd: string,
  id: string,
  projectsDir?: string,
) => string;

/** Where a session's file belongs in a sandbox, with `/` separators on any host. */
export declare const claudeSandboxSessionPath: (
  cwd: string,
  id: string,
  projectsDir: string,
) => string;

/** Looks for a session in every project folder. `projectsDir` defaults to `~/.claude/projects`. */
export declare const findClaudeSessionOnHost: (
  id: string,
  projectsDir?: string,
) => Promise<HostSessionLookup>;

/** A session's text, with each `cwd` field that is exactly `fromCwd` changed to `toCwd`. */
export declare const transferClaudeSession: (
  jsonl: string,
  fromCwd: string,
  toCwd: string,
) => string;

/** Looks for a session under every date. `sessionsDir` defaults to `~/.codex/sessions`. */
export declare const findCodexSessionOnHost: (
  id: string,
  sessionsDir?: string,
) => Promise<HostSessionLookup>;

/** A session's text, with each `cwd` field that is exactly `fromCwd` changed to `toCwd`. */
export declare const transferCodexSession: (
  jsonl: string,
  fromCwd: string,
  toCwd: string,
) => string;

// ---- Sandbox handles ----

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

// ---- Sandbox providers ----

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
  /** Default: yours (1000 on Windows). An image with a numeric `USER` must agree. */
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

// ---- Errors ----

/** What a run had done by the time it failed. */
export interface PartialRun extends Spending {
  readonly commits?: { sha: string }[];
  readonly iterations?: IterationResult[];
  /** The last session, for `resumeSession`. */
  readonly sessionId?: string;
  readonly branch?: string;
  /** Set when the worktree was kept. */
  readonly preservedWorktreePath?: string;
}

export interface ErrorFields extends PartialRun {
  readonly message: string;
  readonly cause?: unknown;
}

/**
 * The base of the errors below. Tell them apart with `instanceof` or `_tag`. For scripts that match
 * on it, `name` is `(FiberFailure) <tag>` when a call rejects with one, unless its class says
 * otherwise.
 */
export declare class SandcastleError extends Error {
  constructor(fields: ErrorFields);
  readonly _tag: string;
  cause?: unknown;
}
export interface SandcastleError extends PartialRun {}

export type AgentErrorReason = "usage-limit" | "overloaded" | "auth" | "other";

/** The agent exited with a non-zero code, or reported an error. */
export declare class AgentError extends SandcastleError {
  constructor(fields: ErrorFields & { reason?: AgentErrorReason; resetsAt?: Date });
  readonly _tag: "AgentError";
  readonly reason: AgentErrorReason;
  /** When the limit lifts, if the agent said so. */
  readonly resetsAt?: Date;
}

/** The run crossed its `budget`. Its work is kept, and not merged. `name` is the bare tag. */
export declare class BudgetExceededError extends SandcastleError {
  constructor(fields: ErrorFields & { unit: keyof Budget; limit: number; spent: number });
  readonly _tag: "BudgetExceededError";
  readonly unit: keyof Budget;
  readonly limit: number;
  readonly spent: number;
}

/** The work failed `verify`, or conflicts with the target. `name` is the bare tag. */
export declare class VerificationError extends SandcastleError {
  constructor(fields: ErrorFields & { output: string });
  readonly _tag: "VerificationError";
  /** The branch that holds the work. */
  readonly branch: string;
  readonly commits: { sha: string }[];
  /** The end of what the check printed, or git's list of conflicts. */
  readonly output: string;
}

/** The agent printed no line for `idleTimeoutSeconds`. */
export declare class AgentIdleTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number });
  readonly _tag: "AgentIdleTimeoutError";
  readonly timeoutMs: number;
}

/** A hook or a set-up command failed, or the sandbox could not run a command. */
export declare class ExecError extends SandcastleError {
  constructor(fields: ErrorFields & { command: string; exitCode?: number });
  readonly _tag: "ExecError";
  readonly command: string;
  readonly exitCode?: number;
}

/** The repo, the worktree or the sandbox could not be set up. */
export declare class WorktreeError extends SandcastleError {
  readonly _tag: "WorktreeError";
}

/** The agent's work could not be brought to the host's branch, as in a merge conflict. */
export declare class SyncError extends SandcastleError {
  readonly _tag: "SyncError";
}

/** The prompt or its arguments are wrong, or a shell block in it failed with `exitCode`. */
export declare class PromptError extends SandcastleError {
  constructor(fields: ErrorFields & { exitCode?: number });
  readonly _tag: "PromptError";
  readonly exitCode?: number;
}

/** One of the `copyToWorktree` paths could not be copied. */
export declare class CopyToWorktreeError extends SandcastleError {
  constructor(fields: ErrorFields & { path: string; stderr: string; exitCode: number });
  readonly _tag: "CopyToWorktreeError";
  readonly path: string;
  readonly stderr: string;
  readonly exitCode: number;
}

/** A session could not be copied into or out of the sandbox. */
export declare class SessionCaptureError extends SandcastleError {
  constructor(fields: ErrorFields & { sessionId: string });
  readonly _tag: "SessionCaptureError";
  readonly sessionId: string;
}

/** A hook ran past its `timeoutMs`. */
export declare class HookTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number; command: string });
  readonly _tag: "HookTimeoutError";
  readonly timeoutMs: number;
  readonly command: string;
}

/** `timeouts.gitSetupMs` ran out. */
export declare class GitSetupTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number; command: string });
  readonly _tag: "GitSetupTimeoutError";
  readonly timeoutMs: number;
  readonly command: string;
}

/** Creating or pruning a worktree took too long; see `timeouts.worktreeCreateMs`. */
export declare class WorktreeTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number; path: string; operation: string });
  readonly _tag: "WorktreeTimeoutError";
  readonly timeoutMs: number;
  readonly path: string;
  readonly operation: string;
}

/** `timeouts.copyToWorktreeMs` ran out. */
export declare class CopyToWorktreeTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number; paths: string[] });
  readonly _tag: "CopyToWorktreeTimeoutError";
  readonly timeoutMs: number;
  readonly paths: string[];
}

/** A shell block in the prompt file ran for more than 30 seconds. */
export declare class PromptExpansionTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number; expression: string; elapsedMs: number });
  readonly _tag: "PromptExpansionTimeoutError";
  readonly timeoutMs: number;
  readonly expression: string;
  readonly elapsedMs: number;
}

/** `timeouts.mergeToHostMs` ran out. */
export declare class MergeToHostTimeoutError extends SandcastleError {
  constructor(
    fields: ErrorFields & { timeoutMs: number; sourceBranch: string; targetBranch: string },
  );
  readonly _tag: "MergeToHostTimeoutError";
  readonly timeoutMs: number;
  readonly sourceBranch: string;
  readonly targetBranch: string;
}

/** `timeouts.commitCollectionMs` ran out. */
export declare class CommitCollectionTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number });
  readonly _tag: "CommitCollectionTimeoutError";
  readonly timeoutMs: number;
}

/** The sandbox took more than 120 seconds to start. */
export declare class ContainerStartTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number });
  readonly _tag: "ContainerStartTimeoutError";
  readonly timeoutMs: number;
}

/** Copying the repository into an isolated sandbox took too long. */
export declare class SyncInTimeoutError extends SandcastleError {
  constructor(fields: ErrorFields & { timeoutMs: number });
  readonly _tag: "SyncInTimeoutError";
  readonly timeoutMs: number;
}

/** `cwd` is missing, or is not a directory. */
export declare class CwdError extends SandcastleError {
  constructor(fields: ErrorFields & { cwd: string });
  readonly _tag: "CwdError";
  readonly cwd: string;
}

/** A path from an isolated sandbox would have led out of the worktree, or into `.git`. */
export declare class SyncOutPathError extends SandcastleError {
  constructor(fields: ErrorFields & { path: string });
  readonly _tag: "SyncOutPathError";
  readonly path: string;
}

/** This sandbox provider can't host an interactive session. `name` is the bare tag. */
export declare class NativeInteractiveNotSupportedError extends SandcastleError {
  constructor(fields: ErrorFields & { provider: string });
  readonly _tag: "NativeInteractiveNotSupportedError";
  readonly provider: string;
}

/** This host can't run a native sandbox; `fixCommand` may mend that. `name` is the bare tag. */
export declare class NativeSandboxUnavailableError extends SandcastleError {
  constructor(fields: ErrorFields & { fixCommand?: string });
  readonly _tag: "NativeSandboxUnavailableError";
  readonly fixCommand?: string;
}

/** This agent can't fork a session. `name` is the bare tag. */
export declare class ForkNotSupportedError extends SandcastleError {
  constructor(fields: ErrorFields & { agentProvider: string });
  readonly _tag: "ForkNotSupportedError";
  readonly name: "ForkNotSupportedError";
  readonly agentProvider: string;
}

export interface StructuredOutputErrorOptions extends PartialRun {
  readonly tag: string;
  readonly rawMatched: string | undefined;
  readonly cause?: unknown;
  readonly commits: { sha: string }[];
  readonly branch: string;
  readonly sessionFilePath?: string;
}

/**
 * The output block is missing, is not JSON, or fails its schema. The run's commits have landed all
 * the same. `name` is the bare tag.
 */
export declare class StructuredOutputError extends SandcastleError {
  constructor(message: string, options: StructuredOutputErrorOptions);
  readonly _tag: "StructuredOutputError";
  /** The output tag that was asked for. */
  readonly tag: string;
  /** The block's text, untrimmed; undefined if there was no block. */
  readonly rawMatched: string | undefined;
  /** The `SyntaxError`, or the schema's issues. */
  readonly cause: unknown;
  readonly commits: { sha: string }[];
  readonly branch: string;
  readonly sessionFilePath?: string;
}
