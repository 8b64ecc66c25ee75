// The sandbox providers, as plain objects.
import type * as Api from "../index.js";
import type * as Docker from "../types/sandboxes/docker.js";
import { binding } from "./binding.js";
import { invoke, newCall } from "./call.js";
import { currentLaunch, implementedBy } from "./methods.js";
import { unwrap } from "./outcome.js";
import { builtInHandle } from "./sandbox-handle.js";
import { retain } from "./shutdown.js";

type Provider = Api.BuiltProvider<Api.IsolatedCreateOptions, Api.SandboxHandle>;

/** The public factory of that name, such as `docker`. */
export function providerFactory(name: string): (options?: Api.SandboxOptions) => Provider {
  return (options) => {
    const provider = unwrap(binding.builtInProvider(newCall(), name, options));
    async function create<Handle>(request: unknown): Promise<Handle> {
      const sandbox = await invoke((call) => provider.create(call, request, currentLaunch()));
      retain(sandbox, "provider handle");
      const handle = builtInHandle(sandbox);
      const isIsolated = provider.info.tag === "isolated";
      return (isIsolated ? { ...handle, copyIn: handle.copyFileIn } : handle) as Handle;
    }
    return { ...provider.info, env: options?.env ?? {}, ...implementedBy(provider, { create }) };
  };
}

export const docker: typeof Api.docker = providerFactory("docker");
export const noSandbox: typeof Api.noSandbox = providerFactory("noSandbox");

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

export const defaultImageName: typeof Docker.defaultImageName = binding.defaultImageName;
