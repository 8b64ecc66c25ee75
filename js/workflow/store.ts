// Checkpoint stores, as plain objects.
import type * as Api from "../../types/workflow.js";
import { invoke, newCall } from "../call.js";
import { implementedBy, isObject, method } from "../methods.js";
import { unwrap } from "../outcome.js";
import { binding } from "./binding.js";

function checkNames(callee: string, options: unknown, ...known: string[]): void {
  if (isObject(options)) unwrap(binding.checkOptionNames(callee, options, known));
}

export const createLocalTransport: typeof Api.createLocalTransport = (options) => {
  checkNames("createLocalTransport()", options, "directory");
  return { directory: unwrap(binding.fileStore(newCall(), options)).directory };
};

export const createWorkflowCheckpointStore: typeof Api.createWorkflowCheckpointStore = (given) => {
  checkNames("createWorkflowCheckpointStore()", given, "transporter");
  const store = unwrap(binding.fileStore(newCall(), given?.transporter));
  return implementedBy<Api.WorkflowCheckpointStore>(store, {
    async acquire(runId) {
      const lease = await invoke((call) => store.acquire(call, runId));
      const readJson = () => invoke((call) => lease.read(call));
      return {
        read: async () => JSON.parse((await readJson()) ?? "null") ?? undefined,
        write: (checkpoint) => invoke((call) => lease.write(call, JSON.stringify(checkpoint))),
        release: () => invoke((call) => lease.release(call)),
      };
    },
  });
};

/** The `checkpoint` option, with the store's methods wrapped as callbacks. */
export function toNativeCheckpoint(checkpoint: unknown): unknown {
  if (!isObject(checkpoint) || !isObject(checkpoint.store)) return checkpoint;
  const acquire = method(checkpoint.store, "acquire", async (call, args) => {
    const lease = await call(...args);
    if (!isObject(lease)) return lease;
    return {
      read: method(lease, "read", async (read) => JSON.stringify((await read()) ?? undefined)),
      write: method<[string]>(lease, "write", (write, [json]) => write(JSON.parse(json))),
      release: method(lease, "release"),
    };
  });
  return { ...checkpoint, store: { acquire } };
}
