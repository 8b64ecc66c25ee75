// Assertions, polling, and helpers for comparing values.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import * as sandcastle from "@ai-hero/sandcastle";

/** Polls until `probe` returns something truthy. `what` may be a function, read on failure. */
export async function until(what, probe, timeoutMs = 30_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (Date.now() > deadline) {
      assert.fail(`Gave up waiting for ${typeof what === "function" ? what() : what}`);
    }
    await sleep(20);
  }
}

/**
 * Calls `attempt(timeoutMs)` with longer and longer timeouts, until it returns true.
 *
 * For tests that need a command to get somewhere before its timeout. The timer starts when the
 * command is spawned, so no gate can hold it back, and any fixed timeout fails on a busy machine.
 */
export async function withEnoughTime(attempt) {
  for (let timeoutMs = 500; timeoutMs <= 16_000; timeoutMs *= 2) {
    if (await attempt(timeoutMs)) return;
  }
  assert.fail("No timeout was long enough");
}

/** The reason that `promise` rejects with. */
export function rejection(promise) {
  return promise.then(
    (value) => assert.fail(`Expected a rejection, got ${inspect(value)}`),
    (reason) => reason,
  );
}

/** Expects a rejection with the exported error class `tag`, and returns the error. */
export async function fails(promise, tag, ...phrases) {
  const error = await rejection(promise);
  const { [tag]: exported } = sandcastle;
  assert.ok(exported && error instanceof exported, `Expected ${tag}, got ${inspect(error)}`);
  assertIncludes(error.message, ...phrases);
  return error;
}

export function assertIncludes(text, ...phrases) {
  for (const phrase of phrases) {
    assert.ok(text.includes(phrase), `Expected ${inspect(phrase)} in:\n${text}`);
  }
}

export function assertExcludes(text, ...phrases) {
  for (const phrase of phrases) {
    assert.ok(!text.includes(phrase), `Did not expect ${inspect(phrase)} in:\n${text}`);
  }
}

export function assertInOrder(text, phrases) {
  let from = 0;
  for (const phrase of phrases) {
    const at = text.indexOf(phrase, from);
    assert.ok(at >= 0, `Expected ${inspect(phrase)} after offset ${from} in:\n${text}`);
    from = at + phrase.length;
  }
}

export const pick = (object, ...keys) => Object.fromEntries(keys.map((key) => [key, object[key]]));

export const lines = (text) => text.split("\n").filter(Boolean);
