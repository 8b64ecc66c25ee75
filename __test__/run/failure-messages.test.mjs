// What the error and the log say when a step before the agent fails.
import assert from "node:assert/strict";
import { createSandbox, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import {
  assertExcludes,
  assertIncludes,
  fails,
  lines,
  rejection,
  withEnoughTime,
} from "../support/assertions.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { test } from "../support/test.mjs";

const logged = (s) => ({ logging: { type: "file", path: s.file("log") } });

for (const [side, when] of [
  ["host", "onWorktreeReady"],
  ["host", "onSandboxReady"],
  ["sandbox", "onSandboxReady"],
]) {
  test(`a failed ${side}.${when} hook shows its stderr and the end of its stdout`, async (s) => {
    const hooks = { [side]: { [when]: [{ command: "seq 5000; echo e$((1+1)) >&2; exit 3" }] } };
    const error = await fails(run(job("", { hooks, ...logged(s) })), "ExecError", "(exit 3)");
    assert.deepEqual(lines(error.message).slice(1, 3), ["e2", "4901"]);
    assertIncludes(s.read(s.file("log")), "4999\n5000\n");
  });
}

test("a hook that times out shows what it had printed", async (s) => {
  const command = `echo step $((1+1)); : >${s.file("ready")}; sleep 600`;
  let error;
  await withEnoughTime(async (timeoutMs) => {
    const hooks = { sandbox: { onSandboxReady: [{ command, timeoutMs }] } };
    error = await fails(run(job("", { hooks })), "HookTimeoutError");
    return s.exists(s.file("ready"));
  });
  assertIncludes(error.message, "step 2");
});

test("a failed git set-up shows its stdout", async () => {
  const exec = async () => ({ stdout: "no git here", stderr: "", exitCode: 127 });
  const sandbox = bindMountProvider(() => ({ exec })).provider;
  await fails(run(job("", { sandbox })), "ExecError", "no git here");
});

test("a sandbox that fails to start is logged as a sandbox failure", async (s) => {
  const sandbox = bindMountProvider(() => Promise.reject(new Error("no room"))).provider;
  await fails(run(job("", { sandbox, ...logged(s) })), "WorktreeError", "no room");
  const log = s.read(s.file("log"));
  assertIncludes(log, "Setting up sandbox failed (", "Sandbox start failed: Provider 'fresh-home'");
  assertExcludes(log, "Git worktree", " done (");
});

test("a run whose prompt arguments or branch are refused logs why", async (s) => {
  await s.open(createSandbox({ branch: "held", sandbox: noSandbox() }));
  for (const options of [
    { promptArgs: { A: "1" } },
    { promptFile: s.write(s.file("prompt.md"), "work"), promptArgs: { SOURCE_BRANCH: "a" } },
    onBranch("a..b"),
    onBranch("held"),
  ]) {
    const { message } = await rejection(run(job("", { ...options, ...logged(s) })));
    assert.ok(s.read(s.file("log")).endsWith(`: ${message}\n`), message);
  }
});
