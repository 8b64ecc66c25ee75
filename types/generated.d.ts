// Generated from Rust by src/typescript.rs. Run `npm run types` to update.

/**
 * Token counts.
 */
export interface IterationUsage
  extends Readonly<{
    /**
     * Input tokens that were neither read from the prompt cache nor written to it.
     */
    inputTokens: number;
    /**
     * Input tokens written to the prompt cache.
     */
    cacheCreationInputTokens: number;
    /**
     * Input tokens read from the prompt cache.
     */
    cacheReadInputTokens: number;
    outputTokens: number;
  }> {}

/**
 * How full the agent's context window is.
 */
export interface ContextWindow
  extends Readonly<{
    /**
     * The size of the agent's last request to its model.
     */
    tokens: number;
    /**
     * The model's maximum, if the agent reports it.
     */
    limit?: number;
  }> {}

/**
 * What an agent has spent.
 */
export interface Spending
  extends Readonly<{
    /**
     * Tokens over all model calls, as far as the agent reports them.
     */
    totalUsage?: IterationUsage;
    /**
     * The CLI's own estimate in US dollars. Absent if it reports no cost, or has no price for a
     * model that it used.
     */
    costUsd?: number;
  }> {}

/**
 * An iteration's session and token counts.
 */
export interface IterationResult
  extends Readonly<{
    /**
     * For `resumeSession`.
     */
    sessionId?: string;
    /**
     * The session's file on the host, if it was captured from a sandbox.
     */
    sessionFilePath?: string;
    usage?: IterationUsage;
    contextWindow?: ContextWindow;
  }> {}

export type Commit = { sha: string };

export interface NativeRunResult
  extends Readonly<{
    iterations: Array<IterationResult>;
    /**
     * The signal that ended the loop, or undefined if the iterations ran out.
     */
    completionSignal?: string;
    /**
     * The final answers of all iterations, joined with no separator.
     */
    stdout: string;
    /**
     * Undefined when logging to stdout.
     */
    logFilePath?: string;
    /**
     * The trimmed text of each output tag.
     */
    tags: { [key in string]: string };
    /**
     * The agent's commits, oldest first.
     */
    commits: Array<Commit>;
    /**
     * The branch that has the commits: under `merge-to-head`, the target branch.
     */
    branch: string;
    /**
     * Set if the worktree was kept, since it has uncommitted work.
     */
    preservedWorktreePath?: string;
    /**
     * Tokens over all model calls, as far as the agent reports them.
     */
    totalUsage?: IterationUsage;
    /**
     * The CLI's own estimate in US dollars. Absent if it reports no cost, or has no price for a
     * model that it used.
     */
    costUsd?: number;
  }> {}

export interface InteractiveResult
  extends Readonly<{
    /**
     * The agent's exit code. A non-zero one is not an error, and the commits still land.
     */
    exitCode: number;
    /**
     * The agent's commits, oldest first.
     */
    commits: Array<Commit>;
    /**
     * The branch that has the commits: under `merge-to-head`, the target branch.
     */
    branch: string;
    /**
     * Set if the worktree was kept, since it has uncommitted work.
     */
    preservedWorktreePath?: string;
  }> {}

/**
 * The properties of a worktree or sandbox handle.
 */
export interface HandleInfo
  extends Readonly<{
    /**
     * The branch that is checked out in the worktree.
     */
    branch: string;
    /**
     * The worktree's path on the host.
     */
    worktreePath: string;
    /**
     * The provider's name for the sandbox, such as a container's name.
     */
    sandboxId?: string;
  }> {}

/**
 * What a command printed, and how it exited.
 */
export interface ExecResult
  extends Readonly<{
    /**
     * Only its end, if the output was streamed.
     */
    stdout: string;
    stderr: string;
    /**
     * 128 plus the signal's number, if a signal killed the command.
     */
    exitCode: number;
  }> {}

/**
 * What a failed call had achieved. A field is absent if the call failed before its step.
 */
export interface PartialRun
  extends Readonly<{
    commits?: Array<Commit>;
    branch?: string;
    /**
     * Set if the worktree was kept.
     */
    preservedWorktreePath?: string;
    iterations?: Array<IterationResult>;
    /**
     * The last session, for `resumeSession`.
     */
    sessionId?: string;
    sessionFilePath?: string;
    /**
     * Tokens over all model calls, as far as the agent reports them.
     */
    totalUsage?: IterationUsage;
    /**
     * The CLI's own estimate in US dollars. Absent if it reports no cost, or has no price for a
     * model that it used.
     */
    costUsd?: number;
  }> {}

/**
 * Why an agent failed, which decides whether a retry can help.
 */
export type AgentErrorReason = "usage-limit" | "overloaded" | "auth" | "other";

/**
 * A key of the `budget` option.
 */
export type BudgetUnit = "tokens" | "usd";

/**
 * The kind of an error, and its data. From `Agent` on, each is thrown as the class `<kind>Error`.
 */
export type ErrorKind =
  | { kind: "Plain" }
  | { kind: "Aborted" }
  | { kind: "Stopped" }
  | { kind: "Thrown" }
  | { kind: "Provider" }
  | {
      kind: "Agent";
      reason: AgentErrorReason;
      /**
       * When the usage limit ends, if the agent said.
       */
      resetsAt?: Date;
    }
  | { kind: "AgentIdleTimeout"; timeoutMs: number }
  | {
      kind: "BudgetExceeded";
      /**
       * Which limit of `budget` was crossed.
       */
      unit: BudgetUnit;
      limit: number;
      /**
       * What the run had spent, in `unit`.
       */
      spent: number;
    }
  | { kind: "CommitCollectionTimeout"; timeoutMs: number }
  | { kind: "ContainerStartTimeout"; timeoutMs: number }
  | { kind: "CopyToWorktree"; path: string; stderr: string; exitCode: number }
  | { kind: "CopyToWorktreeTimeout"; timeoutMs: number; paths: Array<string> }
  | { kind: "Cwd"; cwd: string }
  | { kind: "Exec"; command: string; exitCode?: number }
  | { kind: "ForkNotSupported"; agentProvider: string }
  | { kind: "GitSetupTimeout"; timeoutMs: number; command: string }
  | { kind: "HookTimeout"; timeoutMs: number; command: string }
  | { kind: "MergeToHostTimeout"; timeoutMs: number; sourceBranch: string; targetBranch: string }
  | {
      kind: "NativeSandboxUnavailable";
      /**
       * A shell command that may make the sandbox available.
       */
      fixCommand?: string;
    }
  | {
      kind: "Prompt";
      /**
       * The exit code of the shell block that failed.
       */
      exitCode?: number;
    }
  | {
      kind: "PromptExpansionTimeout";
      timeoutMs: number;
      /**
       * The shell block's command.
       */
      expression: string;
      elapsedMs: number;
    }
  | { kind: "Worktree" }
  | { kind: "SessionCapture"; sessionId: string }
  | {
      kind: "StructuredOutput";
      /**
       * The output tag that was asked for.
       */
      tag: string;
      /**
       * The block's text, untrimmed, or undefined if there was no block.
       */
      rawMatched: string | undefined;
    }
  | { kind: "Sync" }
  | { kind: "SyncInTimeout"; timeoutMs: number }
  | { kind: "SyncOutPath"; path: string }
  | {
      kind: "Verification";
      /**
       * The last 100 lines or 8,000 bytes of the check's stdout and of its stderr, or else
       * git's list of conflicts.
       */
      output: string;
    }
  | { kind: "Worktree" }
  | { kind: "WorktreeTimeout"; timeoutMs: number; path: string; operation: string };
