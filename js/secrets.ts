// Redacts secrets in the JavaScript values that errors carry as their `cause`.
import { require } from "./addon.js";
import { binding } from "./binding.js";

const { inspect }: typeof import("node:util") = require("node:util");

/** `value` itself if it holds no known secret, or else a redacted copy. */
export function withoutSecrets(value: unknown): unknown {
  return holdsSecret(value, new Set()) ? redacted(value, new Map()) : value;
}

/** Whether `value` can be copied. Others, such as an SDK's headers, are redacted as text. */
function isCopyable(value: unknown): value is object {
  if (typeof value !== "object" || value === null) return false;
  const isPlain = [Object.prototype, null].includes(Object.getPrototypeOf(value));
  return isPlain || Array.isArray(value) || value instanceof Error;
}

/** The properties that Node would print. Runs no getter but an error's name, message and stack. */
function members(object: object): [string, unknown][] {
  const own = Object.entries(Object.getOwnPropertyDescriptors(object));
  const values = own.map(([key, { value }]): [string, unknown] => [key, value]);
  if (!(object instanceof Error)) return values;
  const { name, message, stack } = object;
  return [...values, ...Object.entries({ name, message, stack })];
}

function holdsSecret(value: unknown, seen: Set<object>): boolean {
  if (!isCopyable(value)) return !Object.is(redacted(value, new Map()), value);
  if (seen.has(value)) return false;
  seen.add(value);
  return members(value).some(([, member]) => holdsSecret(member, seen));
}

function redacted(value: unknown, copies: Map<object, object>): unknown {
  if (typeof value === "string") return binding.hideSecrets(value);
  if (Buffer.isBuffer(value)) {
    const text = binding.hideSecrets(value.toString());
    return text === value.toString() ? value : Buffer.from(text);
  }
  if (typeof value !== "object" || value === null) return value;
  if (!isCopyable(value)) {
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
    const hidden = redacted(member, copies);
    Object.defineProperty(copy, key, { value: hidden, writable: true, enumerable });
  }
  return copy;
}
