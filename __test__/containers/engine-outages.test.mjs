// An engine that goes away, hangs or refuses while a container has to be removed.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, rejection, until } from "../support/assertions.mjs";
import { ps } from "../support/cli/confined.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { commandOf, hasSweeper, ourPids } from "../support/proc.mjs";
import { container, containers, dockerOptions } from "../support/sandboxes/docker.mjs";
import { needsEngineSocket, startEngineProxy } from "../support/sandboxes/engine-proxy.mjs";
import {
  needsPodman,
  podmanContainers,
  podmanProcesses,
  podmanSandbox,
} from "../support/sandboxes/podman.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const withProxy = { needs: [needsEngineSocket] };

async function proxied(s) {
  const options = dockerOptions(s);
  const proxy = await startEngineProxy(s, { path: join(s.root, "proxy.sock") });
  process.env.DOCKER_HOST = proxy.host;
  return { proxy, options };
}

const hasLease = (s) =>
  readdirSync(join(s.repo, ".git/sandcastle/locks")).some((name) => name.startsWith("sandbox-"));

/** Waits until this process's background retries have succeeded. */
async function removed(s) {
  await until("the lease to be given up", () => !hasLease(s));
  assert.deepEqual(containers(s), []);
}

test(
  "after a short outage the container is removed, and then its worktree",
  withProxy,
  async (s) => {
    const [{ proxy }, gate] = [await proxied(s), s.gate()];
    const running = run(job(gate.wait, { sandbox: container(s), ...mergeToHead }));
    await gate.reached(running);
    // Drop more attempts than would be retried if the engine had refused them.
    let dropped = 0;
    proxy.fault = () => (++dropped < 16 ? "drop" : undefined);
    proxy.drop();
    await rejection(running);
    assert.deepEqual([containers(s), s.worktrees()], [[], []]);
  },
);

test(
  "after a long outage the worktree is kept, and the sweeper kills the agent",
  withProxy,
  async (s) => {
    const [{ proxy, options }, gate] = [await proxied(s), s.gate()];
    const main = ({ run, job, docker, mergeToHead }, { options, script }) =>
      run(job(script, { sandbox: docker(options), ...mergeToHead })).catch(
        (error) => error.preservedWorktreePath,
      );
    const node = startScript(s, main, { options, script: `${commit("a")}; ${gate.wait}` });
    await gate.reached(node.succeeded);
    proxy.fault = () => "drop";
    proxy.drop();
    const { value, stderr } = await node.succeeded;
    const [name] = containers(s);
    assertIncludes(stderr, `docker rm -f ${name}`, "may still be running");
    assert.equal(s.read(value, "a"), "a\n");

    // Node has exited, so any further request is the sweeper's.
    const before = proxy.requests;
    await until("the sweeper", () => proxy.requests > before + 1);
    proxy.fault = (request) => (request.startsWith("DELETE") ? "drop" : undefined);
    assert.deepEqual(
      (await ps(s)).sandboxes.map(({ id, state }) => [id, state]),
      [[name, "dead"]],
    );
    proxy.fault = undefined;
    await until("the sweeper to finish", () => !hasSweeper(s));
    assert.deepEqual(containers(s), []);
  },
);

test("a removal that is refused keeps the worktree, and is tried again", withProxy, async (s) => {
  const { proxy } = await proxied(s);
  proxy.fault = (request) => (request.startsWith("DELETE") ? "refuse" : undefined);
  const done = await run(job(commit("a"), { sandbox: container(s), ...mergeToHead }));
  assert.deepEqual([s.log(), containers(s).length], [["initial", "a"], 1]);
  assert.deepEqual(s.worktrees(), [done.preservedWorktreePath]);
  proxy.fault = undefined;
  await removed(s);
});

test(
  "an abort reaches an engine that hangs while it creates the container",
  withProxy,
  async (s) => {
    const [{ proxy }, controller] = [await proxied(s), new AbortController()];
    proxy.fault = (request) => {
      if (request.includes("/containers/create?name=sandcastle")) controller.abort();
      return controller.signal.aborted ? "hang" : undefined;
    };
    const running = run(job("true", { sandbox: container(s), signal: controller.signal }));
    assert.equal(await rejection(running), controller.signal.reason);
    proxy.fault = undefined;
    proxy.drop();
    await removed(s);
    assert.deepEqual(readdirSync(s.repo).sort(), [".git", ".sandcastle", "README.md"]);
  },
);

test("a Podman service that dies is replaced, to remove its container", {
  needs: [needsPodman],
}, async (s) => {
  const gate = s.gate();
  const running = run(job(gate.wait, { sandbox: podmanSandbox(s), ...mergeToHead }));
  await gate.reached(running);
  const service = ourPids(s).find((pid) => /^\S*podman system service/.test(commandOf(pid)));
  process.kill(Number(service), "SIGKILL");
  await rejection(running);
  assert.deepEqual([podmanContainers(s), s.worktrees()], [[], []]);
  await until("Podman's processes to end", () => podmanProcesses(s).length === 0);
});
