// Structured output. Rust finds the tags; the schema and the validated value stay in JavaScript.
import type * as Api from "../index.js";
import { binding } from "./binding.js";
import { StructuredOutputError } from "./errors.js";
import { isObject, type PlainObject } from "./methods.js";
import { withoutSecrets } from "./secrets.js";

export const Output: typeof Api.Output = {
  // Unknown options are kept, so that the run can warn of them.
  object: ({ tag, schema, maxRetries, ...rest }) => ({
    ...rest,
    _tag: "object",
    tag,
    schema,
    maxRetries,
  }),
  string: ({ tag, maxRetries, ...rest }) => ({ ...rest, _tag: "string", tag, maxRetries }),
};

/** One run's `output` option. */
export class OutputReader {
  #value: unknown;
  #cause: unknown;

  constructor(private readonly definition: unknown) {}

  /** The option for Rust, with its schema replaced by a callback. */
  toNative(): unknown {
    const { definition } = this;
    if (!isObject(definition)) return definition;
    const schema = definition.schema as Partial<Api.StandardSchemaV1> | undefined;
    const standard = schema?.["~standard"];
    const check = standard && (([json]: [string]) => this.#check(standard, json));
    // A function that is no Standard Schema must not pass for the callback.
    return { ...definition, schema: check ?? (typeof schema === "function" ? {} : schema) };
  }

  /** The fields that the result gains. */
  fields(tags: Record<string, string>): PlainObject {
    const { definition } = this;
    if (!isObject(definition)) return {};
    if (definition._tag === "object") return { output: this.#value };
    if (definition._tag === "string") return { output: tags[definition.tag as string] };
    return { structured: tags };
  }

  /** Sets the `cause` of a `StructuredOutputError` to the `SyntaxError` or the schema's issues. */
  addCause(error: unknown): unknown {
    return error instanceof StructuredOutputError && error.rawMatched !== undefined
      ? Object.assign(error, { cause: withoutSecrets(this.#cause) })
      : error;
  }

  async #check(standard: Api.StandardSchemaV1["~standard"], json: string): Promise<PlainObject> {
    let parsed: unknown;
    try {
      parsed = JSON.parse(json);
    } catch {
      const error = redactedSyntaxError(json);
      this.#cause = error;
      return { syntaxError: error.message };
    }
    const result = await standard.validate(parsed);
    this.#cause = result.issues;
    if (result.issues) return { issues: result.issues.map(describe).join("; ") };
    this.#value = result.value;
    return {};
  }
}

/**
 * A `SyntaxError` quotes a few characters of the text, too few to be recognised as part of a
 * secret. So the error is made from the redacted text.
 */
function redactedSyntaxError(json: string): Error {
  try {
    JSON.parse(binding.hideSecrets(json));
  } catch (error) {
    return error as Error;
  }
  return new SyntaxError("A secret in it is not escaped as JSON");
}

function describe({ message, path }: Api.StandardSchemaV1.Issue): string {
  const keys = [...(path ?? [])].map((step) => String(typeof step === "object" ? step.key : step));
  return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
}
