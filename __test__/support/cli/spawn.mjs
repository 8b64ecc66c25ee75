// Running `sandcastle` on pipes or on a terminal.
import { spawn } from "node:child_process";
import { join } from "node:path";
import { watchChild } from "../child-output.mjs";
import { PACKAGE } from "../package.mjs";
import { startInTerminal } from "../terminal.mjs";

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

/** Starts `sandcastle` on a real terminal. */
export function cliInTerminal(s, args, env = {}) {
  const prefix = ["env", ...Object.entries(env).map((pair) => pair.join("="))];
  const main = async (_, { path, args }) => {
    process.argv.splice(2, Infinity, ...args);
    await import(path);
  };
  return startInTerminal(s, main, { path: MAIN, args }, { prefix });
}
