// Creates configuration errors, and reads the message of anything that a task threw.
import { isObject } from "../methods.js";

export function configurationError(message: string, options?: ErrorOptions): Error {
  return Object.assign(new Error(message, options), { code: "configuration" });
}

export function messageOf(error: unknown): string {
  try {
    return String(isObject(error) && "message" in error ? error.message : error);
  } catch {
    return "A value was thrown that has no text";
  }
}
