// Pods that are refused, or must wait to start.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, rejection, until } from "../../support/assertions.mjs";
import { job } from "../../support/jobs.mjs";
import { admin, newNamespace, withCluster } from "../../support/sandboxes/cluster.mjs";
import { NO_LEFTOVERS } from "../../support/scratch.mjs";
import { test } from "../../support/test.mjs";

const refuses = (sandbox, ...phrases) =>
  fails(run(job("true", { sandbox })), "WorktreeError", ...phrases);

test("a pod that can't start says why, and is not left behind", withCluster, async (s) => {
  const { sandbox, pods } = await newNamespace(s);
  // The cluster's own loopback, where nothing listens.
  await refuses(
    sandbox({ imageName: "127.0.0.1:1/absent:1" }),
    "cannot start",
    "ImagePull",
    "absent:1",
  );
  await refuses(
    sandbox({ podOverrides: { spec: { hostnam: "x" } } }),
    'unknown field "spec.hostnam"',
  );
  await refuses(sandbox({ serviceAccountName: "absent" }), 'serviceaccount "absent" not found');
  await refuses(sandbox({ runtimeClassName: "absent" }), 'RuntimeClass "absent" not found');
  await refuses(sandbox({ namespace: "default" }), 'cannot create resource "pods"', "needs a Role");
  assert.deepEqual([await pods(), s.leftovers()], [[], NO_LEFTOVERS]);

  const limited = await newNamespace(s, { role: (role) => role.replace("pods/exec", "pods/log") });
  await refuses(limited.sandbox(), '"pods/exec"', "needs a Role");
  assert.deepEqual(await limited.pods(), []);
});

test("an admission refusal is reported, and the options reach the pod", withCluster, async (s) => {
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  const { sandbox, open, pods } = await newNamespace(s, { labels });
  await refuses(sandbox(), 'violates PodSecurity "restricted');

  const spec = {
    securityContext: { runAsNonRoot: true, runAsUser: 1000 },
    containers: [{ name: "agent", securityContext: { capabilities: { drop: ["ALL"] } } }],
  };
  const box = await open({
    podOverrides: { metadata: { labels: { team: "mine" } }, spec },
    serviceAccountName: "sandcastle",
    nodeSelector: { "kubernetes.io/os": "linux" },
    tolerations: [{ key: "agents", operator: "Exists" }],
    imagePullSecrets: ["one", { name: "two" }],
    resources: { requests: { cpu: 0.01 } },
  });
  const token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
  assert.equal((await box.exec(`test -s ${token} && id -u`)).stdout, "1000\n");
  const [{ metadata, spec: made }] = await pods();
  assert.deepEqual(
    [metadata.labels.team, made.nodeSelector, made.tolerations[0].key, made.imagePullSecrets],
    ["mine", { "kubernetes.io/os": "linux" }, "agents", [{ name: "one" }, { name: "two" }]],
  );
  assert.deepEqual(made.containers[0].resources, { requests: { cpu: "10m" } });
});

test("a pod waits for quota, and says so", withCluster, async (s) => {
  const { start, core } = await newNamespace(s);
  const quota = { metadata: { name: "none" }, spec: { hard: { pods: "0" } } };
  await admin("POST", `${core}/resourcequotas`, quota);
  const script = start("echo ran");
  await until("the notice", () => /is waiting for quota: .*none/.test(script.text.stderr));
  await admin("DELETE", `${core}/resourcequotas/none`);
  assert.equal((await script.succeeded).value.stdout.trim(), "ran");
});

test("waiting for a node ends at startTimeoutMs, or at an abort", withCluster, async (s) => {
  const { sandbox, pods } = await newNamespace(s);
  const nowhere = (more) => sandbox({ nodeSelector: { absent: "yes" }, ...more });
  const late = run(job("true", { sandbox: nowhere({ startTimeoutMs: 4000 }) }));
  const error = await fails(late, "ContainerStartTimeoutError", "startTimeoutMs");
  assertIncludes(error.message, "waiting for a node", "didn't match Pod's node affinity/selector");
  assert.deepEqual([error.timeoutMs, await pods()], [4000, []]);

  const controller = new AbortController();
  const waiting = rejection(run(job("true", { sandbox: nowhere(), signal: controller.signal })));
  await until("the pod", async () => (await pods()).length === 1);
  controller.abort("mine");
  assert.deepEqual([await waiting, await pods()], ["mine", []]);
});

test("with access to events, a pod that its node can't set up says why", withCluster, async (s) => {
  const role = (text) => `${text}  - { apiGroups: [""], resources: [events], verbs: [list] }\n`;
  const spec = {
    volumes: [{ name: "keys", secret: { secretName: "absent" } }],
    containers: [{ name: "agent", volumeMounts: [{ name: "keys", mountPath: "/keys" }] }],
  };
  const script = (await newNamespace(s, { role })).start("true", { podOverrides: { spec } });
  const notice = /waiting for its node to set it up: FailedMount: .*"absent" not found/;
  await until("the notice", () => notice.test(script.text.stderr), 60_000);
  script.child.kill("SIGTERM");
  await script.ended;
});
