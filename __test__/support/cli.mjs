import { spawn } from "node:child_process";
import { join } from "node:path";
import { watchChild } from "./children.mjs";
import { PACKAGE } from "./package.mjs";

/** The `sandcastle` command's script. */
export const MAIN = join(PACKAGE, "dist/main.js");

/** Starts `sandcastle` on pipes, with no stdin. `env` is added to the test's environment. */
export function startCli(s, args, { cwd = s.repo, env = {} } = {}) {
  const child = spawn(process.execPath, [MAIN, ...args], {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  s.defer(() => child.kill("SIGKILL"));
  return watchChild(child);
}

/** Runs `sandcastle` to its end, and returns its `code`, `stdout` and `stderr`. */
export const cli = (s, args, options) => startCli(s, args, options).ended;
