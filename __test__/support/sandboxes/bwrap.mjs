// Whether Bubblewrap can run here.
import { spawnSync } from "node:child_process";

const probe = spawnSync("bwrap", ["--unshare-all", "--ro-bind", "/", "/", "true"]);

export const needsBwrap = () =>
  probe.status === 0 ? undefined : `Bubblewrap can't run (${probe.error?.message ?? probe.stderr})`;
