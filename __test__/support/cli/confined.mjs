// Running `sandcastle` where it finds only the test's own engines and agent CLIs.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { watcherOf } from "../proc.mjs";
import { dockerCli, engine } from "../sandboxes/docker.mjs";
import { cli } from "./spawn.mjs";

/** An environment whose `PATH` has only the test's own programs, git, sh and `programs`. */
export function confinedEnv(s, ...programs) {
  for (const name of ["git", "sh", ...programs].filter((name) => !s.exists(s.bin, name))) {
    const found = execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" });
    symlinkSync(found.trim(), join(s.bin, name));
  }
  return { PATH: s.bin };
}

/** Runs the command in {@link confinedEnv}. */
export const confinedCli = (s, args, { env, ...options } = {}) =>
  cli(s, args, { ...options, env: { ...confinedEnv(s), ...env } });

/** Expects the command to succeed, and returns its stdout. */
export async function cliSucceeds(s, args, options) {
  const { code, stdout, stderr } = await confinedCli(s, args, options);
  assert.equal(code, 0, `${stdout}${stderr}`);
  return stdout;
}

/** Expects the command to fail with nothing on stdout, and returns its stderr. */
export async function cliFails(s, args, options) {
  const { code, stdout, stderr } = await confinedCli(s, args, options);
  assert.deepEqual({ code, stdout }, { code: 1, stdout: "" }, stderr);
  return stderr;
}

export const ps = async (s, options) => JSON.parse(await cliSucceeds(s, ["ps", "--json"], options));

/** Kills a script and, first, the watcher that would have cleaned up after it. */
export async function killWithWatcher({ child }) {
  process.kill(watcherOf(child.pid), "SIGKILL");
  const exited = new Promise((resolve) => child.on("exit", resolve));
  child.kill("SIGKILL");
  await exited;
}

/** The test image, plus `programs` by name and any further `steps`. Removed when the test ends. */
export function imageWith(s, programs, ...steps) {
  const [context, tag] = [join(s.root, "image"), `sandcastle-test:${basename(s.root)}`];
  for (const [name, text] of Object.entries(programs))
    s.write(join(context, "bin", name), text, 0o755);
  const recipe = [`FROM ${engine().image}`, "COPY bin /usr/local/bin", ...steps];
  s.write(join(context, "Dockerfile"), recipe.join("\n"));
  dockerCli("build", "-q", "--no-cache", "-t", tag, context);
  s.defer(() => dockerCli("rmi", "-f", tag));
  return tag;
}
