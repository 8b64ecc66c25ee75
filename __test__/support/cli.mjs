import { spawn } from "node:child_process";
import { fileURLToPath } from "node:url";

/** The `sandcastle` command's script. */
export const MAIN = fileURLToPath(new URL("../../dist/main.js", import.meta.url));

/** Starts `sandcastle` on pipes, with no stdin. `env` is added to the test's environment. */
export function startCli(s, args, { cwd = s.repo, env = {} } = {}) {
  const child = spawn(process.execPath, [MAIN, ...args], {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const text = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (chunk) => {
      text[name] += chunk;
    });
  }
  s.defer(() => child.kill("SIGKILL"));
  const ended = new Promise((resolve, reject) => {
    child.on("error", reject);
    child.on("close", (code, signal) => resolve({ code, signal, ...text }));
  });
  return { child, text, ended };
}

/** Runs `sandcastle` to its end, and returns its `code`, `stdout` and `stderr`. */
export const cli = (s, args, options) => startCli(s, args, options).ended;
