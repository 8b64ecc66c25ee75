// Whether Bubblewrap can run here, and the tests' usual sandbox in it.
import { spawnSync } from "node:child_process";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";

const probe = spawnSync("bwrap", ["--unshare-all", "--ro-bind", "/", "/", "true"]);

export const needsBwrap = () =>
  probe.status === 0 ? undefined : `Bubblewrap can't run (${probe.error?.message ?? probe.stderr})`;

export const withBwrap = { needs: [needsBwrap] };

export const bwrapOptions = (s) => ({ mounts: [{ hostPath: s.shared, sandboxPath: s.shared }] });

/** A `bwrap()` that sees the test's shared folder. */
export const bwrapSandbox = (s, { mounts = [] } = {}) =>
  bwrap({ mounts: [...bwrapOptions(s).mounts, ...mounts] });
