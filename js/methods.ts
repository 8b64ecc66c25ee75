// Providers are plain objects that users spread and override, so each method is judged alone.
// Bad values pass through untouched, for Rust to refuse by name.
import type { Callback } from "./binding.js";

// biome-ignore lint/suspicious/noExplicitAny: stands for a user's function of any shape
export type UserFunction = (...args: any[]) => unknown;
export type PlainObject = Record<string, unknown>;

/** For each built-in method: the native object that implements it, and under which name. */
const builtIn = new WeakMap<object, { owner: object; name: string }>();

export function isObject(value: unknown): value is PlainObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Records that `owner` implements these methods, so that Rust can skip the round trip. */
export function implementedBy<T extends object>(owner: object, methods: T): T {
  for (const [name, method] of Object.entries(methods)) builtIn.set(method, { owner, name });
  return methods;
}

/** `object[name]` as Rust wants it: its native owner, or a callback made by `adapt`. */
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

/** Calls a listener without awaiting it. If it is async and fails, that harms nothing. */
export function notify(listener: UserFunction, value: unknown): void {
  const result = listener(value);
  if (result instanceof Promise) result.catch(() => {});
}
export type Members = PlainObject;
