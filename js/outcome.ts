// Turns the addon's outcomes into values and exceptions.
import type * as Api from "../index.js";
import type { Failure, Outcome } from "./binding.js";
import * as errors from "./errors.js";
import { withoutSecrets } from "./secrets.js";

const classes = { ...errors };

export function unwrap<T>(outcome: Outcome<T>): T {
  for (const warning of outcome.warnings ?? []) console.error(warning);
  if ("error" in outcome) throw toError(outcome);
  return outcome.value;
}

function toError({ error: { kind, ...fields }, cause: thrown }: Failure): unknown {
  if (kind === "Thrown") return thrown;
  const cause = withoutSecrets(thrown);
  switch (kind) {
    case "Plain":
    case "Aborted":
      return Object.assign(new Error(fields.message), fields);
    case "Stopped":
      return Object.assign(new Error(fields.message), fields, { name: "AbortError" });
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
