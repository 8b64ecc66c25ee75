// `services`, as a pod's sidecars.
import { needsCluster, newNamespace } from "../../support/sandboxes/cluster.mjs";
import { testServices } from "../../support/sandboxes/services.mjs";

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
