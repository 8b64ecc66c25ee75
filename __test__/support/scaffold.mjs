import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { cli } from "./cli.mjs";

export const PACKAGE = fileURLToPath(new URL("../..", import.meta.url));

const ANSWERS = {
  agent: "claude-code",
  sandbox: "docker",
  "issue-tracker": "github-issues",
  template: "blank",
  "create-label": "false",
  "install-template-deps": "false",
  "build-image": "false",
};

/** A command line that answers every question. An undefined value leaves its flag out. */
export function initArgs(flags = {}) {
  const given = Object.entries({ ...ANSWERS, ...flags }).filter(([, value]) => value !== undefined);
  return ["init", ...given.map(([flag, value]) => `--${flag}=${value}`)];
}

/** Runs `init`, which must succeed, and returns its stdout. */
export async function init(s, flags, options) {
  const { code, stdout, stderr } = await cli(s, initArgs(flags), options);
  assert.equal(code, 0, stdout + stderr);
  return stdout;
}

/** Puts a shell script on `PATH`. */
export const fakeProgram = (s, name, script) =>
  s.write(join(s.bin, name), `#!/bin/sh\n${script}\n`, 0o755);

/** Links this package, and what a scaffold needs beside it, into the project in `dir`. */
export function installPackages(dir) {
  for (const name of ["@ai-hero/sandcastle", "zod", "@types/node"]) {
    const link = join(dir, "node_modules", name);
    fs.mkdirSync(dirname(link), { recursive: true });
    fs.symlinkSync(
      name.startsWith("@ai-hero") ? PACKAGE : join(PACKAGE, "node_modules", name),
      link,
    );
  }
}
