// Wrapping a built-in provider's methods changes nothing else about it.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createBindMountSandboxProvider, noSandbox, run } from "@ai-hero/sandcastle";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { assertExcludes, assertIncludes, pick, rejection } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { container, containers, withEngine } from "../support/sandboxes/docker.mjs";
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
