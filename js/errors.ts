// The error classes. Everything exported here is public.
import type * as Api from "../index.js";

export class SandcastleError extends Error {
  declare readonly _tag: string;

  constructor({ message, cause, ...fields }: Api.ErrorFields) {
    super(message, cause === undefined ? undefined : { cause });
    Object.assign(this, fields);
  }
}

function label(prototype: object, _tag: string, name: string): void {
  for (const [key, value] of Object.entries({ _tag, name })) {
    Object.defineProperty(prototype, key, { value, writable: true, configurable: true });
  }
}

type Tag = Extract<keyof typeof Api, `${string}Error`>;

/** Most names carry 0.13.0's prefix, since scripts match on it. */
function define<T extends Tag>(_tag: T, name = `(FiberFailure) ${_tag}`): (typeof Api)[T] {
  const Tagged = class extends SandcastleError {};
  Object.defineProperty(Tagged, "name", { value: _tag });
  label(Tagged.prototype, _tag, name);
  return Tagged as unknown as (typeof Api)[T];
}

const defineBare = <T extends Tag>(_tag: T): (typeof Api)[T] => define(_tag, _tag);

label(SandcastleError.prototype, "SandcastleError", "(FiberFailure) Error");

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

export const StructuredOutputError = class StructuredOutputError extends SandcastleError {
  constructor(message: string, options: Api.StructuredOutputErrorOptions) {
    super({ ...options, message });
  }
} as typeof Api.StructuredOutputError;

label(StructuredOutputError.prototype, "StructuredOutputError", "StructuredOutputError");
