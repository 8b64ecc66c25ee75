// Results that several calls share.
import type { OutputFields, OutputInput, WithOutput } from "./output.js";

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
