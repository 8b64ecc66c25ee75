// What one start() keeps on this side: the values and errors that need not be data.
import type * as Api from "../../types/workflow.js";
import type { Outcome } from "../binding.js";
import { awaitAborted, invoke } from "../call.js";
import { isObject, type Members, type UserFunction } from "../methods.js";
import { bridge } from "../options.js";
import { unwrap } from "../outcome.js";
import type { Dispatcher, Returned, TaskAttempt, TaskFailure } from "./binding.js";
import { messageOf, misuse } from "./errors.js";
import { exactJson } from "./json.js";

interface Facts extends Pick<Api.TaskContext, "attempt" | "executionId" | "idempotencyKey"> {
  values: Members;
  state?: Api.Json;
  answer?: Api.WorkflowAnswerRecord;
}

type Encode = (value: unknown) => string | undefined;

export class Execution {
  readonly #isStored: boolean;
  readonly #signal: AbortSignal | undefined;
  readonly #tasks = new Map<unknown, Members>();
  readonly #values = new Map<string, unknown>();
  readonly #thrown: unknown[] = [];

  constructor(options?: Api.WorkflowOptions) {
    this.#isStored = Boolean(options?.checkpoint);
    this.#signal = options?.signal;
  }

  readonly dispatcher: Dispatcher = {
    attempt: ([[key, name], native]) => {
      const task = this.#tasks.get(key) as Members;
      const call: UserFunction = (context) => (task[name] as UserFunction)(context);
      const encode = name === "perform" ? (value: unknown) => this.#store(key, value) : truth;
      return this.#report(() => this.#attempt(task, native, call), encode);
    },
    accepts: ([[key, attempt], failure]) => {
      const retry = this.#tasks.get(key)?.retry as Api.Retry;
      return this.#report(() => retry.accepts?.(this.error(failure), attempt), truth);
    },
    awaitAborted,
  };

  /** The workflow as Rust wants it. */
  describe(name: unknown, tasks: unknown): Members {
    const listed = new Set(Array.isArray(tasks) ? tasks : []);
    const described = (task: unknown): unknown => {
      if (!isObject(task)) return task;
      const after = Array.isArray(task.after) ? task.after : [];
      return this.describeTask(task, after.find((other) => !listed.has(other))?.key);
    };
    const { dispatcher } = this;
    return { name, dispatcher, tasks: Array.isArray(tasks) ? tasks.map(described) : tasks };
  }

  describeTask(task: Members, unlisted?: unknown): Members {
    this.#tasks.set(task.key, task);
    const { agent, sandbox } = bridge({
      agent: task.agent,
      sandbox: task.sandboxProvider,
    }) as Members;
    const { perform, condition } = task;
    return { ...task, perform, condition, unlisted, agent, sandboxProvider: sandbox };
  }

  /** `stored` holds values from the checkpoint. */
  value(key: string, stored: Members): unknown {
    return Object.hasOwn(stored, key) ? stored[key] : this.#values.get(key);
  }

  error(failure: TaskFailure): unknown {
    const { ticket } = failure.error;
    return ticket === undefined ? reasonOf(failure) : this.#thrown[ticket];
  }

  #store(key: string, value: unknown): string | undefined {
    if (!this.#isStored) this.#values.set(key, value);
    if (!this.#isStored || value === undefined) return undefined;
    return exactJson(value, `The value of task "${key}"`);
  }

  async #report(work: () => unknown, encode: Encode): Promise<Returned> {
    let hasReturned = false;
    try {
      const value = await work();
      hasReturned = true;
      return { json: encode(value) };
    } catch (error) {
      return { ticket: this.#thrown.push(error) - 1, message: messageOf(error), hasReturned };
    }
  }

  async #attempt(task: Members, native: TaskAttempt, call: UserFunction): Promise<unknown> {
    const { values, state, answer, ...facts }: Facts = JSON.parse(native.facts);
    const controller = new AbortController();
    void native.untilEnded().then((ended) => {
      if ("error" in ended) controller.abort(this.#signal?.reason ?? reasonOf(ended));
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
    const value = await call({
      ...facts,
      signal: controller.signal,
      reportUsage: (usage) => unwrap(native.reportUsage(usage)),
      value: <T>(other: Api.Task<T>): T => {
        if (after.has(other)) {
          return this.value(other.key, values) as T;
        }
        throw misuse(
          `"${other?.key}" is not a dependency of task "${task.key}". List it in after.`,
        );
      },
      // A condition comes before any attempt, and can't ask.
      ...(task.interaction && facts.attempt > 0 ? { interaction } : {}),
    } satisfies Api.TaskContext);
    // What it returns once told to stop may be half of its work.
    controller.signal.throwIfAborted();
    return value;
  }
}

const truth = (value: unknown): string => String(Boolean(value));

function reasonOf(outcome: Outcome<unknown>): unknown {
  try {
    return unwrap(outcome);
  } catch (error) {
    return error;
  }
}
