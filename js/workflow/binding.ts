// The addon's exports for workflows. `src/binding/workflow/` is the other side.
import {
  binding as addon,
  type Call,
  type Callback,
  type Failure,
  type Outcome,
  type Pending,
} from "../binding.js";

/** Users' values cross as JSON text, so that they come back exactly. */
type JsonText = string;

export interface TaskAttempt {
  readonly facts: JsonText;
  /** Fails with the reason if the attempt is cancelled before it ends. */
  untilEnded(): Pending<void>;
  reportUsage(usage: unknown): Outcome<void>;
  save(call: Call, state: JsonText): Pending<void>;
  suspend(question: unknown, state: JsonText): Outcome<void>;
}

/** How a task's function went. What it threw stays on this side, under its ticket. */
export type Returned =
  { json: JsonText | undefined } | { ticket: number; message: string; hasReturned: boolean };
export type TaskFailure = Failure & { error: { ticket?: number } };

/** How Rust calls the functions of any task. */
export interface Dispatcher {
  attempt: Callback<[[key: string, name: "perform" | "condition"], TaskAttempt]>;
  accepts: Callback<[[key: string, attempt: number], TaskFailure]>;
  awaitAborted: Callback<[]>;
}

export interface CheckpointFolder {
  readonly directory: string;
  acquire(call: Call, runId: unknown): Pending<CheckpointLease>;
}

interface CheckpointLease {
  read(call: Call): Pending<JsonText | null>;
  write(call: Call, checkpoint: JsonText): Pending<void>;
  release(call: Call): Pending<void>;
}

interface Binding {
  checkTask(
    call: Call,
    callee: string,
    task: unknown,
    dispatcher: Dispatcher,
  ): Outcome<{ repository?: string; conversationHome?: string }>;
  checkWorkflow(call: Call, workflow: unknown): Outcome<void>;
  startWorkflow(
    call: Call,
    workflow: unknown,
    options: unknown,
  ): Pending<[JsonText, TaskFailure[]]>;
  checkpointFolder(call: Call, transport: unknown): Outcome<CheckpointFolder>;
}

export const binding = addon as unknown as Binding;
