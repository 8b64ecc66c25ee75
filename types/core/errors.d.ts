// The error classes.
import type { Budget } from "./options.js";
import type { IterationResult, Spending } from "./results.js";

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

/** Never thrown: it is exported for scripts that import it. `name` is the bare tag. */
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
