// Wrapping a built-in provider's methods changes nothing else about it.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createBindMountSandboxProvider, noSandbox, run } from "@ai-hero/sandcastle";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { assertExcludes, assertIncludes, pick, rejection } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { container, containers, hostAndDocker, withEngine } from "../support/sandboxes/docker.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** `provider` behind a `create` that rebuilds the options, and an `exec` that lists `commands`. */
function wrapped(provider, commands = []) {
  async function create(options) {
    await sleep(1);
    const handle = await provider.create(structuredClone(options));
    const exec = (command, more) => commands.push(command) && handle.exec(command, more);
    return { ...handle, exec };
  }
  return { ...provider, create };
}

test("a wrapped container runs only the agent's command, as the user", withEngine, async (s) => {
  const commands = [];
  await run(job(commit("work"), { sandbox: wrapped(container(s), commands), ...mergeToHead }));
  assertExcludes(commands.join("\n"), "git config");
  assert.equal(s.git("log", "-1", "--format=%s by %an"), "work by Repo User");
});

test("parallel runs of one wrapped provider each get their own identity", withEngine, async (s) => {
  const sandbox = wrapped(container(s));
  const author = async (name) => {
    const cwd = s.init(s.file(name));
    s.git("-C", cwd, "config", "user.name", name);
    return (await run(job("git config user.name", { sandbox, cwd }))).stdout;
  };
  assert.deepEqual(await Promise.all(["ada", "bob"].map(author)), ["ada", "bob"]);
});

test("an abort removes the container of a wrapper that never returns", withEngine, async (s) => {
  const [provider, controller] = [container(s), new AbortController()];
  const create = (options) =>
    provider.create(options).then(() => new Promise(() => controller.abort("stop")));
  const options = { sandbox: { ...provider, create }, signal: controller.signal };
  assert.equal(await rejection(run(job("true", options))), "stop");
  assert.deepEqual(containers(s), []);
});

test("a wrapped provider fails with its own error", async () => {
  const provider = kubernetes({ imageName: "image" });
  const failure = async (sandbox) =>
    pick(await rejection(run(job("true", { sandbox }))), "name", "message", "cause");
  assert.deepEqual(await failure(wrapped(provider)), await failure(provider));
});

test("a provider of another kind that uses a built-in one still sets up git", async () => {
  const commands = [];
  const { create } = wrapped(noSandbox(), commands);
  await run(job("true", { sandbox: createBindMountSandboxProvider({ name: "own", create }) }));
  assertIncludes(commands.join("\n"), "safe.directory");
});

for (const { where, needs, sandbox } of hostAndDocker) {
  test(`${where}: a built-in provider can be spread and its handle wrapped`, {
    needs,
  }, async (s) => {
    const [base, commands] = [sandbox(s), []];
    const wrapped = {
      ...base,
      async create(options) {
        const handle = await base.create({ ...options, env: { ...options.env, ADDED: "added" } });
        const exec = (command, execOptions) => {
          commands.push(command);
          return handle.exec(command, execOptions);
        };
        return { ...handle, exec };
      },
    };
    const script = `echo $ADDED; ${commit("a")}`;
    const done = await run(job(script, { sandbox: wrapped, ...mergeToHead }));
    assert.deepEqual(
      [done.stdout, s.log(), commands.includes(script)],
      ["added", ["initial", "a"], true],
    );
    assert.equal(s.exists(s.home, ".gitconfig"), false);
    if (where === "docker") assert.deepEqual(containers(s), []);
  });

  test(`${where}: a spread provider's new env is used`, { needs }, async (s) => {
    const spread = { ...sandbox(s, { env: { A: "old" } }), env: { B: "new" } };
    assert.equal((await run(job('echo "[$A][$B]"', { sandbox: spread }))).stdout, "[][new]");
  });
}

test("a wrapped noSandbox() still kills on abort", async (s) => {
  const [processes, controller] = [processTree(s), new AbortController()];
  const sandbox = { ...noSandbox(), create: async (o) => ({ ...(await noSandbox().create(o)) }) };
  const running = run(job(processes.hang, { sandbox, signal: controller.signal }));
  await processes.started(running);
  controller.abort();
  assert.equal(await rejection(running), controller.signal.reason);
  assert.deepEqual(processes.aliveOnHost(), []);
});
