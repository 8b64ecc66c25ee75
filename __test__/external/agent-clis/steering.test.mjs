// `sandcastle steer`, with the real CLIs in the middle of a tool call.
import assert from "node:assert/strict";
import { docker, host, offline } from "../../support/agent-clis/isolation.mjs";
import { assertExcludes, assertIncludes, until } from "../../support/assertions.mjs";
import { cliSucceeds } from "../../support/cli/confined.mjs";
import { startScript } from "../../support/script.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

async function main({ run, sandboxFrom }, { offline, name, script, options, path }) {
  // The gate's files are outside the worktree.
  const agentOptions = name === "copilot" ? { extraArgs: ["--allow-all-paths"] } : {};
  const { startOfflineAgent } = await import(offline);
  const { agent, hooks, close } = await startOfflineAgent(name, script, agentOptions);
  const call = { agent, hooks, sandbox: sandboxFrom(options), branchStrategy: "merge-to-head" };
  const logging = { type: "file", path, verbose: true };
  return run({ ...call, logging, name: "a", prompt: "task-a" }).finally(close);
}

/** Returns what `steer` said, and the run's log. */
async function steerMidTask(s, { isolate }, name) {
  const [{ prefix, options }, gate, path] = [isolate(s, name), s.gate(), s.file("log")];
  // In this order, since an agent that has reported no tool call is given both in one prompt.
  const script = { "task-b": commit("b"), "task-a": `${commit("a")}; ${gate.wait}` };
  const { succeeded } = startScript(s, main, { offline, name, script, options, path }, { prefix });
  await until("the tool call", gate.isReached, 60_000);
  const said = await cliSucceeds(s, ["steer", "a", "/clear task-b"]);
  gate.open();
  const { value } = await succeeded;
  // The scripted model lists the prompts of its conversation, of which a new one has only one.
  const answer = said.includes("afresh") ? "Finished task-b." : "Finished task-a + task-b.";
  assert.deepEqual([value.stdout, s.log()], [answer, ["initial", "a", "b"]]);
  return { said, log: s.read(path) };
}

for (const setup of [host, docker]) {
  const options = { needs: setup.needs, timeout: 240_000 };
  test(`${setup.where}: Claude Code takes a message as it works`, options, async (s) => {
    const { said, log } = await steerMidTask(s, setup, "claudeCode");
    assertIncludes(said, "Sent live");
    assert.equal(log.match(/^Agent started$/gm).length, 1);
    assertExcludes(log, "sandcastle-input", "isReplay", "command_lifecycle");
  });
}

for (const name of ["codex", "pi", "opencode", "gemini"]) {
  test(`${name} is stopped, and resumed with the message`, {
    needs: host.needs,
    timeout: 240_000,
  }, async (s) => {
    assertIncludes((await steerMidTask(s, host, name)).said, "session was resumed");
  });
}

test("copilot, which names its session only as it ends, is started afresh", {
  needs: host.needs,
  timeout: 240_000,
}, async (s) => {
  assertIncludes((await steerMidTask(s, host, "copilot")).said, "started afresh");
});
