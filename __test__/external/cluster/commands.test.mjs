// `ps`, `clean` and `doctor` with pods.
import assert from "node:assert/strict";
import { createSandbox } from "@ai-hero/sandcastle";
import { assertIncludes, until } from "../../support/assertions.mjs";
import { cliSucceeds, confinedCli, ps } from "../../support/cli/confined.mjs";
import {
  flakyNamespace,
  hangingProcess,
  newNamespace,
  withCluster,
} from "../../support/sandboxes/cluster.mjs";
import { test } from "../../support/test.mjs";

const nameOf = async ({ pods }) => (await pods())[0].metadata.name;

test("ps and clean find a dead script's pod, and spare a live one's", withCluster, async (s) => {
  const [{ proxy, ...theirs }, agent] = [await flakyNamespace(s), hangingProcess(s)];
  const KUBECONFIG = s.write(s.file("their-config"), s.read(theirs.file));
  const script = theirs.start(agent.hang, {}, { prefix: ["env", `KUBECONFIG=${KUBECONFIG}`] });
  await agent.started(script.succeeded);
  const mine = await newNamespace(s);
  const box = await s.open(createSandbox({ branch: "work", sandbox: mine.sandbox() }));

  // Its sweeper can't reach the cluster.
  proxy.cut();
  const before = proxy.connections;
  script.child.kill("SIGKILL");
  await until("the sweeper", () => proxy.connections > before);
  proxy.drop();
  proxy.restore();

  const [dead, live] = [await nameOf(theirs), await nameOf(mine)];
  const { sandboxes } = await ps(s);
  const states = Object.fromEntries(sandboxes.map(({ id, state }) => [id, state]));
  assert.deepEqual(states, { [dead]: "dead", [live]: "alive" });

  assertIncludes(await cliSucceeds(s, ["clean", "--dry-run"]), `Would remove pod ${dead}`);
  assert.ok(agent.isAlive());
  assertIncludes(await cliSucceeds(s, ["clean"]), `Removed pod ${dead}`, `Kept pod ${live}`);
  await until("the agent to stop", () => !agent.isAlive());
  assert.deepEqual([await theirs.pods(), (await box.exec("echo up")).stdout], [[], "up\n"]);
});

test("ps and clean leave the cluster alone if it was never used", withCluster, async (s) => {
  const { proxy } = await flakyNamespace(s);
  const codes = [(await confinedCli(s, ["ps"])).code, (await confinedCli(s, ["clean"])).code];
  assert.deepEqual([codes, proxy.connections], [[0, 0], 0]);
});

test("doctor checks the cluster, the Role and the image", withCluster, async (s) => {
  const doctor = async ({ namespace, options }) => {
    const call = `kubernetes({ imageName: "${options().imageName}", namespace: "${namespace}" })`;
    s.write(".sandcastle/main.ts", `run({ agent: claudeCode("m"), sandbox: ${call} });`);
    const { checks } = JSON.parse((await confinedCli(s, ["doctor", "--json"])).stdout);
    return Object.fromEntries(checks.map((it) => [it.name, `${it.status}: ${it.detail}`]));
  };
  const allowed = await newNamespace(s);
  const { cluster, role, agent } = await doctor(allowed);
  assertIncludes(cluster, "ok: context 'test', at https://127.0.0.1:6443");
  assertIncludes(role, `ok: may run pods in namespace '${allowed.namespace}'`);
  assertIncludes(agent, "failed: `claude` is not on PATH in kubernetes()");
  assert.deepEqual(await allowed.pods(), []);

  const limited = await newNamespace(s, { role: (text) => text.replace(", delete", "") });
  assertIncludes((await doctor(limited)).role, "failed: may not delete pods in namespace");
});
