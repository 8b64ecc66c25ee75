import type * as Core from "../index.js";
import type * as Rust from "./generated.js";

export type {
  InteractiveAgentResult,
  TaskRecord,
  TaskStatus,
  Usage,
  WorkflowAnswerRecord,
  WorkflowDecisionRecord,
  WorkflowErrorCode,
  WorkflowEvent,
  WorkflowInputRequest,
  WorkflowPauseRequest,
  WorkflowUsage,
} from "./generated.js";

export type Json =
  null | boolean | number | string | readonly Json[] | { readonly [key: string]: Json };

/** A step of a workflow, whose value is a `T`. */
export interface Task<T = unknown> {
  readonly key: string;
  readonly after: readonly Task[];
  /** Carries the type only. */
  readonly "~value"?: T;
}

export interface TaskBasics {
  /** Unique in the workflow, and matching `[A-Za-z0-9][A-Za-z0-9._-]*`. */
  readonly key: string;
  /** The tasks that must be `done` first. If one never will be, this one is skipped. */
  readonly after?: readonly Task[];
}

export interface TaskOptions<T, Context = TaskContext> extends TaskBasics {
  /** With a checkpoint, the value must survive JSON exactly, or be `undefined`. */
  readonly perform: (context: Context) => T | PromiseLike<T>;
  /** Called once, before the first attempt. False skips the task and its dependants. */
  readonly condition?: (context: TaskContext) => boolean | PromiseLike<boolean>;
  readonly retry?: Retry;
  /** Aborts the `signal` of an attempt that takes longer. An attempt that ignores it for 5 s is abandoned. */
  readonly timeoutMs?: number;
  /** Lets the task ask people questions. It then needs a checkpoint. */
  readonly interaction?: TaskInteraction;
}

export interface Retry {
  /** The most attempts in one `start()`, including the first. */
  readonly attempts: number;
  readonly delayMs?: number;
  /** Whether a failure is worth another attempt. By default, all are. */
  readonly accepts?: (error: unknown, attempt: number) => boolean | PromiseLike<boolean>;
}

export interface TaskInteraction {
  /** Change it when saved state would no longer make sense. Old checkpoints are then refused. */
  readonly identity: string;
  /** Who may answer. These are labels: it is for you to authenticate people. */
  readonly actors: readonly string[];
}

export interface TaskContext {
  readonly signal: AbortSignal;
  /** From 1, over all `start()` calls. A condition gets 0. */
  readonly attempt: number;
  readonly executionId: string;
  /** The same in every attempt of this task in this run. */
  readonly idempotencyKey: string;
  /** The value of a task that is listed in `after`. */
  value<T>(dependency: Task<T>): T;
  /** Adds to the workflow's `usage`, which `budget` limits. */
  reportUsage(usage: Partial<Rust.Usage>): void;
  readonly interaction?: TaskInteractionContext;
}

export interface TaskInteractionContext {
  /** What was last saved, if anything. */
  readonly state: Json | undefined;
  /** The answer to the latest question, until the next is asked. */
  readonly answer: Rust.WorkflowAnswerRecord | undefined;
  /** Resolves once `state` is in the checkpoint. */
  save(state: Json): Promise<void>;
  /** Ends the attempt by throwing. `perform` is called anew once there is an answer. */
  suspend(question: WorkflowInputQuestion, state: Json): never;
}

/** A task that runs your function. */
export function defineTask<T>(
  options: TaskOptions<T, TaskContext & { readonly interaction: TaskInteractionContext }> & {
    readonly interaction: TaskInteraction;
  },
): Task<T>;
export function defineTask<T>(options: TaskOptions<T>): Task<T>;

export interface InteractiveAgentTaskOptions extends TaskBasics {
  /** Made absolute at once. The default checkpoint store is in it too. */
  readonly repository: string;
  /**
   * It must capture and resume sessions, as the built-in agents do by default. A `sessionStorage`
   * that uses no files can't be rewound before a turn is replayed.
   */
  readonly agent: Core.AgentProvider;
  /** Literal text, sent on the first turn only. */
  readonly brief: string;
  /** Who may answer. These are labels: it is for you to authenticate people. */
  readonly actors: readonly string[];
  /** Each turn gets a new sandbox. Default: `docker()`. */
  readonly sandboxProvider?: Core.SandboxProvider;
  /** As for `run()`. To `bootstrap`, it must allow the package registry. */
  readonly egress?: Core.EgressOptions;
  /**
   * Installs a missing agent CLI under `~/.local` in every turn, with npm or the vendor's installer.
   * Only in a container or a remote sandbox, never on the host. Default: true.
   */
  readonly bootstrap?: boolean;
  /** The folder that stands in for your home when transcripts are stored. */
  readonly conversationHome?: string;
  /** Includes the final turn, so the agent may ask one question fewer. Default: 12. */
  readonly maxTurns?: number;
  /** For each turn, including the start of its sandbox. Waiting for a person is not timed. */
  readonly timeoutMs?: number;
  /** As for `run()`. They run in every turn. */
  readonly hooks?: Core.SandboxHooks;
  /** As for `run()`. */
  readonly trustRepoGitDrivers?: boolean;
  /** As for `run()`, in each turn: waits out a usage limit or an overloaded API. Waits count towards `timeoutMs`. */
  readonly retry?: Omit<Core.RetryOptions, "fallback"> & { readonly attempts: number };
  /**
   * As for `run()`, for each turn. A turn that exceeds it is stopped and fails with the code `budget`.
   * Its work is kept, and `resume: "retry-incomplete"` runs it again, under a new budget if you like.
   */
  readonly budget?: Core.Budget;
}

