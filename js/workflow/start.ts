// A workflow's start(), and its result.
import type * as Api from "../../types/workflow.js";
import { invokeTopLevel, onAbort } from "../call.js";
import { isObject, method, type PlainObject, type UserFunction } from "../methods.js";
import { withoutSecrets } from "../secrets.js";
import { binding } from "./binding.js";
import { configurationError, messageOf } from "./errors.js";
import { Execution } from "./execution.js";
import { toNativeCheckpoint } from "./store.js";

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

export async function start(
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
