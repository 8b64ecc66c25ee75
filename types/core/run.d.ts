// run() and interactive().
import type { AgentProvider } from "./agent-provider.js";
import type {
  AgentCallOptions,
  BranchStrategy,
  BranchStrategyInput,
  IterationOptions,
  RepoOptions,
} from "./options.js";
import type {
  OutputDefinition,
  OutputInput,
  OutputObjectDefinition,
  OutputStringDefinition,
  OutputTags,
} from "./output.js";
import type { AgentRunResult, CloseResult, Continuation, FixedByResume } from "./results.js";
import type { SandboxProvider } from "./sandbox-provider.js";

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
