// Encodes a task's value or state, and refuses anything that JSON would change.
import { isDeepStrictEqual } from "node:util";
import { configurationError, messageOf } from "./errors.js";

/** `what` names the value in the error. */
export function exactJson(value: unknown, what: string): string {
  try {
    return JSON.stringify(value, refuseLoss);
  } catch (cause) {
    const why = messageOf(cause);
    throw configurationError(`${what} must survive JSON exactly, to be stored: ${why}`, { cause });
  }
}

function refuseLoss(this: Record<string, unknown>, key: string, converted: unknown): unknown {
  const value = this[key];
  if (isJson(value) && converted === value) return value;
  const shown =
    typeof value === "number" ? `the number ${Object.is(value, -0) ? "-0" : value}` : kindOf(value);
  throw new Error(`${key ? JSON.stringify(key) : "it"} is ${shown}`);
}

function isJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== "object") return typeof value === "string" || typeof value === "boolean";
  if (value === null) return true;
  if (Array.isArray(value)) return isDeepStrictEqual(value, [...value]);
  const prototype: unknown = Object.getPrototypeOf(value);
  const isPlain = prototype === null || prototype === Object.prototype;
  return isPlain && Object.getOwnPropertySymbols(value).length === 0;
}

function kindOf(value: unknown): string {
  if (typeof value !== "object") return value === undefined ? "undefined" : `a ${typeof value}`;
  return `not plain data (${value?.constructor?.name})`;
}
