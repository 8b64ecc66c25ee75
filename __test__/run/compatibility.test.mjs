// Unusual usage that 0.13.0 accepts, and that must keep working.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { pathToFileURL } from "node:url";
import { noSandbox, Output, run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { runScript } from "../support/script.mjs";
import { COMPLETE, count, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("options may be inherited, be URLs, or be switched off with false", async (s) => {
  const inherited = Object.create({
    ...onBranch("work"),
    hooks: false,
    copyToWorktree: false,
    output: false,
  });
  const promptFile = pathToFileURL(s.write(s.file("prompt.md"), "from a URL"));
  const done = await run(Object.assign(inherited, job("cat", { promptFile })));
  assert.deepEqual([done.branch, done.stdout], ["work", "from a URL"]);
});

test("a handle's call sees the current process.env, whatever its values", async (s) => {
  const worktree = await openWorktree(s);
  const real = process.env;
  s.defer(() => Object.assign(process, { env: real }));
  process.env = { ...real, PORT: 3000, UNSET: undefined };
  Object.defineProperty(process.env, "HIDDEN", { value: "not enumerable" });
  const seen = async () => (await worktree.run(job('echo "$PORT[$UNSET$HIDDEN]"'))).stdout;
  assert.equal(await seen(), "3000[]");
  process.env.PORT = "3001";
  assert.equal(await seen(), "3001[]");
});

test("a script's own signal listener can close an idle worktree", async (s) => {
  const { value } = await runScript(s, async ({ createWorktree, onBranch }) => {
    const worktree = await createWorktree(onBranch("work"));
    const alive = setInterval(() => {}, 1000);
    await new Promise((resolve) => process.once("SIGINT", resolve).kill(process.pid, "SIGINT"));
    await worktree.close().finally(() => clearInterval(alive));
    return "closed";
  });
  assert.deepEqual([value, s.worktrees()], ["closed", []]);
});

test("a provider may spread its options into spawn, with no error listener", async (s) => {
  const { provider } = bindMountProvider(() => ({
    exec: (command, { onLine: _, ...rest }) =>
      new Promise((resolve) => {
        const child = spawn("sh", ["-c", command], { ...rest, stdio: "ignore" });
        s.defer(() => child.kill());
        child.on("close", (exitCode) => resolve({ stdout: "", stderr: "", exitCode }));
      }),
  }));
  const stalled = run(job("exec sleep 60", { sandbox: provider, idleTimeoutSeconds: 0.2 }));
  await fails(stalled, "AgentIdleTimeoutError");
});

test("a wrapper that spreads the options still has its command killed", async (s) => {
  const base = noSandbox();
  const create = async (options) => {
    const handle = await base.create(options);
    return { ...handle, exec: (command, given) => handle.exec(command, { ...given }) };
  };
  const open = await openSandbox(s, { ...base, create });
  const [processes, controller] = [processTree(s), new AbortController()];
  const running = open.exec(processes.hang, { signal: controller.signal });
  await processes.started(running);
  controller.abort();
  await assert.rejects(running);
  assert.deepEqual(processes.aliveOnHost(), []);
});

test("a parser that drops line feeds still has its signal seen", async () => {
  const parseStreamLine = (text) => [{ type: "text", text }];
  const agent = shellAgent(`echo working; echo '${COMPLETE}'; sleep 60`, { parseStreamLine });
  const done = await run(job("", { agent, completionTimeoutSeconds: 0.1 }));
  assert.equal(done.completionSignal, COMPLETE);
});

test("an output retry that returns no tag is reported as a missing tag", async (s) => {
  const agent = fakeClaude(s, `${count(s.file("n"))}; [ $n = 1 ] && echo '<a>{</a>' || echo sorry`);
  const schema = { "~standard": { validate: (value) => ({ value }) } };
  const output = Output.object({ tag: "a", schema, maxRetries: 1 });
  const error = await fails(
    run(job("", { agent, prompt: "<a>", output })),
    "StructuredOutputError",
    "not found",
  );
  assert.equal(error.cause, undefined);
});
