// Timeouts while Node is suspended.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { startScript } from "../support/script.mjs";
import { COMPLETE, commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const TIMEOUT_MS = 3000;

test("time in which Node is suspended counts against no timeout", async (s) => {
  const gates = ["idle", "completion", "hook", "check"].map((name) => s.gate(name));
  const [idle, completion, hook, check] = gates.map((gate) => gate.wait);
  const [seconds, timeoutMs] = [TIMEOUT_MS / 1000, TIMEOUT_MS];
  // Each starts its timer only once all are ready, however slow the machine.
  const ready = `touch ${s.file("ready")}.$$; until [ $(ls ${s.file("ready")}.* | wc -l) = 4 ]; do echo; sleep 0.05; done`;
  const jobs = [
    [`${ready}; ${idle}; echo ok`, { idleTimeoutSeconds: seconds }],
    [`${ready}; echo '${COMPLETE}'; ${completion}; echo ok`, { completionTimeoutSeconds: seconds }],
    [
      "echo ok",
      {
        hooks: {
          host: {
            onWorktreeReady: [{ command: ready }],
            onSandboxReady: [{ command: hook, timeoutMs }],
          },
        },
      },
    ],
    [`${commit("a")}; ${ready}; echo ok`, { verify: { command: check, timeoutMs } }],
  ];
  const main = ({ run, job, mergeToHead }, jobs) =>
    Promise.all(
      jobs.map(async ([script, options]) => {
        const { stdout } = await run(job(script, { ...mergeToHead, ...options }));
        return stdout.split("\n").at(-1);
      }),
    );
  const { child, succeeded } = startScript(s, main, jobs);
  for (const gate of gates) await gate.reached(succeeded);

  child.kill("SIGSTOP");
  await sleep(TIMEOUT_MS + 200);
  child.kill("SIGCONT");
  await sleep(200);
  for (const gate of gates) gate.open();
  assert.deepEqual((await succeeded).value, ["ok", "ok", "ok", "ok"]);
});
