// `@ai-hero/sandcastle/workflow`. Tasks are plain objects, which Rust checks when they are defined
// and reads again at every start().
import type * as Api from "../../types/workflow.js";
import { newCall } from "../call.js";
import type { PlainObject } from "../methods.js";
import { unwrap } from "../outcome.js";
import { docker } from "../providers.js";
import { binding } from "./binding.js";
import { Execution } from "./execution.js";
import type * as Facade from "./index.js";
import { start } from "./start.js";

export { WorkflowFailure } from "./start.js";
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

/** Fails to compile unless each export here is declared in `workflow.d.ts`, and the reverse. */
type Matching<_Given extends Wanted, Wanted> = never;
export type _SameExports =
  Matching<typeof Facade, typeof Api> | Matching<keyof typeof Facade, keyof typeof Api>;
