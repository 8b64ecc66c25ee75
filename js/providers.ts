// The sandbox providers, as plain objects.
import type * as Api from "../index.js";
import { type BuiltInProvider, binding } from "./binding.js";
import { invoke, newCall } from "./call.js";
import { currentLaunch } from "./launch.js";
import { implementedBy } from "./methods.js";
import { unwrap } from "./outcome.js";
import { builtInHandle } from "./sandbox-handle.js";
import { retain } from "./shutdown.js";

export function creator(
  provider: BuiltInProvider,
  tag: Api.StartableProvider["tag"],
): {
  create<Handle>(options: unknown): Promise<Handle>;
} {
  const isIsolated = tag === "isolated";
  return implementedBy(provider, {
    async create<Handle>(options: unknown): Promise<Handle> {
      // An isolated provider is given no worktree, and has another name for copying in.
      const request = isIsolated ? { worktreePath: ".", ...(options as object) } : options;
      const sandbox = await invoke((call) => provider.create(call, request, currentLaunch(tag)));
      retain(sandbox, "provider handle");
      const handle = builtInHandle(sandbox);
      return (isIsolated ? { ...handle, copyIn: handle.copyFileIn } : handle) as Handle;
    },
  });
}

/** A built-in provider that mounts the worktree. */
export const mounting = (
  name: "docker" | "podman" | "bwrap" | "seatbelt",
  options?: Api.NoSandboxOptions,
) => ({
  tag: "bind-mount" as const,
  name,
  env: options?.env ?? {},
  sandboxHomedir: "/home/agent",
  ...creator(unwrap(binding[name](newCall(), options)), "bind-mount"),
});

export const docker: typeof Api.docker = (options) => mounting("docker", options);

export const noSandbox: typeof Api.noSandbox = (options) => ({
  tag: "none",
  name: "no-sandbox",
  env: options?.env ?? {},
  ...creator(unwrap(binding.noSandbox(options)), "none"),
});

export const createBindMountSandboxProvider: typeof Api.createBindMountSandboxProvider = (
  config,
) => ({
  tag: "bind-mount",
  name: config.name,
  env: config.env ?? {},
  sandboxHomedir: config.sandboxHomedir,
  create: config.create as ReturnType<typeof Api.docker>["create"],
});

export const createIsolatedSandboxProvider: typeof Api.createIsolatedSandboxProvider = (
  config,
) => ({
  tag: "isolated",
  name: config.name,
  env: config.env ?? {},
  create: config.create as ReturnType<typeof Api.createIsolatedSandboxProvider>["create"],
});
