// Turns the addon's outcomes into values and exceptions.
import type { Failure, Outcome } from "./binding.js";
import * as errors from "./errors.js";
import { withoutSecrets } from "./secrets.js";

const classes = { ...errors };

export function unwrap<T>(outcome: Outcome<T>): T {
  for (const warning of outcome.warnings ?? []) console.error(warning);
  if ("error" in outcome) throw toError(outcome);
  return outcome.value;
}

function toError({ error, cause: thrown }: Failure): unknown {
  const { kind, ...fields } = error;
  if (kind === "Thrown") return thrown;
  const cause = withoutSecrets(thrown);
  switch (kind) {
    case "Plain":
    case "Aborted":
      return Object.assign(new Error(fields.message), fields);
    case "Stopped":
      return Object.assign(new Error(fields.message), fields, { name: "AbortError" });
    case "Agent": {
      // `resetsAt` has its public type, but crosses as an ISO string.
      const agentFields = { ...fields, resetsAt: error.resetsAt && new Date(error.resetsAt) };
      return new errors.AgentError(agentFields);
    }
    case "Provider": {
      const name = `(FiberFailure) ${cause instanceof Error ? cause.name : "Error"}`;
      return Object.assign(new errors.SandcastleError({ ...fields, cause }), { name });
    }
    case "StructuredOutput":
      return new errors.StructuredOutputError(fields.message, fields);
    default:
      // Does not compile if Rust has a kind with no class.
      return new classes[`${kind}Error`]({ ...fields, cause });
  }
}