/** A task in which an agent works, and stops to ask a person whenever it needs to. */
export function defineInteractiveAgentTask(
  options: InteractiveAgentTaskOptions,
): Task<Rust.InteractiveAgentResult>;

export interface WorkflowGateOptions extends TaskBasics {
  readonly prompt: string;
  /** Who may decide. These are labels: it is for you to authenticate people. */
  readonly actors: readonly string[];
}

/** A gate that stays `paused` until someone decides to `approve` or `reject`. */
export function defineApprovalTask(options: WorkflowGateOptions): Task<Rust.WorkflowDecisionRecord>;

/** A gate that stays `paused` until someone decides to `resume` or `reject`. */
export function definePauseTask(options: WorkflowGateOptions): Task<Rust.WorkflowDecisionRecord>;

export interface Workflow {
  readonly name: string;
  readonly tasks: readonly Task[];
  /**
   * Runs all that can run. A task's failure or an abort is in the result; only bad options, a
   * refused reply and checkpoint failures reject.
   */
  start(options?: WorkflowOptions): Promise<WorkflowResult>;
}

/** Throws for a duplicate key, a dependency that is not listed, or a cycle. */
export function defineWorkflow(name: string, tasks: readonly Task[]): Workflow;

export interface WorkflowOptions {
  /** Needed for questions and gates, and to carry on in a later call. */
  readonly checkpoint?: WorkflowCheckpointOptions;
  /** At least one. If any answer or decision is refused, none is taken. A repeat is harmless. */
  readonly answers?: readonly WorkflowAnswer[];
  readonly decisions?: readonly WorkflowDecision[];
  readonly signal?: AbortSignal;
  /** For this call. */
  readonly timeoutMs?: number;
  /** How many tasks run at once. Default: 1. */
  readonly concurrency?: number;
  /** Whether a failure also cancels the tasks that don't depend on it. Default: true. */
  readonly stopOnError?: boolean;
  readonly budget?: WorkflowBudget;
  /** Called for each change once it is stored. Its errors go to `observerErrors`. */
  readonly observe?: (event: Rust.WorkflowEvent) => unknown;
}

export interface WorkflowCheckpointOptions {
  readonly runId: string;
  /** Default: files in `.sandcastle/workflows`, in the tasks' repository or else the current folder. */
  readonly store?: WorkflowCheckpointStore;
  /** A checkpoint with a different version is refused. */
  readonly version?: string;
  /** Allows tasks that failed or were cut short to run again, and so to repeat their effects. */
  readonly resume?: "retry-incomplete";
}

/** No attempt starts once a total has reached its limit. A running attempt may overshoot it. */
export interface WorkflowBudget {
  readonly attempts?: number;
  readonly usage?: Partial<Rust.Usage>;
}

export type WorkflowStatus = "done" | "failed" | "cancelled" | "paused" | "waiting-input";

export interface WorkflowResult {
  readonly executionId: string;
  readonly name: string;
  readonly status: WorkflowStatus;
  /** The questions that are open. */
  readonly inputRequests: readonly Rust.WorkflowInputRequest[];
  /** In the order of the workflow's list. */
  readonly tasks: readonly Rust.TaskRecord[];
  /** The values that your tasks threw, unchanged. Sandcastle's own errors have a `WorkflowErrorCode`. */
  readonly errors: readonly unknown[];
  readonly observerErrors: readonly unknown[];
  readonly usage: Rust.WorkflowUsage;
  /** Throws unless the task is `done`. */
  value<T>(task: Task<T>): T;
  /** Throws a {@link WorkflowFailure} unless the workflow is `done`. */
  unwrap(): void;
}

export class WorkflowFailure extends Error {
  constructor(result: WorkflowResult);
  readonly result: WorkflowResult;
}

export interface WorkflowInputQuestion {
  readonly question: string;
  readonly choices?: readonly string[];
  /** If false, the answer must be one of `choices`. Default: true. */
  readonly allowFreeText?: boolean;
}

export interface WorkflowReply {
  readonly executionId: string;
  readonly key: string;
  /** The `id` of the input request, or of the task's `pause`. */
  readonly requestId: string;
  readonly actor: string;
}

export interface WorkflowAnswer extends WorkflowReply {
  /** Literal text, not blank. */
  readonly value: string;
}

export interface WorkflowDecision extends WorkflowReply {
  /** A rejection is final, and fails the workflow. */
  readonly action: "approve" | "resume" | "reject";
  readonly reason: string;
}

/** Plain JSON. Store all of it: the members that are not listed here matter too. */
export interface WorkflowCheckpoint {
  readonly format: number;
  readonly identity: string;
  readonly executionId: string;
  readonly records: readonly Rust.TaskRecord[];
  readonly values: { readonly [key: string]: Json };
  readonly usage: Rust.WorkflowUsage;
}

/** After an abort or a timeout, each call of the store or its lease gets 5 s. */
export interface WorkflowCheckpointStore {
  /** Rejects if someone else holds the run. */
  acquire(runId: string): Promise<WorkflowCheckpointLease>;
}

export interface WorkflowCheckpointLease {
  /** Resolves to `null` or `undefined` for a new run. */
  read(): Promise<WorkflowCheckpoint | null | undefined>;
  /** Replaces the checkpoint atomically, and resolves once that is durable. */
  write(checkpoint: WorkflowCheckpoint): Promise<void>;
  release(): Promise<void>;
}

export interface LocalTransport {
  readonly directory: string;
}

/** Names a folder for {@link createWorkflowCheckpointStore}. */
export function createLocalTransport(options: { readonly directory: string }): LocalTransport;

/** The default store, in a folder of your choice. */
export function createWorkflowCheckpointStore(options: {
  readonly transporter: LocalTransport;
}): WorkflowCheckpointStore;
