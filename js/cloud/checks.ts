// Refusing bad options by name, in the addon's words.
import { binding } from "../binding.js";
import { isObject } from "../methods.js";
import { unwrap } from "../outcome.js";

export type Rule = [wanted: string, accepts: (value: unknown) => boolean];

export const TEXT: Rule = ["a string", (value) => typeof value === "string"];
export const OBJECT: Rule = ["an object", isObject];
export const POSITIVE: Rule = [
  "a positive number",
  (value) => Number.isFinite(value) && (value as number) > 0,
];

/** Text is never shown, since it may be a secret. */
function describe(value: unknown): string {
  if (value == null || ["number", "boolean"].includes(typeof value)) return String(value);
  if (Array.isArray(value)) return "a list";
  return isObject(value) ? "an object" : `a ${typeof value}`;
}

export function check(name: string, value: unknown, [wanted, accepts]: Rule): void {
  if (!accepts(value)) throw new Error(`${name} must be ${wanted}. Received: ${describe(value)}`);
}

/**
 * Checks the options that are present, and warns of any that is in neither `rules` nor `others`.
 * A rule's name may be a path, such as `create.labels`.
 */
export function checkOptions(
  callee: string,
  options: unknown,
  rules: Record<string, Rule>,
  others: string[] = [],
): void {
  unwrap(binding.checkOptionNames(callee, options, [...Object.keys(rules), ...others]));
  for (const [name, rule] of Object.entries(rules)) {
    const value = name.split(".").reduce((at, key) => (isObject(at) ? at[key] : null), options);
    if (value != null) check(name, value, rule);
  }
}
