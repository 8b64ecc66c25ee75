// Links a user's `create` to a built-in one that it calls, however it passes the options on.
import type { AsyncLocalStorage } from "node:async_hooks";
import { require } from "./addon.js";
import type { Launch } from "./binding.js";

let storage: AsyncLocalStorage<{ tag: unknown; launch: Launch }> | undefined;
let pending = 0;

export async function withLaunch(
  tag: unknown,
  launch: Launch,
  create: () => unknown,
): Promise<unknown> {
  const hooks: typeof import("node:async_hooks") = require("node:async_hooks");
  storage ??= new hooks.AsyncLocalStorage();
  pending += 1;
  try {
    return await storage.run({ tag, launch }, create);
  } finally {
    // While it is enabled, older versions of Node slow down every promise.
    if (--pending === 0) storage.disable();
  }
}

/** A provider of another kind is not a wrapper: it only makes some use of the built-in one. */
export function currentLaunch(tag: string): Launch | undefined {
  const current = storage?.getStore();
  return current?.tag === tag ? current.launch : undefined;
}
