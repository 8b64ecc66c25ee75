// Turns the addon's outcomes into values and exceptions.
import type * as Api from "../index.js";
import type { Failure, Outcome } from "./binding.js";
import * as errors from "./errors.js";

const classes = { ...errors };

export function unwrap<T>(outcome: Outcome<T>): T {
  if ("error" in outcome) throw toError(outcome);
  return outcome.value;
}

function toError({ error: { kind, ...fields }, cause }: Failure): unknown {
  switch (kind) {
    case "Thrown":
      return cause;
    case "Plain":
    case "Aborted":
      return Object.assign(new Error(fields.message), fields);
    case "Agent": {
      const resetsAt = fields.resetsAt === undefined ? undefined : new Date(fields.resetsAt);
      return new errors.AgentError({ ...fields, resetsAt });
    }
    case "Provider": {
      const name = `(FiberFailure) ${cause instanceof Error ? cause.name : "Error"}`;
      return Object.assign(new errors.SandcastleError({ ...fields, cause }), { name });
    }
    case "StructuredOutput":
      return new errors.StructuredOutputError(
        fields.message,
        fields as unknown as Api.StructuredOutputErrorOptions,
      );
    default: {
      const Class = classes[`${kind}Error` as "SandcastleError"];
      return new Class({ ...fields, cause });
    }
  }
}
