// Tells a built-in provider's `create` which run's launch it is part of, when a user's `create`
// wraps it. The link is async context, since a wrapper may pass on different options.
import type { AsyncLocalStorage } from "node:async_hooks";
import { require } from "./addon.js";
import type { Launch } from "./binding.js";

let storage: AsyncLocalStorage<Launch> | undefined;
let pending = 0;

export async function withLaunch(launch: Launch, create: () => unknown): Promise<unknown> {
  const hooks: typeof import("node:async_hooks") = require("node:async_hooks");
  storage ??= new hooks.AsyncLocalStorage();
  pending += 1;
  try {
    return await storage.run(launch, create);
  } finally {
    // While the storage is enabled, older versions of Node slow down every promise.
    if (--pending === 0) storage.disable();
  }
}

export const currentLaunch = (): Launch | undefined => storage?.getStore();
