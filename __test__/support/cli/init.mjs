// Running `sandcastle init` with every question answered.
import assert from "node:assert/strict";
import { cli } from "./spawn.mjs";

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
