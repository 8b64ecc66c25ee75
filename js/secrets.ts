// Hiding secrets in the JavaScript values that our own errors carry as their `cause`.
import { require } from "./addon.js";
import { binding } from "./binding.js";

const { inspect }: typeof import("node:util") = require("node:util");

/** `value` itself if it holds no known secret, or else a copy in which they are hidden. */
export function withoutSecrets(value: unknown): unknown {
  return holdsSecret(value, new Set()) ? hidden(value, new Map()) : value;
}

/** Other objects, such as an SDK's headers, can't be copied. Their printed form stands in. */
function isData(value: unknown): value is object {
  if (typeof value !== "object" || value === null) return false;
  const isPlain = [Object.prototype, null].includes(Object.getPrototypeOf(value));
  return isPlain || Array.isArray(value) || value instanceof Error;
}

/** What Node would print of it. No getter is run but those for an error's own text. */
function members(object: object): [string, unknown][] {
  const own = Object.entries(Object.getOwnPropertyDescriptors(object));
  const values = own.map(([key, { value }]): [string, unknown] => [key, value]);
  if (!(object instanceof Error)) return values;
  const { name, message, stack } = object;
  return [...values, ...Object.entries({ name, message, stack })];
}

function holdsSecret(value: unknown, seen: Set<object>): boolean {
  if (!isData(value)) return !Object.is(hidden(value, new Map()), value);
  if (seen.has(value)) return false;
  seen.add(value);
  return members(value).some(([, member]) => holdsSecret(member, seen));
}

function hidden(value: unknown, copies: Map<object, object>): unknown {
  if (typeof value === "string") return binding.hideSecrets(value);
  if (Buffer.isBuffer(value)) {
    const text = binding.hideSecrets(value.toString());
    return text === value.toString() ? value : Buffer.from(text);
  }
  if (typeof value !== "object" || value === null) return value;
  if (!isData(value)) {
    const printed = inspect(value, { depth: 4 });
    const text = binding.hideSecrets(printed);
    return text === printed ? value : text;
  }
  if (copies.has(value)) return copies.get(value);
  const blank = Array.isArray(value) ? [] : value instanceof Error ? new Error() : {};
  const copy: object = Object.setPrototypeOf(blank, Object.getPrototypeOf(value));
  copies.set(value, copy);
  for (const [key, member] of members(value)) {
    const enumerable = Object.prototype.propertyIsEnumerable.call(value, key);
    Object.defineProperty(copy, key, { value: hidden(member, copies), writable: true, enumerable });
  }
  return copy;
}
