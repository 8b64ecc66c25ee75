// run() and interactive(), and the results that the handles share with them.
import type { InteractiveResult, NativeRunResult } from "../generated.js";
import type { AgentProvider } from "./agents.js";
import type {
  AgentCallOptions,
  BranchStrategy,
  BranchStrategyInput,
  IterationOptions,
  NetworkOptions,
  RepoOptions,
} from "./options.js";
import type {
  OutputDefinition,
  OutputFields,
  OutputInput,
  OutputObjectDefinition,
  OutputStringDefinition,
  OutputTags,
  WithOutput,
} from "./output.js";
import type { SandboxProvider } from "./sandboxes.js";

export type { ContextWindow, IterationResult, IterationUsage, Spending } from "../generated.js";

/** The fields that the result of every `run` has. */
export interface AgentRunResult
  extends Omit<NativeRunResult, "branch" | "preservedWorktreePath" | "tags"> {}

export interface CloseResult extends Pick<NativeRunResult, "preservedWorktreePath"> {}

/**
 * `resume` or `fork`: runs one more iteration of the last session. It keeps the first call's
 * options, except for the prompt and `output`, and `options` overrides them.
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

export interface RunOptions<A extends AgentProvider = AgentProvider>
  extends AgentCallOptions,
    IterationOptions,
    NetworkOptions,
    RepoOptions {
  /** The agent to run, such as `claudeCode(model)`. */
  readonly agent: A;
  /** Where the agent runs, such as `docker()` or `noSandbox()`. */
  readonly sandbox: SandboxProvider;
  /** Default `head`, or `merge-to-head` with `maxParallel` or an isolated sandbox. */
  readonly branchStrategy?: BranchStrategy;
  /**
   * How many runs with this option may work on the repository at once, across processes. The rest
   * wait. It also allows `promptFile` and `prompt` together: the file, then the literal text.
   * Default: no limit.
   */
  readonly maxParallel?: number;
  /** A tagged block to take from the agent's answer. The prompt must mention the opening tag. */
  readonly output?: OutputDefinition;
}

/** The options of `run()`, with the short forms of `branchStrategy` and `output`. */
export interface RunInput<A extends AgentProvider = AgentProvider>
  extends Omit<RunOptions<A>, "branchStrategy" | "output"> {
  /** Default `head`, or `merge-to-head` with `maxParallel` or an isolated sandbox. */
  readonly branchStrategy?: BranchStrategyInput;
  /** Tagged blocks to take from the agent's answer. The prompt must mention the opening tags. */
  readonly output?: OutputInput;
}

export type ResumeRunResultOptions = Omit<RunInput, FixedByResume>;

export interface RunResult extends AgentRunResult, CloseResult, Pick<NativeRunResult, "branch"> {
  /** Continues the last session. Rejects if the agent reported none. */
  readonly resume?: Continuation<ResumeRunResultOptions, RunResult>;
  /** Like `resume`, but under a new session id. The git branch is not forked. */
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

export interface InteractiveOptions extends AgentCallOptions, NetworkOptions, RepoOptions {
  /** Where the agent runs. Default `noSandbox()`, where its permission prompts stay on. */
  readonly sandbox?: SandboxProvider;
  /** Default `head`, or `merge-to-head` with an isolated sandbox. */
  readonly branchStrategy?: BranchStrategy;
}

/** The options of `interactive()`, with the short forms of `branchStrategy`. */
export interface InteractiveInput extends Omit<InteractiveOptions, "branchStrategy"> {
  /** Default `head`, or `merge-to-head` with an isolated sandbox. */
  readonly branchStrategy?: BranchStrategyInput;
}

export type { InteractiveResult };

export interface SandboxInteractiveResult extends Pick<InteractiveResult, "commits" | "exitCode"> {}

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
