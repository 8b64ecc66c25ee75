// The error classes. Everything exported here is public.
import type * as Api from "../index.js";

export class SandcastleError extends Error {
  declare readonly _tag: string;

  constructor({ message, cause, ...fields }: Api.ErrorFields) {
    super(message, cause === undefined ? undefined : { cause });
    Object.assign(this, fields);
  }
}

type Tag = Extract<keyof typeof Api, `${string}Error`>;

/** Sets `_tag` and `name` on the prototype, where they are not enumerable. */
function label({ prototype }: { prototype: Error }, _tag: Tag, name: string): void {
  for (const [key, value] of Object.entries({ _tag, name })) {
    Object.defineProperty(prototype, key, { value, writable: true, configurable: true });
  }
}

label(SandcastleError, "SandcastleError", "(FiberFailure) Error");

/** Most names have 0.13.0's prefix, since scripts match on it. */
function define(_tag: Tag, name = `(FiberFailure) ${_tag}`): typeof SandcastleError {
  const Tagged = class extends SandcastleError {};
  Object.defineProperty(Tagged, "name", { value: _tag });
  label(Tagged, _tag, name);
  return Tagged;
}

const defineBare = (_tag: Tag): typeof SandcastleError => define(_tag, _tag);

export const AgentError = define("AgentError");
export const AgentIdleTimeoutError = define("AgentIdleTimeoutError");
export const CommitCollectionTimeoutError = define("CommitCollectionTimeoutError");
export const ContainerStartTimeoutError = define("ContainerStartTimeoutError");
export const CopyToWorktreeError = define("CopyToWorktreeError");
export const CopyToWorktreeTimeoutError = define("CopyToWorktreeTimeoutError");
export const CwdError = define("CwdError");
export const ExecError = define("ExecError");
export const GitSetupTimeoutError = define("GitSetupTimeoutError");
export const HookTimeoutError = define("HookTimeoutError");
export const MergeToHostTimeoutError = define("MergeToHostTimeoutError");
export const PromptError = define("PromptError");
export const PromptExpansionTimeoutError = define("PromptExpansionTimeoutError");
export const SessionCaptureError = define("SessionCaptureError");
export const SyncError = define("SyncError");
export const SyncInTimeoutError = define("SyncInTimeoutError");
export const SyncOutPathError = define("SyncOutPathError");
export const WorktreeError = define("WorktreeError");
export const WorktreeTimeoutError = define("WorktreeTimeoutError");

export const BudgetExceededError = defineBare("BudgetExceededError");
export const ForkNotSupportedError = defineBare("ForkNotSupportedError");
export const NativeInteractiveNotSupportedError = defineBare("NativeInteractiveNotSupportedError");
export const NativeSandboxUnavailableError = defineBare("NativeSandboxUnavailableError");
export const VerificationError = defineBare("VerificationError");

export class StructuredOutputError extends SandcastleError {
  declare readonly rawMatched: string | undefined;

  constructor(message: string, options: Partial<Api.StructuredOutputErrorOptions>) {
    super({ ...options, message });
  }
}

label(StructuredOutputError, "StructuredOutputError", "StructuredOutputError");
