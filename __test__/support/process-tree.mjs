// A process tree that is hard to kill, for tests of stopping.
import assert from "node:assert/strict";
import { lines } from "./assertions.mjs";
import { commandOf, isOurs, isRunning } from "./proc.mjs";
import { quote } from "./shell-agent.mjs";

export const TREE_SIZE = 5;

/**
 * Processes that are hard to kill: a shell that ignores signals, its plain child, a child in a
 * session of its own, an orphan in another, and one more that has cleared its environment too.
 * `start` is a shell snippet that starts them and records their pids.
 */
export function processTree(s, name = "tree") {
  const [pids, ready] = [s.file(`${name}.pids`), s.file(`${name}.ready`)];
  const ignoreSignals = "trap '' TERM HUP INT";
  const detached = `setsid sh -c ${quote(`${ignoreSignals}; echo $$ >>${pids}; exec sleep 300`)}`;
  const quietly = "</dev/null >/dev/null 2>&1 &";
  const written = () => (s.exists(pids) ? lines(s.read(pids)).map(Number) : []);
  const recorded = () => {
    assert.equal(written().length, TREE_SIZE, "the processes should have started");
    return written();
  };

  // A pid recorded in a container may be an unrelated process on the host, so check it first.
  s.defer(() => {
    const isLeft = (pid) =>
      isOurs(s, pid) || (process.platform === "darwin" && commandOf(pid) === "sleep 300");
    for (const pid of written()) if (isLeft(pid) && isRunning(pid)) process.kill(pid, "SIGKILL");
  });

  const start = [
    `echo $$ >${pids}`,
    `sleep 300 ${quietly} echo $! >>${pids}`,
    `${detached} ${quietly}`,
    `(${detached} ${quietly})`,
    `(env -i PATH="$PATH" HOME="$HOME" ${detached} ${quietly})`,
    ignoreSignals,
    `until [ "$(wc -l <${pids})" -ge ${TREE_SIZE} ]; do echo starting; sleep 0.03; done`,
    `: >${ready}`,
  ].join("\n");

  return {
    start,
    hang: `${start}\nexec sleep 300`,
    started: (call) => s.appears(ready, call),
    hasStarted: () => s.exists(ready),
    aliveOnHost: () => recorded().filter(isRunning),
    async aliveIn(sandbox) {
      const statuses = recorded().map((pid) => `/proc/${pid}/status`);
      const found = await sandbox.exec(`grep -lsE '^State:\\s+[^ZX\t]' ${statuses.join(" ")}`);
      assert.equal(found.stderr, "");
      return lines(found.stdout);
    },
  };
}
