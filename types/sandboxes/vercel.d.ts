import type * as Core from "../../index.js";

export interface VercelOptions extends Core.NoSandboxOptions {
  /** Default `VERCEL_TOKEN`. It needs both ids. Without one, the SDK signs in by OIDC. */
  readonly token?: string;
  /** Default `VERCEL_TEAM_ID`. Used only with a token. */
  readonly teamId?: string;
  /** Default `VERCEL_PROJECT_ID`. Used only with a token. */
  readonly projectId?: string;
  /** What the machine starts with. Your repository is copied in either way. */
  readonly source?:
    | {
        type: "git";
        url: string;
        depth?: number;
        revision?: string;
        username?: string;
        password?: string;
      }
    | { type: "tarball"; url: string }
    | { type: "snapshot"; snapshotId: string };
  /** Ports to make public. */
  readonly ports?: number[];
  /** Milliseconds until Vercel stops the sandbox, whatever runs in it. Its default is 5 minutes. */
  readonly timeout?: number;
  /** Used if `timeout` is absent. */
  readonly timeoutMs?: number;
  readonly resources?: { vcpus: number };
  /** Such as `"vercel/sandbox/node:24"`. Default: Vercel's own. Needs version 2.3 of the SDK. */
  readonly image?: string;
  /** In place of `image`. From version 5 of the SDK, only `"node22"`, `"node24"` or `"node26"`. */
  readonly runtime?: string;
  /** Used if `runtime` is absent. */
  readonly template?: string;
  /** As the SDK takes it. Default: no limits. */
  readonly networkPolicy?: Record<string, unknown>;
}

/**
 * A Vercel Sandbox with the repository at `/vercel/sandbox/workspace`. Closing deletes it, and
 * leaves no snapshot. Needs the `@vercel/sandbox` package.
 */
export declare const vercel: (
  options?: VercelOptions,
) => Core.IsolatedSandboxProvider &
  Core.BuiltProvider<Core.IsolatedCreateOptions, Core.IsolatedSandboxHandle>;
