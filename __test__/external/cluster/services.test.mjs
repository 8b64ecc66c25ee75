// `services`, as a pod's sidecars.
import assert from "node:assert/strict";
import { until } from "../../support/assertions.mjs";
import {
  hangingProcess,
  needsCluster,
  newNamespace,
  withCluster,
} from "../../support/sandboxes/cluster.mjs";
import { POSTGRES, testServices } from "../../support/sandboxes/services.mjs";
import { test } from "../../support/test.mjs";

const namespaces = new WeakMap();

function namespaceOf(s) {
  if (!namespaces.has(s)) namespaces.set(s, newNamespace(s));
  return namespaces.get(s);
}

testServices({
  name: "kubernetes",
  needs: [needsCluster],
  provider: async (s, options) => (await namespaceOf(s)).sandbox(options),
  left: async (s) => (await namespaceOf(s)).pods(),
  parallel: 2,
  ready: "pg_isready -h localhost",
});

test("a service's process ends after a SIGKILL of Node", withCluster, async (s) => {
  const { start, options, pods } = await newNamespace(s);
  const [agent, service] = [hangingProcess(s), hangingProcess(s, "service")];
  const web = { image: POSTGRES, entrypoint: ["sh", "-c"], command: [service.hang], ready: "true" };
  const { spec } = options().podOverrides;
  spec.initContainers = [{ ...spec.containers[0], name: "service-web" }];
  const script = start(agent.hang, { services: { web }, podOverrides: { spec } });
  await Promise.all([agent, service].map((it) => it.started(script.succeeded)));
  assert.ok(service.isAlive());
  script.child.kill("SIGKILL");
  await until("the pod to go", async () => (await pods()).length === 0 && !service.isAlive());
});
