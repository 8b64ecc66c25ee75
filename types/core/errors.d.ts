// The error classes. Their fields come from `ErrorKind` in Rust.
import type { AgentErrorReason, ErrorKind, NativeRunResult, PartialRun } from "../generated.js";

export type { AgentErrorReason, PartialRun };

export interface ErrorFields extends PartialRun {
  readonly message: string;
  readonly cause?: unknown;
}

/**
 * The base class of the errors below. Tell them apart with `instanceof` or `_tag`. Their `name` is
 * `(FiberFailure) <tag>`, for scripts that match on it, unless a class says it has no prefix.
 */
export declare class SandcastleError extends Error {
  constructor(fields: ErrorFields);
  readonly _tag: string;
  cause?: unknown;
}
export interface SandcastleError extends PartialRun {}

type FieldsOf<Kind> = Readonly<Omit<Extract<ErrorKind, { kind: Kind }>, "kind">>;

/** The base of the class for one kind of error. It exists only as a type. */
declare const ErrorOf: Pick<ErrorConstructor, keyof ErrorConstructor> &
  (new <Kind extends ErrorKind["kind"]>(
    fields: ErrorFields & FieldsOf<Kind>,
  ) => SandcastleError & FieldsOf<Kind> & { readonly _tag: `${Kind}Error` });

/** The agent exited with a non-zero code, or reported an error. */
export declare class AgentError extends ErrorOf<"Agent"> {
  constructor(fields: ErrorFields & Partial<FieldsOf<"Agent">>);
}

/** The agent printed no line for `idleTimeoutSeconds`. */
export declare class AgentIdleTimeoutError extends ErrorOf<"AgentIdleTimeout"> {}

/** The run crossed its `budget`. Its work is kept, and not merged. `name` has no prefix. */
export declare class BudgetExceededError extends ErrorOf<"BudgetExceeded"> {}

/** Listing the agent's commits took longer than `timeouts.commitCollectionMs`. */
export declare class CommitCollectionTimeoutError extends ErrorOf<"CommitCollectionTimeout"> {}

/** The sandbox took too long to start: 120 seconds, unless its provider has a timeout option. */
export declare class ContainerStartTimeoutError extends ErrorOf<"ContainerStartTimeout"> {}

/** One of the `copyToWorktree` paths could not be copied. */
export declare class CopyToWorktreeError extends ErrorOf<"CopyToWorktree"> {}

/** Copying `copyToWorktree` took longer than `timeouts.copyToWorktreeMs`. */
export declare class CopyToWorktreeTimeoutError extends ErrorOf<"CopyToWorktreeTimeout"> {}

/** `cwd` does not exist, or is not a directory. */
export declare class CwdError extends ErrorOf<"Cwd"> {}

/** A hook or a set-up command failed, or the sandbox could not run a command. */
export declare class ExecError extends ErrorOf<"Exec"> {}

/** A git command that prepares the sandbox took longer than `timeouts.gitSetupMs`. */
export declare class GitSetupTimeoutError extends ErrorOf<"GitSetupTimeout"> {}

/** A hook took longer than its `timeoutMs`. */
export declare class HookTimeoutError extends ErrorOf<"HookTimeout"> {}

/** Merging into the target branch took longer than `timeouts.mergeToHostMs`. */
export declare class MergeToHostTimeoutError extends ErrorOf<"MergeToHostTimeout"> {}

/** This host can't run `bwrap()` or `seatbelt()`. `name` has no prefix. */
export declare class NativeSandboxUnavailableError extends ErrorOf<"NativeSandboxUnavailable"> {}

/** The prompt or its arguments are invalid, or one of its shell blocks failed. */
export declare class PromptError extends ErrorOf<"Prompt"> {}

/** A shell block in the prompt file took longer than 30 seconds. */
export declare class PromptExpansionTimeoutError extends ErrorOf<"PromptExpansionTimeout"> {}

/** A session could not be copied into or out of the sandbox. */
export declare class SessionCaptureError extends ErrorOf<"SessionCapture"> {}

/** The agent's work could not be brought to the target branch, as in a merge conflict. */
export declare class SyncError extends ErrorOf<"Sync"> {}

/** Copying the repository into an isolated sandbox took longer than `timeouts.worktreeCreateMs`. */
export declare class SyncInTimeoutError extends ErrorOf<"SyncInTimeout"> {}

/** A path from an isolated sandbox would have led out of the worktree, or into `.git`. */
export declare class SyncOutPathError extends ErrorOf<"SyncOutPath"> {}

/** The repository, the worktree or the sandbox could not be set up. */
export declare class WorktreeError extends ErrorOf<"Worktree"> {}

/** Creating or pruning a worktree took longer than `timeouts.worktreeCreateMs`. */
export declare class WorktreeTimeoutError extends ErrorOf<"WorktreeTimeout"> {}

/** This agent can't fork a session. `name` has no prefix. */
export declare class ForkNotSupportedError extends ErrorOf<"ForkNotSupported"> {
  readonly name: "ForkNotSupportedError";
}

/** The work failed `verify`, or conflicts with the target branch. `name` has no prefix. */
export declare class VerificationError extends ErrorOf<"Verification"> {
  /** The branch that has the work. */
  readonly branch: string;
  readonly commits: NativeRunResult["commits"];
}

export interface StructuredOutputErrorOptions extends PartialRun, FieldsOf<"StructuredOutput"> {
  readonly cause?: unknown;
  readonly commits: NativeRunResult["commits"];
  readonly branch: string;
}

/**
 * The output block is missing, is not JSON, or fails its schema. The run's commits have still
 * landed. `name` has no prefix.
 */
export declare class StructuredOutputError extends ErrorOf<"StructuredOutput"> {
  constructor(message: string, options: StructuredOutputErrorOptions);
  /** The `SyntaxError`, or the schema's issues. */
  readonly cause: unknown;
  readonly commits: NativeRunResult["commits"];
  readonly branch: string;
}

/** Never thrown: it is exported for scripts that import it. `name` has no prefix. */
export declare class NativeInteractiveNotSupportedError extends SandcastleError {
  constructor(fields: ErrorFields & { provider: string });
  readonly _tag: "NativeInteractiveNotSupportedError";
  readonly provider: string;
}
