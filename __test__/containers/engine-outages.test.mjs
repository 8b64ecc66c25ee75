// An engine that goes away, hangs or refuses while a container has to be removed.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { commit } from "../support/agents.mjs";
import { assertIncludes, rejection, until } from "../support/checks.mjs";
import { container, containers, dockerOptions } from "../support/engine.mjs";
import { test } from "../support/harness.mjs";
import { job, merging } from "../support/jobs.mjs";
import { ps } from "../support/operator.mjs";
import {
  needsPodman,
  podmanContainers,
  podmanProcesses,
  podmanSandbox,
} from "../support/podman.mjs";
import { commandOf, hasSweeper, ourPids } from "../support/proc.mjs";
import { needsEngineSocket, startRelay } from "../support/relay.mjs";
import { startScript } from "../support/script.mjs";

const withRelay = { needs: [needsEngineSocket] };

async function relayed(s) {
  const options = dockerOptions(s);
  const relay = await startRelay(s, { path: join(s.root, "relay.sock") });
  process.env.DOCKER_HOST = relay.host;
  return { relay, options };
}

const hasLease = (s) =>
  readdirSync(join(s.repo, ".git/sandcastle/locks")).some((name) => name.startsWith("sandbox-"));

/** Waits for this process's tries in the background to succeed. */
async function removed(s) {
  await until("the lease to be given up", () => !hasLease(s));
  assert.deepEqual(containers(s), []);
}

test(
  "a short outage is waited out, and the container goes before its worktree",
  withRelay,
  async (s) => {
    const [{ relay }, gate] = [await relayed(s), s.gate()];
    const running = run(job(gate.hold, { sandbox: container(s), ...merging }));
    await gate.reached(running);
    // More tries fail than an engine that answers may refuse.
    let dropped = 0;
    relay.fault = () => (++dropped < 16 ? "drop" : undefined);
    relay.drop();
    await rejection(running);
    assert.deepEqual([containers(s), s.worktrees()], [[], []]);
  },
);

test(
  "after a long outage the worktree is there, and the sweeper ends the agent",
  withRelay,
  async (s) => {
    const [{ relay, options }, gate] = [await relayed(s), s.gate()];
    const main = ({ run, job, docker, merging }, { options, script }) =>
      run(job(script, { sandbox: docker(options), ...merging })).catch(
        (error) => error.preservedWorktreePath,
      );
    const node = startScript(s, main, { options, script: `${commit("a")}; ${gate.hold}` });
    await gate.reached(node.succeeded);
    relay.fault = () => "drop";
    relay.drop();
    const { value, stderr } = await node.succeeded;
    const [name] = containers(s);
    assertIncludes(stderr, `docker rm -f ${name}`, "may still be running");
    assert.equal(s.read(value, "a"), "a\n");

    // The sweeper is the only one left to ask.
    const before = relay.requests;
    await until("the sweeper", () => relay.requests > before + 1);
    relay.fault = (request) => (request.startsWith("DELETE") ? "drop" : undefined);
    assert.deepEqual(
      (await ps(s)).sandboxes.map(({ id, state }) => [id, state]),
      [[name, "dead"]],
    );
    relay.fault = undefined;
    await until("the sweeper to finish", () => !hasSweeper(s));
    assert.deepEqual(containers(s), []);
  },
);

test("a removal that is refused keeps the worktree, and is tried again", withRelay, async (s) => {
  const { relay } = await relayed(s);
  relay.fault = (request) => (request.startsWith("DELETE") ? "refuse" : undefined);
  const done = await run(job(commit("a"), { sandbox: container(s), ...merging }));
  assert.deepEqual([s.log(), containers(s).length], [["initial", "a"], 1]);
  assert.deepEqual(s.worktrees(), [done.preservedWorktreePath]);
  relay.fault = undefined;
  await removed(s);
});

test(
  "an abort reaches an engine that hangs while it creates the container",
  withRelay,
  async (s) => {
    const [{ relay }, controller] = [await relayed(s), new AbortController()];
    relay.fault = (request) => {
      if (request.includes("/containers/create?name=sandcastle")) controller.abort();
      return controller.signal.aborted ? "hang" : undefined;
    };
    const running = run(job("true", { sandbox: container(s), signal: controller.signal }));
    assert.equal(await rejection(running), controller.signal.reason);
    relay.fault = undefined;
    relay.drop();
    await removed(s);
    assert.deepEqual(readdirSync(s.repo).sort(), [".git", ".sandcastle", "README.md"]);
  },
);

test("a Podman service that dies is replaced, to remove its container", {
  needs: [needsPodman],
}, async (s) => {
  const gate = s.gate();
  const running = run(job(gate.hold, { sandbox: podmanSandbox(s), ...merging }));
  await gate.reached(running);
  const service = ourPids(s).find((pid) => /^\S*podman system service/.test(commandOf(pid)));
  process.kill(Number(service), "SIGKILL");
  await rejection(running);
  assert.deepEqual([podmanContainers(s), s.worktrees()], [[], []]);
  await until("Podman's processes to end", () => podmanProcesses(s).length === 0);
});
