// The JavaScript side of one start(). It calls the tasks' functions, and keeps what can't cross to
// Rust: thrown values, and return values when there is no checkpoint.
import type * as Api from "../../types/workflow.js";
import type { Outcome } from "../binding.js";
import { awaitAborted, invoke } from "../call.js";
import { isObject, type PlainObject, type UserFunction } from "../methods.js";
import { toNativeOptions } from "../options.js";
import { unwrap } from "../outcome.js";
import type { Dispatcher, ErrorValue, TaskAttempt, TaskReturn } from "./binding.js";
import { configurationError, messageOf } from "./errors.js";
import { exactJson } from "./json.js";

type AttemptContext = Pick<Api.TaskContext, "attempt" | "executionId" | "idempotencyKey"> & {
  values: PlainObject;
  state?: Api.Json;
  answer?: Api.WorkflowAnswerRecord;
};

type Encode = (value: unknown) => string | undefined;
const encodeBoolean: Encode = (value) => String(Boolean(value));

export class Execution {
  readonly #isStored: boolean;
  readonly #signal: AbortSignal | undefined;
  readonly #tasks = new Map<unknown, PlainObject>();
  readonly #values = new Map<string, unknown>();
  readonly #thrown: unknown[] = [];

  constructor(options?: Api.WorkflowOptions) {
    this.#isStored = Boolean(options?.checkpoint);
    this.#signal = options?.signal;
  }

  readonly dispatcher: Dispatcher = {
    attempt: ([[key, name], native]) => {
      const task = this.#tasks.get(key) as PlainObject;
      const encode: Encode = name === "perform" ? (it) => this.#store(key, it) : encodeBoolean;
      return this.#settle(() => this.#attempt(task, native, name), encode);
    },
    accepts: ([[key, attempt], failure]) => {
      const retry = this.#tasks.get(key)?.retry as Api.Retry;
      return this.#settle(() => retry.accepts?.(this.error(failure), attempt), encodeBoolean);
    },
    awaitAborted,
  };

  /** The workflow in the form that Rust reads. */
  describe(name: unknown, tasks: unknown): PlainObject {
    const listed = new Set(Array.isArray(tasks) ? tasks : []);
    const described = (task: unknown): unknown => {
      if (!isObject(task)) return task;
      const after = Array.isArray(task.after) ? task.after : [];
      return this.describeTask(task, after.find((other) => !listed.has(other))?.key);
    };
    const { dispatcher } = this;
    return { name, dispatcher, tasks: Array.isArray(tasks) ? tasks.map(described) : tasks };
  }

  describeTask(task: PlainObject, unlisted?: unknown): PlainObject {
    this.#tasks.set(task.key, task);
    const { perform, condition } = task;
    const native = toNativeOptions({ ...task, sandbox: task.sandboxProvider }) as PlainObject;
    const { agent, sandbox: sandboxProvider, retry, budget } = native;
    return { ...task, perform, condition, unlisted, agent, sandboxProvider, retry, budget };
  }

  /** `stored` holds values from the checkpoint. */
  value(key: string, stored: PlainObject): unknown {
    return Object.hasOwn(stored, key) ? stored[key] : this.#values.get(key);
  }

  error(failure: ErrorValue): unknown {
    return typeof failure === "number" ? this.#thrown[failure] : errorOf(failure);
  }

  #store(key: string, value: unknown): string | undefined {
    if (!this.#isStored) this.#values.set(key, value);
    if (!this.#isStored || value === undefined) return undefined;
    return exactJson(value, `The value of task "${key}"`);
  }

  async #settle(work: () => unknown, encode: Encode): Promise<TaskReturn> {
    let hasReturned = false;
    try {
      const value = await work();
      hasReturned = true;
      return { json: encode(value) };
    } catch (error) {
      return { thrownIndex: this.#thrown.push(error) - 1, message: messageOf(error), hasReturned };
    }
  }

  async #attempt(task: PlainObject, native: TaskAttempt, name: string): Promise<unknown> {
    const { values, state, answer, ...context }: AttemptContext = JSON.parse(native.context);
    const controller = new AbortController();
    void native.untilEnded().then((ended) => {
      if ("error" in ended) controller.abort(this.#signal?.reason ?? errorOf(ended));
    });
    const encode = (next: unknown): string => exactJson(next, `The state of task "${task.key}"`);
    const interaction = {
      state,
      answer,
      async save(next: Api.Json): Promise<void> {
        const json = encode(next);
        await invoke((call) => native.save(call, json));
        interaction.state = JSON.parse(json);
      },
      suspend(question: Api.WorkflowInputQuestion, next: Api.Json): never {
        unwrap(native.suspend(question, encode(next)));
        throw new Error(`Task "${task.key}" is suspended until its question is answered`);
      },
    };
    const after = new Set(task.after as unknown[] | undefined);
    const value = await (task[name] as UserFunction)({
      ...context,
      signal: controller.signal,
      reportUsage: (usage) => unwrap(native.reportUsage(usage)),
      value: <T>(other: Api.Task<T>): T => {
        if (after.has(other)) return this.value(other.key, values) as T;
        const message = `"${other?.key}" is not a dependency of task "${task.key}".`;
        throw configurationError(`${message} List it in after.`);
      },
      // A condition comes before any attempt, and can't ask.
      ...(task.interaction && context.attempt > 0 ? { interaction } : {}),
    } satisfies Api.TaskContext);
    // A value returned after an abort may be only part of the work.
    controller.signal.throwIfAborted();
    return value;
  }
}

function errorOf(outcome: Outcome<unknown>): unknown {
  try {
    return unwrap(outcome);
  } catch (error) {
    return error;
  }
}
