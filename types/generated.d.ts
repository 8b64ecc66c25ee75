// Generated from Rust by src/typescript.rs. Run `npm run types` to update.

import type { Json } from "./workflow.js";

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
     * Set if an agent of `retry.fallback` finished it: that agent's index there.
     */
    fallback?: number;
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

/**
 * The user's branch, as it was when a run began.
 */
export interface RunTarget
  extends Readonly<{
    /**
     * Absent on a detached HEAD.
     */
    branch?: string;
    commit: string;
  }> {}

/**
 * What identifies a run to the user.
 */
export interface RunInfo
  extends Readonly<{
    name?: string;
    agent: string;
    /**
     * The branch that the agent works on. Empty if the run failed before it had one.
     */
    branch: string;
    /**
     * The provider's name.
     */
    sandbox: string;
    /**
     * Absent if the agent works in the user's own checkout.
     */
    target?: RunTarget;
    /**
     * The same for runs that have the same `prompt`, `promptFile` and `promptArgs`.
     */
    promptDigest: string;
    /**
     * The id of the backlog's task that the run works on.
     */
    task?: string;
  }> {}

/**
 * What one agent did, until the run ended or another took over.
 */
export interface AgentWork
  extends Readonly<{
    name: string;
    /**
     * Its index in `retry.fallback`. Absent for the run's own agent.
     */
    fallback?: number;
    commits: Array<Commit>;
    /**
     * Why it handed the task over.
     */
    stoppedBy?: RetryReason;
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
 * How a run ended.
 */
export interface RunEnd
  extends Readonly<{
    /**
     * Absent if the run succeeded.
     */
    error?: string;
    wasAborted: boolean;
    /**
     * Why the agent failed, if that is the error.
     */
    agentFailure?: AgentErrorReason;
    completionSignal?: string;
    /**
     * The last session, for `resumeSession`.
     */
    sessionId?: string;
    /**
     * Set if the worktree was kept.
     */
    preservedWorktreePath?: string;
    /**
     * Set if the run was on a handle, whose worktree outlives it.
     */
    handleWorktreePath?: string;
    /**
     * Set for a run that has `retry.fallback`.
     */
    agents?: Array<AgentWork>;
  }> {}

/**
 * How a message reached an agent: `live`, as it worked; by stopping it, after which its session
 * was `resumed` or it was `restarted` afresh; or in the `prompt` of its next turn. A message is
 * `undelivered` if the run ended first.
 */
export type SteeringDelivery = "live" | "resumed" | "restarted" | "prompt" | "undelivered";

export type MessageLevel = "info" | "success" | "warning";

export type RetryReason = "usage-limit" | "overloaded";

/**
 * The agent's output, as `onAgentStreamEvent` gets it.
 */
export type AgentOutputEvent =
  { type: "text"; message: string } | { type: "toolCall"; name: string; formattedArgs: string };

export interface PullRequestLink extends Readonly<{ number: number; url: string }> {}

export interface EgressRefusal
  extends Readonly<{
    /**
     * As `host:port`.
     */
    destination: string;
    /**
     * The entries that `egress.allow` lacks.
     */
    allow: Array<string>;
  }> {}

/**
 * Something that happened in a run. Secrets in it are masked.
 */
export type RunEvent = {
  runId: string;
  /**
   * In ISO 8601.
   */
  time: string;
} & (
  | ({ type: "runQueued" } & RunInfo)
  | {
      type: "runStarted";
      run: RunInfo;
      /**
       * Absent for no limit.
       */
      maxIterations?: number;
      /**
       * Absent when logging to stdout.
       */
      log?: string;
    }
  | ({ type: "interactiveStarted" } & RunInfo)
  | {
      type: "iterationStarted";
      /**
       * From 1.
       */
      iteration: number;
      /**
       * Whether the agent is only asked to correct its structured output.
       */
      isCorrection: boolean;
    }
  | { type: "stepStarted"; title: string }
  | {
      type: "stepEnded";
      title: string;
      succeeded: boolean;
      details: Array<string>;
      durationMs: number;
    }
  | {
      type: "sandboxReady";
      worktree: string;
      sandboxId?: string;
      /**
       * The branch's tip. Later commits are the agent's.
       */
      commit: string;
    }
  | { type: "prompt"; text: string }
  | { type: "agentStarted" }
  | { type: "agentStopped" }
  | { type: "usage"; totalUsage?: IterationUsage; costUsd?: number }
  | { type: "steered"; text: string; delivery: SteeringDelivery }
  | { type: "waitingToRetry"; reason: RetryReason; until: string; durationMs: number }
  | { type: "handedOver"; from: string; to: string; reason?: RetryReason }
  | { type: "terminalAttached" }
  | { type: "verifyStarted" }
  | {
      type: "checked";
      command: string;
      passed: boolean;
      /**
       * The last 100 lines or 8,000 bytes of its stdout and of its stderr.
       */
      output: string;
    }
  | { type: "landingStarted" }
  | { type: "landed"; target: string; commit: string }
  | { type: "committed"; commits: Array<Commit> }
  | ({ type: "refused" } & EgressRefusal)
  | ({ type: "pullRequest" } & PullRequestLink)
  | { type: "message"; level: MessageLevel; text: string }
  | { type: "notice"; text: string }
  | { type: "interactiveEnded"; branch: string; commits: number; exitCode: number }
  | ({ type: "runEnded" } & RunEnd)
  | AgentOutputEvent
);

export interface NativeRunResult
  extends Readonly<{
    /**
     * The id that `sandcastle report` and the other commands take.
     */
    runId?: string;
    /**
     * With `retry.fallback`: what each agent did, in the order in which they worked.
     */
    agents?: Array<AgentWork>;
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
     * Set if `pullRequest` was, and the branch has commits that its base lacks.
     */
    pullRequest?: PullRequestLink;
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
     * The id that `sandcastle report` and the other commands take.
     */
    runId?: string;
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
    /**
     * The id that `sandcastle report` and the other commands take.
     */
    runId?: string;
    commits?: Array<Commit>;
    branch?: string;
    /**
     * Set if the worktree was kept.
     */
    preservedWorktreePath?: string;
    iterations?: Array<IterationResult>;
    /**
     * With `retry.fallback`: what each agent did.
     */
    agents?: Array<AgentWork>;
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
  | { kind: "Plain" }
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

/**
 * A task is `in-review` while its pull request is open, `blocked` by another task, and
 * `needs-human` once its attempts are spent. A `pending` task is left for a later call.
 */
export type BacklogTaskOutcome = "needs-human" | "in-review" | "landed" | "pending" | "blocked";

export interface BacklogTaskResult
  extends Readonly<{
    id: string;
    title: string;
    outcome: BacklogTaskOutcome;
    /**
     * What failed, or what it is waiting for.
     */
    reason?: string;
    /**
     * The branch that has its work: the target, once that has landed. Absent before any work.
     */
    branch?: string;
    /**
     * Oldest first, with those of earlier calls.
     */
    runIds: string[];
    /**
     * Of all those runs, as far as the agent reports it.
     */
    costUsd?: number;
    /**
     * Its pull request's.
     */
    url?: string;
  }> {}

export interface BacklogResult
  extends Readonly<{
    /**
     * In the tracker's order or, for a dry run, the order in which they would start.
     */
    tasks: Array<BacklogTaskResult>;
    /**
     * Why it ended with work undone, such as a spent budget, a refused key or a tracker's error.
     */
    halted?: string;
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
 * The `code` of an error. `docs/workflows.md` gives the causes of each.
 */
export type WorkflowErrorCode =
  | "budget"
  | "checkpoint"
  | "configuration"
  | "conflict"
  | "process"
  | "provider"
  | "quota"
  | "rejected"
  | "reply"
  | "response"
  | "session"
  | "timeout"
  | "workspace";

export type TaskStatus =
  | "waiting"
  | "active"
  | "waiting-input"
  | "paused"
  | "done"
  | "failed"
  | "skipped"
  | "cancelled"
  | "rejected";

export type GateKind = "approval" | "pause";

export type GateAction = "approve" | "resume" | "reject";

export interface TaskRecord
  extends Readonly<{
    key: string;
    status: TaskStatus;
    attempts: number;
    startedAt?: string;
    finishedAt?: string;
    /**
     * The message of the error that ended the task.
     */
    error?: string;
    /**
     * The dependency that made the task skip. Absent if its own condition did.
     */
    blockedBy?: string;
    pause?: WorkflowPauseRequest;
    decision?: WorkflowDecisionRecord;
    interaction?: InteractionRecord;
  }> {}

/**
 * A task's saved state, its latest question and the answer.
 */
export interface InteractionRecord
  extends Readonly<{
    actors: Array<string>;
    state?: Json;
    request?: WorkflowInputRequest;
    answer?: WorkflowAnswerRecord;
  }> {}

/**
 * A question for a person. An agent's text is untrusted: escape it wherever you show it.
 */
export interface WorkflowInputRequest
  extends Readonly<{
    id: string;
    executionId: string;
    key: string;
    requestedAt: string;
    question: string;
    choices?: Array<string>;
    /**
     * If false, the answer must be one of `choices`.
     */
    allowFreeText?: boolean;
  }> {}

/**
 * A gate's request for a decision.
 */
export interface WorkflowPauseRequest
  extends Readonly<{
    id: string;
    kind: GateKind;
    prompt: string;
    actors: Array<string>;
    requestedAt: string;
  }> {}

export interface WorkflowAnswerRecord
  extends Readonly<{
    value: string;
    answeredAt: string;
    executionId: string;
    key: string;
    requestId: string;
    actor: string;
  }> {}

export interface WorkflowDecisionRecord
  extends Readonly<{
    action: GateAction;
    reason: string;
    decidedAt: string;
    executionId: string;
    key: string;
    requestId: string;
    actor: string;
  }> {}

/**
 * Token counts. `input` leaves out tokens read from a cache or written to one.
 */
export interface Usage
  extends Readonly<{ input: number; cached: number; cacheCreated: number; output: number }> {}

/**
 * Totals over all the run's `start()` calls.
 */
export interface WorkflowUsage
  extends Readonly<{
    attempts: number;
    tokens: Usage;
    /**
     * From the dialogues whose agents report a cost.
     */
    costUsd?: number;
  }> {}

export type WorkflowEventType =
  | "start"
  | "resume"
  | "task"
  | "attempt"
  | "retry"
  | "usage"
  | "input-request"
  | "input-answer"
  | "gate"
  | "decision"
  | "checkpoint"
  | "finish";

export interface WorkflowEvent
  extends Readonly<{
    type: WorkflowEventType;
    executionId: string;
    workflow: string;
    timestamp: string;
    /**
     * The task that the event is about.
     */
    key?: string;
    /**
     * For `task` and `finish`.
     */
    status?: TaskStatus;
    /**
     * For `attempt`, and for `retry` the attempt that failed.
     */
    attempt?: number;
    usage?: Usage;
  }> {}

export interface InteractiveAgentResult
  extends Readonly<{
    /**
     * The value that the agent finished with.
     */
    output: Json;
    /**
     * The agent's session id.
     */
    conversation: string;
    /**
     * The branch is not merged, pushed or deleted.
     */
    branch: string;
    /**
     * The branch's worktree, which is kept.
     */
    directory: string;
    turns: number;
  }> {}
