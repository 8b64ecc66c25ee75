// The `test` function that all tests use, and the prerequisites that a test can declare.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test as nodeTest } from "node:test";
import { Scratch } from "./scratch.mjs";

// Read at load, because each test replaces the environment.
const { CI, SANDCASTLE_TEST_MAY_LACK = "" } = process.env;

/** CI may skip a test only for what its runner is declared to lack, as in `docker,linux`. */
const maySkip = (reason) =>
  !CI ||
  SANDCASTLE_TEST_MAY_LACK.split(",").some((word) => word && reason.toLowerCase().includes(word));

/**
 * Declares a test that gets its own {@link Scratch}.
 * Each of `needs` returns the reason why the test can't run here, or nothing.
 */
export function test(name, ...rest) {
  const body = rest.pop();
  const { needs = [], timeout = 60_000 } = rest[0] ?? {};
  const reasons = needs.map((need) => need()).filter(Boolean);
  const missing = reasons.find(maySkip) ?? reasons[0];
  if (missing && !maySkip(missing)) {
    nodeTest(name, () => assert.fail(`CI allows no skipped test: ${missing}`));
  } else if (missing) {
    console.error(`SKIPPED "${name}": ${missing}`);
    nodeTest(name, { skip: missing });
  } else {
    nodeTest(name, { timeout }, (t) => {
      const scratch = new Scratch();
      t.after(() => scratch.dispose(), { timeout });
      return body(scratch);
    });
  }
}

/** An entry of `needs`, for a program on `PATH`. */
export function needsProgram(name) {
  const found = spawnSync("sh", ["-c", `command -v ${name}`]).status === 0;
  return () => (found ? undefined : `${name} is not installed`);
}

/** An entry of `needs`, for a test of something that only Linux has. */
export const needsLinux = (what) => () =>
  process.platform === "linux" ? undefined : `only Linux has ${what}`;

export const needsByteNames = needsLinux("file names that are not UTF-8");

export function needsReftable() {
  const { stdout } = spawnSync("git", ["init", "-h"], { encoding: "utf8" });
  return stdout.includes("--ref-format") ? undefined : "git is older than 2.45";
}
