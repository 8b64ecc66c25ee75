// Results that several calls share.
import type { NativeRunResult } from "../generated.js";
import type { OutputFields, OutputInput, WithOutput } from "./output.js";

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
