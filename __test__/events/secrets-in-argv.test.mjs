// Secrets stay out of every process's arguments.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { run } from "@ai-hero/sandcastle";
import { lines } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { commandOf, pidsWith } from "../support/proc.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

for (const { where, needs, sandbox } of hostAndDocker) {
  test(`${where}: no secret is in any process's argv, at any step`, { needs }, async (s) => {
    const secret = randomUUID();
    const [hook, block, agent] = ["hook", "block", "agent"].map((name) => s.gate(name));
    s.write(".sandcastle/.env", `FROM_FILE=${secret}-file\n`);
    const running = run(
      job("", {
        ...mergeToHead,
        agent: shellAgent(`${agent.wait}; printenv FROM_FILE FROM_SANDBOX FROM_AGENT`, {
          env: { FROM_AGENT: `${secret}-agent` },
        }),
        sandbox: sandbox(s, { env: { FROM_SANDBOX: `${secret}-sandbox` } }),
        hooks: { sandbox: { onSandboxReady: [{ command: hook.wait }] } },
        promptFile: s.write(s.file("prompt.md"), `Work !\`${block.wait}\``),
      }),
    );
    for (const gate of [hook, block, agent]) {
      await gate.reached(running);
      const found = pidsWith("cmdline", secret).map(commandOf);
      gate.open();
      assert.deepEqual(found, []);
    }
    const expected = ["file", "sandbox", "agent"].map((source) => `${secret}-${source}`);
    assert.deepEqual(lines((await running).stdout), expected);
  });
}
