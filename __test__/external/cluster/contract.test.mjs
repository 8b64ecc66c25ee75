// The sandbox contract in a pod, and many pods at once.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { run } from "@ai-hero/sandcastle";
import { until } from "../../support/assertions.mjs";
import { job } from "../../support/jobs.mjs";
import { needsCluster, newNamespace, withCluster } from "../../support/sandboxes/cluster.mjs";
import { sandboxContract } from "../../support/sandboxes/contract.mjs";
import { NO_LEFTOVERS } from "../../support/scratch.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

/** Runs pods as the scaffolded image's `USER`. */
const asAgent = {
  podOverrides: { spec: { securityContext: { runAsUser: 1000, runAsGroup: 1000 } } },
};

sandboxContract({
  name: "kubernetes",
  needs: [needsCluster],
  provider: async (s) => (await newNamespace(s)).sandbox(asAgent),
});

test(
  "a command behaves as in a container, whatever it does to its streams",
  withCluster,
  async (s) => {
    const box = await s.open(
      (await newNamespace(s)).sandbox(asAgent).create({ env: { "a.b": "c" } }),
    );
    const reopening = "echo 1; echo 2 >/dev/stdout; echo 3 >/dev/stderr; cat /dev/stdin";
    assert.deepEqual(await box.exec(reopening, { stdin: "4" }), {
      stdout: "1\n2\n4",
      stderr: "3\n",
      exitCode: 0,
    });
    assert.equal((await box.exec("kill -INT $$")).exitCode, 130);
    assert.equal((await box.exec("echo last; kill 0")).stdout, "last\n");
    assert.equal((await box.exec("pkill sleep; pkill -x tail; echo ~")).stdout, "/home/agent\n");
    assert.equal((await box.exec("true", { cwd: "/absent" })).exitCode, 126);
    await assert.rejects(box.exec("true", { sudo: true }), /has no root.*sudo: true/);
  },
);

test("orphans are reaped", withCluster, async (s) => {
  const box = await (await newNamespace(s)).open();
  await box.exec("for n in $(seq 20); do (true &); done");
  await until("no zombie", async () => !(await box.exec("ps -eo stat=")).stdout.includes("Z"));
});

test("a FIFO or a link to /dev/null does not fail a copy", withCluster, async (s) => {
  const box = await (await newNamespace(s)).open();
  execSync("mkdir folder && mkfifo fifo folder/fifo && ln -s /dev/null null", { cwd: s.shared });
  for (const name of ["folder", "fifo", "null"]) await box.copyIn(s.file(name), `/tmp/${name}`);
  const { stdout } = await box.exec("stat -c %F folder/fifo fifo null", { cwd: "/tmp" });
  assert.equal(stdout, "fifo\nregular empty file\nregular empty file\n");
});

test("20 parallel runs land 20 commits and leave no pod", withCluster, async (s) => {
  const { sandbox, pods } = await newNamespace(s);
  const names = Array.from({ length: 20 }, (_, at) => `file-${at}`);
  await Promise.all(names.map((name) => run(job(commit(name), { sandbox: sandbox(asAgent) }))));
  assert.deepEqual(s.log().sort(), [...names, "initial"].sort());
  assert.deepEqual([await pods(), s.leftovers()], [[], NO_LEFTOVERS]);
});
