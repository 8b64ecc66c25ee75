// Claude Code refuses to skip permissions as root, which the tests' namespace always is.
import assert from "node:assert/strict";
import { host, offline } from "../../support/agent-clis/isolation.mjs";
import { assertIncludes } from "../../support/assertions.mjs";
import { needsBwrap } from "../../support/sandboxes/bwrap.mjs";
import { runScript } from "../../support/script.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

async function inBoth({ run, noSandbox }, { offline, module, script }) {
  const { agent, close } = await (await import(offline)).startOfflineAgent("claudeCode", script);
  delete agent.env.IS_SANDBOX;
  const start = (sandbox) => run({ agent, sandbox, prompt: "task-a" });
  const refusal = await start(noSandbox()).catch((error) => error.message);
  await start((await import(module)).bwrap()).finally(close);
  return refusal;
}

test("as root, Claude Code works in bwrap(), and on the host the error says how", {
  needs: [...host.needs, needsBwrap],
  timeout: 120_000,
}, async (s) => {
  const module = import.meta.resolve("@ai-hero/sandcastle/sandboxes/bwrap");
  const data = { offline, module, script: { "task-a": commit("a") } };
  const { value } = await runScript(s, inBoth, data, host.isolate(s, "claudeCode"));
  assertIncludes(value, "root/sudo", "IS_SANDBOX=1");
  assert.deepEqual(s.log(), ["initial", "a"]);
});
