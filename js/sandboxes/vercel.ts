// `vercel()`: the adapter for `@vercel/sandbox`.
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import type { Sandbox } from "@vercel/sandbox";
import type * as Api from "../../types/sandboxes/vercel.js";
import { binding, cloudProvider, locateSdk, type Machine, noTerminal } from "../cloud/provider.js";
import { findWebSocket, runOnTerminal, type SocketClass } from "../cloud/vercel-terminal.js";
import { unwrap } from "../outcome.js";

export const vercel: typeof Api.vercel = (options) => {
  unwrap(binding.checkVercelOptions(options));
  return cloudProvider({
    name: "vercel",
    options,
    secrets: () => [
      options?.token,
      process.env.VERCEL_TOKEN,
      process.env.VERCEL_OIDC_TOKEN,
      options?.source?.type === "git" && options.source.password,
    ],
    async prepare({ env, interactive }) {
      const sdkPath = locateSdk("vercel", "@vercel/sandbox");
      const { Sandbox, Command } = await import("@vercel/sandbox");
      const Socket = "openInteractive" in Sandbox.prototype ? findWebSocket(sdkPath) : undefined;
      if (interactive && !Socket) {
        throw noTerminal("vercel", "It needs a newer SDK: npm install @vercel/sandbox@latest");
      }
      // With a name, the sandbox can be found if the reply to `create` is lost.
      const identity = { ...credentials(options), name: `sandcastle-${randomUUID()}` };
      const params = {
        ...identity,
        env,
        source: options?.source,
        ports: options?.ports,
        resources: options?.resources,
        networkPolicy: options?.networkPolicy,
        ...imageParams(options, versionAt(sdkPath)),
        timeout: options?.timeout ?? options?.timeoutMs,
        // Otherwise stopping takes a snapshot, which is billed.
        persistent: false,
      } as Parameters<typeof Sandbox.create>[0];
      return {
        streamsStdin: Boolean(Command?.prototype.writeStdin),
        create: async () => machine(await Sandbox.create(params), env, Socket),
        find: async () => machine(await Sandbox.get({ ...identity, resume: false }), env),
      };
    },
  });
};

type ImageParams = Pick<Api.VercelOptions, "image" | "runtime">;

/** The runtimes for which Vercel has an image with the same version. */
const IMAGES = new Map([22, 24, 26].map((n) => [`node${n}`, `vercel/sandbox/node:${n}`]));

/** The SDK takes `image` from 2.3 on, and `runtime` before 5. It silently ignores an unknown one. */
function imageParams(options?: Api.VercelOptions, version?: string): ImageParams {
  const [image, runtime] = [options?.image, options?.runtime ?? options?.template];
  const [major = Number.POSITIVE_INFINITY, minor = 0] = version?.split(".").map(Number) ?? [];
  if (image && runtime) throw new Error("vercel() takes an image or a runtime, not both");
  if (image && (major < 2 || (major === 2 && minor < 3))) {
    const remedy = "Pass runtime, or run: npm install @vercel/sandbox@latest";
    throw new Error(`@vercel/sandbox ${version} takes no image. ${remedy}`);
  }
  if (!runtime) return image ? { image } : {};
  if (major < 5) return { runtime };
  if (IMAGES.has(runtime)) return { image: IMAGES.get(runtime) };
  const remedy =
    'Pass image instead, such as "vercel/sandbox/python:3.14" or "vercel/sandbox/universal".';
  throw new Error(`@vercel/sandbox ${version} has no runtime "${runtime}". ${remedy}`);
}

/** Without a token the SDK uses OIDC, and refuses to be given either id. */
function credentials(options: Api.VercelOptions | undefined): Record<string, string> {
  const token = options?.token || process.env.VERCEL_TOKEN;
  if (!token) return {};
  const teamId = options?.teamId || process.env.VERCEL_TEAM_ID;
  const projectId = options?.projectId || process.env.VERCEL_PROJECT_ID;
  if (teamId && projectId) return { token, teamId, projectId };
  const team = teamId ? [] : ["teamId (or VERCEL_TEAM_ID)"];
  const missing = projectId ? team : [...team, "projectId (or VERCEL_PROJECT_ID)"];
  throw new Error(`vercel() has a token, but is missing ${missing.join(" and ")}`);
}

/** Version 1 of the SDK has `sandboxId`, and no sessions or `delete`. */
function machine(sandbox: Sandbox, env: Record<string, string>, Socket?: SocketClass): Machine {
  // The sandbox's own methods would start a new machine when this one has timed out.
  const session = sandbox.currentSession?.() ?? sandbox;
  return {
    id: sandbox.name ?? Reflect.get(sandbox, "sandboxId"),
    workspace: async () => "/vercel/sandbox/workspace",
    async run({ argv, sudo, hasStdin, signal, feedStdin, onOutput }) {
      // Detached, since the SDK keeps all the output of a command that it waits for.
      const params = { cmd: argv[0] ?? "", args: argv.slice(1), sudo, signal, stdin: hasStdin };
      const command = await session.runCommand({ ...params, detached: true });
      const readLogs = async (): Promise<void> => {
        for await (const { stream, data } of command.logs({ signal })) onOutput(stream, data);
      };
      await Promise.race([readLogs(), feedStdin((line) => command.writeStdin(line))]);
    },
    upload: (path, content) => session.writeFiles([{ path, content }]),
    async download(path) {
      const stream = await session.readFile({ path });
      if (!stream) throw new Error(`${path} is not in the sandbox`);
      return buffer(stream);
    },
    attach: Socket && ((argv, options) => runOnTerminal(Socket, session, argv, env, options)),
    async destroy() {
      await sandbox.stop().catch((error) => {
        // `delete` stops the sandbox too.
        if (!sandbox.delete) throw error;
      });
      await sandbox.delete?.();
    },
  };
}

/** The version of the package that holds `path`. The SDKs don't export their `package.json`. */
function versionAt(path: string): string | undefined {
  const folder = dirname(path);
  if (folder === path) return undefined;
  const manifest = join(folder, "package.json");
  const own = existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version;
  return own || versionAt(folder);
}
