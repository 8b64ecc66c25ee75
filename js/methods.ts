// Passes a provider's methods to Rust. Users spread and override providers, so each method is
// checked separately: a built-in one runs in Rust, and any other becomes a callback.
import type { AsyncLocalStorage } from "node:async_hooks";
import { require } from "./addon.js";
import type { Callback, Launch } from "./binding.js";

// biome-ignore lint/suspicious/noExplicitAny: stands for a user's function of any shape
export type UserFunction = (...args: any[]) => unknown;
export type PlainObject = Record<string, unknown>;

/** For each built-in method: the native object that implements it, and the method's name. */
const builtIn = new WeakMap<object, { owner: object; name: string }>();

/** The key under which `acp()` keeps its native object. A spread copies it. */
export const ACP = Symbol("acp");

export function isObject(value: unknown): value is PlainObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Records that `owner` implements these methods, so that Rust can skip the round trip. */
export function implementedBy<T extends object>(owner: object, methods: T): T {
  for (const [name, method] of Object.entries(methods)) builtIn.set(method, { owner, name });
  return methods;
}

/**
 * `object[name]` for Rust: the native object if the method is built in, or else a callback made by
 * `adapt`. A value that is no function passes through, for Rust to refuse by name.
 */
export function method<Args = unknown[]>(
  object: PlainObject,
  name: string,
  adapt: (call: UserFunction, args: Args) => unknown = (call, args) => call(...(args as [])),
): unknown {
  const value = object[name];
  if (typeof value !== "function") return value;
  const native = builtIn.get(value);
  if (native?.name === name) return native.owner;
  const call = value.bind(object);
  return (async (args) => adapt(call, args)) satisfies Callback<Args>;
}

/** Calls a listener without awaiting it. An async listener's rejection is ignored. */
export function notify(listener: UserFunction, value: unknown): void {
  const result = listener(value);
  if (result instanceof Promise) result.catch(() => {});
}

let storage: AsyncLocalStorage<Launch> | undefined;
let pending = 0;

/**
 * Tells a built-in provider's `create` which run's launch it is part of, when the user's `create`
 * wraps it. The link is async context, since a wrapper may pass on different options.
 */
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
