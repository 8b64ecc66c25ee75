// The package under test, as a project that depends on it sees it.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const PACKAGE = fileURLToPath(new URL("../..", import.meta.url));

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

/** Expects the TypeScript project in `dir` to have no errors. */
export function assertTypeChecks(dir) {
  const tsc = [join(PACKAGE, "node_modules/typescript/bin/tsc"), "--noEmit", "--project", dir];
  const { status, stdout, stderr } = spawnSync(process.execPath, tsc, { encoding: "utf8" });
  assert.equal(status, 0, stdout + stderr);
}
