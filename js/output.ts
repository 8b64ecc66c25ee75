// Structured output. Rust finds the tags; the schema, and the value that it makes, stay here.
import type * as Api from "../index.js";
import { StructuredOutputError } from "./errors.js";
import { isObject, type PlainObject } from "./methods.js";
import { withoutSecrets } from "./secrets.js";

export const Output: typeof Api.Output = {
  // The rest is kept, for the run to name.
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
  readonly #definition: unknown;
  #value: unknown;
  #problem: unknown;

  constructor(definition: unknown) {
    this.#definition = definition;
  }

  /** The option as Rust wants it. */
  toNative(): unknown {
    const definition = this.#definition;
    if (!isObject(definition)) return definition;
    const standard = (definition.schema as Partial<Api.StandardSchemaV1> | undefined)?.[
      "~standard"
    ];
    const check = standard && (([json]: [string]) => this.#check(standard, json));
    // Anything but our own callback must not look like one.
    const other = typeof definition.schema === "function" ? {} : definition.schema;
    return { ...definition, schema: check ?? other };
  }

  /** The fields that the result gains. */
  fields(tags: Record<string, string>): PlainObject {
    const definition = this.#definition;
    if (!isObject(definition)) return {};
    if (definition._tag === "object") return { output: this.#value };
    if (definition._tag === "string") return { output: tags[definition.tag as string] };
    return { structured: tags };
  }

  /** Gives a failure the parser's or the schema's own account of it. */
  explain(error: unknown): unknown {
    return error instanceof StructuredOutputError && error.rawMatched !== undefined
      ? Object.assign(error, { cause: withoutSecrets(this.#problem) })
      : error;
  }

  async #check(standard: Api.StandardSchemaV1["~standard"], json: string): Promise<PlainObject> {
    let parsed: unknown;
    try {
      parsed = JSON.parse(json);
    } catch {
      const error = syntaxErrorIn(json);
      this.#problem = error;
      return { syntaxError: error.message };
    }
    const result = await standard.validate(parsed);
    this.#problem = result.issues;
    if (result.issues) return { issues: result.issues.map(describe).join("; ") };
    this.#value = result.value;
    return {};
  }
}

/** The parser quotes a few characters, too few to be known as a secret, so it reads them hidden. */
function syntaxErrorIn(json: string): Error {
  try {
    JSON.parse(withoutSecrets(json) as string);
  } catch (error) {
    return error as Error;
  }
  return new SyntaxError("A secret in it is not escaped as JSON");
}

function describe({ message, path }: Api.StandardSchemaV1.Issue): string {
  const keys = [...(path ?? [])].map((step) => String(typeof step === "object" ? step.key : step));
  return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
}
