import type * as Core from "../../index.js";

/** What the SDK's `create` takes. Declared here so that these types work without the SDK. */
export interface DaytonaCreateParams {
  /** Default `sandcastle-<uuid>`. */
  name?: string;
  /** The snapshot to start from, unless `image` is given. */
  snapshot?: string;
  /** An image's name, or the SDK's `Image`. */
  image?: string | object;
  /** These override all other variables. */
  envVars?: Record<string, string>;
  labels?: Record<string, string>;
  // biome-ignore lint/suspicious/noExplicitAny: `unknown` would not convert to and from the SDK's types
  [option: string]: any;
}

export interface DaytonaOptions extends Core.NoSandboxOptions {
  /** Default `DAYTONA_API_KEY`. */
  readonly apiKey?: string;
  /** Default `DAYTONA_API_URL`, or else Daytona's own service. */
  readonly apiUrl?: string;
  /** The region. Default `DAYTONA_TARGET`. */
  readonly target?: string;
  readonly create?: DaytonaCreateParams;
}

/**
 * A Daytona sandbox with the repository in `workspace`, under its working folder. Closing deletes
 * it. Needs the `@daytona/sdk` package, and does not work with `interactive()`. Streamed output
 * loses its NUL bytes.
 */
export declare const daytona: (
  options?: DaytonaOptions,
) => Core.IsolatedSandboxProvider &
  Core.BuiltProvider<Core.IsolatedCreateOptions, Core.IsolatedSandboxHandle>;
