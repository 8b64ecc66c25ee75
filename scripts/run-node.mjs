// Running Node programs from the build scripts.
import { spawnSync } from "node:child_process";

/** Runs a Node program or exits. Its output goes to stderr, since `npm pack` reports on stdout. */
export function runNode(program, ...args) {
  const { status } = spawnSync(process.execPath, [program, ...args], {
    stdio: ["ignore", process.stderr, process.stderr],
  });
  if (status !== 0) process.exit(status ?? 1);
}
