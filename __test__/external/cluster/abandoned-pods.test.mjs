// Pods whose script has gone. This takes 90 s, so its name sorts first and other files run meanwhile.
import assert from "node:assert/strict";
import { assertIncludes, until } from "../../support/assertions.mjs";
import {
  flakyNamespace,
  hangingProcess,
  newNamespace,
  withCluster,
} from "../../support/sandboxes/cluster.mjs";
import { test } from "../../support/test.mjs";

const PROMISED_MS = 120_000;

test("a pod stops by itself without its owner's heartbeat, and keeps running with it", {
  ...withCluster,
  timeout: 300_000,
}, async (s) => {
  const start = async (name, ns) => {
    const agent = hangingProcess(s, name);
    const script = ns.start(agent.hang);
    await agent.started(script.succeeded);
    return { agent, script };
  };
  const kept = await start("kept", await newNamespace(s));
  const { proxy, ...ns } = await flakyNamespace(s);
  const lost = await start("lost", ns);

  proxy.cut();
  await until("the agent to stop", () => !lost.agent.isAlive(), PROMISED_MS);
  await until("the pod to end", async () => (await ns.pods())[0].status.phase === "Failed");
  assert.ok(kept.agent.isAlive());

  proxy.restore();
  proxy.drop();
  const { value } = await lost.script.succeeded;
  assertIncludes(value.message, "has stopped itself, after 90 s");
  assert.deepEqual([await ns.pods(), s.log()], [[], ["initial"]]);
  kept.script.child.kill("SIGTERM");
  await kept.script.ended;
  await until("the other agent to stop", () => !kept.agent.isAlive());
});
