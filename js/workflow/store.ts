// Checkpoint stores, as plain objects.
import type * as Api from "../../types/workflow.js";
import { binding as addon } from "../binding.js";
import { invoke, newCall } from "../call.js";
import { implementedBy, isObject, type Members, method } from "../methods.js";
import { unwrap } from "../outcome.js";
import { binding } from "./binding.js";

function checkNames(callee: string, options: unknown, ...known: string[]): void {
  if (isObject(options)) unwrap(addon.checkOptionNames(callee, options, known));
}

export const createLocalTransport: typeof Api.createLocalTransport = (options) => {
  checkNames("createLocalTransport()", options, "directory");
  return { directory: unwrap(binding.checkpointFolder(newCall(), options)).directory };
};

export const createWorkflowCheckpointStore: typeof Api.createWorkflowCheckpointStore = (
  options,
) => {
  checkNames("createWorkflowCheckpointStore()", options, "transporter");
  const folder = unwrap(binding.checkpointFolder(newCall(), options?.transporter));
  return implementedBy<Api.WorkflowCheckpointStore>(folder, {
    async acquire(runId) {
      const lease = await invoke((call) => folder.acquire(call, runId));
      return {
        read: async () =>
          JSON.parse((await invoke((call) => lease.read(call))) ?? "null") ?? undefined,
        write: (checkpoint) => invoke((call) => lease.write(call, JSON.stringify(checkpoint))),
        release: () => invoke((call) => lease.release(call)),
      };
    },
  });
};

export const recoverWorkflowCheckpoint: typeof Api.recoverWorkflowCheckpoint = async (options) => {
  checkNames("recoverWorkflowCheckpoint()", options, "transporter", "runId", "revision");
  const store = createWorkflowCheckpointStore({ transporter: options?.transporter });
  const lease = await store.acquire(options.runId);
  await lease.release();
};

/** The `checkpoint` option as Rust wants it. */
export function bridgeCheckpoint(checkpoint: unknown): unknown {
  if (!isObject(checkpoint) || !isObject(checkpoint.store)) return checkpoint;
  const acquire = method(checkpoint.store, "acquire", async (call, args) => {
    const lease = await call(...args);
    return isObject(lease) ? bridgeLease(lease) : lease;
  });
  return { ...checkpoint, store: { acquire } };
}

function bridgeLease(lease: Members): Members {
  return {
    read: method(lease, "read", async (read) => JSON.stringify((await read()) ?? undefined)),
    write: method<[string]>(lease, "write", (write, [json]) => write(JSON.parse(json))),
    release: method(lease, "release"),
  };
}
