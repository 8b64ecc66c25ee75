// Every option that the types declare is read by the addon.
import assert from "node:assert/strict";
import { mock } from "node:test";
import * as sandcastle from "@ai-hero/sandcastle";
import { runBacklog } from "@ai-hero/sandcastle/backlog";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { podman } from "@ai-hero/sandcastle/sandboxes/podman";
import { tsImport } from "tsx/esm/api";
import { rejection } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const every = await tsImport("./types/every-option.ts", import.meta.url);
const { claudeCode, codex, copilot, cursor, docker, opencode, pi, noSandbox } = sandcastle;

/**
 * Passes each of `options` to the function of the same name, and expects no unread option but an
 * undeclared one. The warning for that one shows that the reading reached its end.
 */
async function assertAllRead(functions, options) {
  assert.deepEqual(Object.keys(functions), Object.keys(options));
  for (const [name, call] of Object.entries(functions)) {
    const { mock: printed } = mock.method(console, "error", () => {});
    try {
      await call({ ...options[name], undeclared: true });
    } finally {
      printed.restore();
    }
    const unread = printed.calls.map((call) => /`(.+?)` is not an/.exec(call.arguments[0])?.[1]);
    assert.deepEqual(unread, ["undeclared"], name);
  }
}

test("the entry points and the handles read every declared option", async (s) => {
  // Each call fails once it has read its options: its handle is closed, or its `cwd` is missing.
  const sandbox = await openSandbox(s);
  await sandbox.close();
  const worktree = await openWorktree(s);
  await worktree.close();
  const failing = (call) => (options) => rejection(call(options));
  const functions = {
    runBacklog: failing(runBacklog),
    run: failing(sandcastle.run),
    interactive: failing(sandcastle.interactive),
    createSandbox: failing(sandcastle.createSandbox),
    createWorktree: failing(sandcastle.createWorktree),
    sandboxRun: failing(sandbox.run),
    sandboxInteractive: failing(sandbox.interactive),
    sandboxExec: failing((options) => sandbox.exec("true", options)),
    worktreeRun: failing(worktree.run),
    worktreeInteractive: failing(worktree.interactive),
    worktreeCreateSandbox: failing(worktree.createSandbox),
  };
  const options = every.callOptions(shellAgent("true"), docker(), s.file("missing"));
  await assertAllRead(functions, options);
});

test("the agents read every declared option", async () => {
  const agents = Object.entries({ claudeCode, codex, pi, cursor, opencode, copilot });
  const factories = agents.map(([name, agent]) => [name, (options) => agent("model", options)]);
  await assertAllRead(
    { ...Object.fromEntries(factories), acp: sandcastle.acp },
    every.agentOptions,
  );
});

// seatbelt() has the options and the reader of bwrap().
test("the sandbox providers read every declared option", { needs: [needsBwrap] }, async (s) => {
  const factories = { noSandbox, bwrap, docker, podman, kubernetes };
  await assertAllRead(factories, every.providerOptions(s.shared));
});
