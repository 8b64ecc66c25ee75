// `@ai-hero/sandcastle/workflow`. Tasks are plain objects, which Rust checks when they are defined
// and reads again at every start().
import type * as Api from "../../types/workflow.js";
import { invokeTopLevel, newCall, onAbort } from "../call.js";
import { isObject, method, type PlainObject, type UserFunction } from "../methods.js";
import { unwrap } from "../outcome.js";
import { docker } from "../providers.js";
import { withoutSecrets } from "../secrets.js";
import { binding } from "./binding.js";
import { configurationError, messageOf } from "./errors.js";
import { Execution } from "./execution.js";
import type * as Facade from "./index.js";
import { toNativeCheckpoint } from "./store.js";

export { createLocalTransport, createWorkflowCheckpointStore } from "./store.js";

function define<T>(callee: string, kind: string, options: object | undefined): Api.Task<T> {
  const task: PlainObject = { ...options, kind };
  const execution = new Execution();
  const described = { ...execution.describeTask(task), dispatcher: execution.dispatcher };
  const paths = unwrap(binding.checkTask(newCall(), callee, described));
  const [key, after] = [task.key as string, Object.freeze([...((task.after ?? []) as Api.Task[])])];
  return Object.freeze({ ...task, ...(kind === "dialogue" && paths), key, after });
}

export const defineTask: typeof Api.defineTask = (options: object) =>
  define("defineTask()", "task", options);

export const defineApprovalTask: typeof Api.defineApprovalTask = (options) =>
  define("defineApprovalTask()", "approval", options);

export const definePauseTask: typeof Api.definePauseTask = (options) =>
  define("definePauseTask()", "pause", options);

export const defineInteractiveAgentTask: typeof Api.defineInteractiveAgentTask = (options) => {
  const sandboxProvider = options?.sandboxProvider ?? docker();
  return define("defineInteractiveAgentTask()", "dialogue", { ...options, sandboxProvider });
};

export const defineWorkflow: typeof Api.defineWorkflow = (name, tasks) => {
  unwrap(binding.checkWorkflow(newCall(), new Execution().describe(name, tasks)));
  const workflow = { name, tasks: Object.freeze([...tasks]) };
  return Object.freeze<Api.Workflow>({ ...workflow, start: (options) => start(workflow, options) });
};

type Report = Omit<Api.WorkflowResult, "errors" | "observerErrors" | "value" | "unwrap"> & {
  values: PlainObject;
};

export class WorkflowFailure extends Error implements Api.WorkflowFailure {
  override readonly name = "WorkflowFailure";

  constructor(readonly result: Api.WorkflowResult) {
    const { name, status, errors } = result;
    const headline = `The workflow "${name}" is not done: its status is ${status}`;
    const message = [headline, ...errors.map(messageOf)].join("\n");
    super(withoutSecrets(message) as string, { cause: withoutSecrets(errors[0]) });
    // Keeps Node from printing `result`, whose errors are not redacted.
    Object.defineProperty(this, "result", { enumerable: false });
  }
}

async function start(
  workflow: Pick<Api.Workflow, "name" | "tasks">,
  options: Api.WorkflowOptions | undefined,
): Promise<Api.WorkflowResult> {
  const signal = options?.signal;
  if (signal != null && typeof signal.addEventListener !== "function") {
    const message = "signal must be an AbortSignal, such as an AbortController's `signal`";
    throw configurationError(message);
  }
  if (options != null && !isObject(options)) throw configurationError("options must be an object");
  const execution = new Execution(options);
  const observerErrors: unknown[] = [];
  const observe = (listener: UserFunction, events: Api.WorkflowEvent[]): void => {
    const notify = async (event: Api.WorkflowEvent): Promise<unknown> => listener(event);
    for (const event of events) notify(event).catch((error) => observerErrors.push(error));
  };
  const native = options && {
    ...options,
    checkpoint: toNativeCheckpoint(options.checkpoint),
    observe: method(options as PlainObject, "observe", observe),
  };

  // An abort is a status here, not a rejection, so `invokeTopLevel` isn't given the signal.
  const [json, failures] = await invokeTopLevel((call) => {
    if (signal?.aborted) call.abort();
    const described = execution.describe(workflow.name, workflow.tasks);
    const unsubscribe = signal ? onAbort(signal, () => call.abort()) : undefined;
    return binding.startWorkflow(call, described, native).finally(unsubscribe);
  });

  const { values, ...report }: Report = JSON.parse(json);
  const statuses = new Map(report.tasks.map(({ key, status }) => [key, status]));
  const result: Api.WorkflowResult = {
    ...report,
    errors: failures.map((failure) => execution.error(failure)),
    observerErrors,
    value<T>(task: Api.Task<T>): T {
      const status = statuses.get(task?.key);
      if (status === "done") return execution.value(task.key, values) as T;
      throw new Error(`Task "${task?.key}" has no value: it is ${status ?? "not in the workflow"}`);
    },
    unwrap(): void {
      if (result.status !== "done") throw new WorkflowFailure(result);
    },
  };
  return result;
}

/** Fails to compile unless each export here is declared in `workflow.d.ts`, and the reverse. */
type Matching<_Given extends Wanted, Wanted> = never;
export type _SameExports =
  Matching<typeof Facade, typeof Api> | Matching<keyof typeof Facade, keyof typeof Api>;
