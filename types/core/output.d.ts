// Structured output.

/** A validator that follows Standard Schema v1, as those of Zod, Valibot and ArkType do. */
export interface StandardSchemaV1<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly version: 1;
    readonly vendor: string;
    readonly validate: (
      value: unknown,
    ) => StandardSchemaV1.Result<Output> | Promise<StandardSchemaV1.Result<Output>>;
    /** For inference only; there is no such value at run time. */
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

export declare namespace StandardSchemaV1 {
  type Result<Output> =
    { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

  interface Issue {
    readonly message: string;
    readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
  }

  type InferOutput<Schema extends StandardSchemaV1> = NonNullable<
    Schema["~standard"]["types"]
  >["output"];
}

export interface OutputRetries {
  /** How many times the session is resumed to ask for a missing or invalid block. Default 0. */
  readonly maxRetries?: number;
}

export interface OutputObjectDefinition<T> extends OutputRetries {
  readonly _tag: "object";
  readonly tag: string;
  readonly schema: StandardSchemaV1<unknown, T>;
}

export interface OutputStringDefinition extends OutputRetries {
  readonly _tag: "string";
  readonly tag: string;
}

/** Gives `result.output`. Needs `maxIterations` to be 1, and `<tag>` in the prompt. */
export type OutputDefinition = OutputObjectDefinition<unknown> | OutputStringDefinition;

/**
 * Gives `result.structured`: the trimmed text of each tag, from the latest iteration that has it.
 * If no iteration has a tag, the run rejects with `StructuredOutputError`.
 */
export interface OutputTags<Tag extends string = string> extends OutputRetries {
  readonly tags: readonly Tag[];
}

export type OutputInput = OutputDefinition | OutputTags;

/**
 * The fields that the `output` option `O` adds to a result. For `any` it adds none: `O` becomes
 * `any` when a mock is compared with an overloaded method, and a mock should need no `output`.
 */
export type OutputFields<O> = unknown extends O
  ? unknown
  : O extends OutputObjectDefinition<infer T>
    ? { output: T }
    : O extends OutputStringDefinition
      ? { output: string }
      : O extends OutputTags<infer Tag>
        ? { structured: Record<Tag, string> }
        : unknown;

export interface WithOutput<O> {
  /** Tagged blocks to take from the agent's answer. The prompt must mention the opening tags. */
  readonly output: O;
}

/** Makes a value for the `output` option. The last `<tag>…</tag>` in the answer counts. */
export declare const Output: {
  /** The block is JSON, with or without a code fence, and must pass `schema`. */
  readonly object: <Schema extends StandardSchemaV1>(options: {
    tag: string;
    schema: Schema;
    maxRetries?: number;
  }) => OutputObjectDefinition<StandardSchemaV1.InferOutput<Schema>>;
  /** The block's text, trimmed. */
  readonly string: (options: { tag: string; maxRetries?: number }) => OutputStringDefinition;
};
