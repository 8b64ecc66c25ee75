// Running programs from the build scripts.
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

export const CHECKOUT = fileURLToPath(new URL("..", import.meta.url));

export function fail(message) {
  console.error(message);
  process.exit(1);
}

export const succeeds = (program, ...args) =>
  spawnSync(program, args, { stdio: "ignore" }).status === 0;

/** Runs a program in the checkout, or exits. It prints to stderr, since `npm pack` reports on stdout. */
export function run(program, args, options = {}) {
  const { error, status, signal, stdout } = spawnSync(program, args, {
    cwd: CHECKOUT,
    stdio: ["ignore", process.stderr, process.stderr],
    encoding: "utf8",
    maxBuffer: Number.POSITIVE_INFINITY,
    ...options,
  });
  if (error) fail(`Could not run ${program}: ${error.message}`);
  if (status !== 0) fail(`\`${[program, ...args].join(" ")}\` failed with ${signal ?? status}.`);
  return stdout;
}

/** As `run`, but returns the program's stdout. */
export const output = (program, args, options = {}) =>
  run(program, args, { stdio: ["ignore", "pipe", process.stderr], ...options });

export const runNode = (...args) => run(process.execPath, args);
