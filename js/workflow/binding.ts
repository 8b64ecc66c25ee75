// Declares the addon's exports for workflows. `src/workflow/` is the other side.
import type { Call, Callback, Failure, Outcome, Pending } from "../binding.js";
import { binding as addon } from "../binding.js";

/** Users' values cross as JSON text, so that they come back exactly. */
type JsonText = string;

export interface TaskAttempt {
  readonly context: JsonText;
  /** Fails with the reason if the attempt is cancelled before it ends. */
  untilEnded(): Pending<void>;
  reportUsage(usage: unknown): Outcome<void>;
  save(call: Call, state: JsonText): Pending<void>;
  suspend(question: unknown, state: JsonText): Outcome<void>;
}

/** The result of a task's function. A thrown value stays in JavaScript, and Rust gets its index. */
export type TaskReturn =
  { json: JsonText | undefined } | { thrownIndex: number; message: string; hasReturned: boolean };

/** The index of a value that a task's function threw, or an error of Sandcastle's own. */
export type ErrorValue = number | Failure;

/** How Rust calls the functions of any task. */
export interface Dispatcher {
  attempt: Callback<[[key: string, name: "perform" | "condition"], TaskAttempt]>;
  accepts: Callback<[[key: string, attempt: number], ErrorValue]>;
  awaitAborted: Callback<[]>;
}

export interface BuiltInStore {
  readonly directory: string;
  acquire(call: Call, runId: unknown): Pending<BuiltInLease>;
}

interface BuiltInLease {
  read(call: Call): Pending<JsonText | null>;
  write(call: Call, checkpoint: JsonText): Pending<void>;
  release(call: Call): Pending<void>;
}

type TaskPaths = { repository?: string; conversationHome?: string };

export const binding = addon as typeof addon & {
  checkTask(call: Call, callee: string, task: unknown): Outcome<TaskPaths>;
  checkWorkflow(call: Call, workflow: unknown): Outcome<void>;
  startWorkflow(call: Call, workflow: unknown, options: unknown): Pending<[JsonText, ErrorValue[]]>;
  fileStore(call: Call, transport: unknown): Outcome<BuiltInStore>;
};
