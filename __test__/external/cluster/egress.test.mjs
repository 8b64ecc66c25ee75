// `egress` in a pod. This cluster has no network plugin that enforces a NetworkPolicy.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { assertIncludes, lines, until } from "../../support/assertions.mjs";
import { get, KEY, startServer } from "../../support/egress.mjs";
import { startRun } from "../../support/history.mjs";
import { admin, newNamespace, withCluster } from "../../support/sandboxes/cluster.mjs";
import { database, POSTGRES, sql } from "../../support/sandboxes/services.mjs";
import { commit, shellAgent } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

const role = (text) => `${text.trimEnd()}
  - { apiGroups: [""], resources: [pods], verbs: [patch] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create] }
`;

/** The cluster has no service proxy, so a pod is told the API's own address. */
async function namespaceWithApi(s) {
  const namespace = await newNamespace(s, { role });
  const env = { KUBERNETES_SERVICE_HOST: "10.87.0.1", KUBERNETES_SERVICE_PORT: "6443" };
  return { ...namespace, sandbox: (more) => namespace.sandbox({ env, ...more }) };
}

/** Stands in for the plugin: drops the route to the pod that the policy selects. */
async function enforcePolicy({ namespace, pods }) {
  const policies = `/apis/networking.k8s.io/v1/namespaces/${namespace}/networkpolicies`;
  const { spec } = await until(
    "the policy",
    async () => (await admin("GET", policies)).items[0],
    90_000,
  );
  assert.deepEqual([spec.policyTypes, spec.egress], [["Egress"], undefined]);
  const [[label, value]] = Object.entries(spec.podSelector.matchLabels);
  const { status } = await until("the label", async () =>
    (await pods()).find((pod) => pod.metadata.labels[label] === value),
  );
  execFileSync("ip", ["route", "del", status.podIP]);
}

test("a cluster that ignores the policy is refused before any work", withCluster, async (s) => {
  const { sandbox, pods } = await namespaceWithApi(s);
  const error = await startRun(s, `echo >${s.file("ran")}`, { sandbox: sandbox(), egress: {} });
  assertIncludes(error.message, "can't enforce egress", "still reaches");
  assert.deepEqual([s.exists(s.file("ran")), await pods()], [false, []]);
});

test("once the policy takes effect, the pod has only the proxy", withCluster, async (s) => {
  const [cluster, api] = [await namespaceWithApi(s), await startServer(s, { tls: true })];
  const env = { ANTHROPIC_API_KEY: KEY, ANTHROPIC_BASE_URL: api.url };
  const agent = shellAgent(`${get(s, api.url, "x-api-key:$ANTHROPIC_API_KEY")} && ${commit("a")}`, {
    env,
  });
  const call = startRun(s, agent, { sandbox: cluster.sandbox(), egress: {} });
  await enforcePolicy(cluster);

  const { stdout } = await call;
  assert.deepEqual(
    [s.log(), api.requests[0]["x-api-key"], stdout.includes(KEY)],
    [["initial", "a"], KEY, false],
  );
});

test("a pod that is cut off still reaches its services", withCluster, async (s) => {
  const cluster = await namespaceWithApi(s);
  const services = { db: database({ ready: "pg_isready -h localhost" }) };
  const sandbox = cluster.sandbox({ imageName: POSTGRES, services });
  const call = startRun(s, `${sql("select 1")}; echo $NO_PROXY`, { sandbox, egress: {} });
  await enforcePolicy(cluster);
  assert.deepEqual(lines((await call).stdout), ["1", "localhost,127.0.0.1,::1,db"]);
});
