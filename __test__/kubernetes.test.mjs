// What needs no cluster. The rest is in cluster/.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { assertExcludes, fails } from "./support/checks.mjs";
import { test } from "./support/harness.mjs";
import { job } from "./support/jobs.mjs";

const imageName = "image";
const start = () => run(job("true", { sandbox: kubernetes({ imageName }) }));

test("kubernetes() refuses a bad option by name", () => {
  const cyclic = {};
  cyclic.spec = cyclic;
  const container = (fields) => ({ spec: { containers: [{ name: "agent", ...fields }] } });
  for (const [options, message] of [
    [{ imageName: undefined }, /imageName must be a non-empty string/],
    [{ namespace: "../other" }, /namespace must be lower-case/],
    [{ startTimeoutMs: 0 }, /startTimeoutMs must be a positive number/],
    [{ tolerations: {} }, /tolerations must be a list/],
    [{ imagePullSecrets: [{}] }, /imagePullSecrets\[0\].name must be/],
    [{ resources: { limits: { cpu: () => 1 } } }, /resources.limits.cpu must be JSON data/],
    [{ podOverrides: cyclic }, /without cycles/],
    [{ podOverrides: { spec: { restartPolicy: "Always" } } }, /can't change spec.restartPolicy/],
    [{ podOverrides: container({ command: ["x"] }) }, /can't change spec.containers\[0\].command/],
    [{ podOverrides: { metadata: { labels: null } } }, /can't change metadata.labels/],
    [{ podOverrides: { spec: { nodeName: undefined, containers: 1 } } }, /can't change/],
  ]) {
    assert.throws(() => kubernetes({ imageName, ...options }), message);
  }
});

test("a cluster that is not configured, or not there, is named", async (s) => {
  await fails(start(), "WorktreeError", "No Kubernetes cluster is configured");

  const file = s.write(join(s.home, ".kube/config"), "users:\n- user: { token: my-secret\n- [");
  assertExcludes((await fails(start(), "WorktreeError", file, "malformed")).message, "my-secret");

  const closed = net.createServer();
  await once(closed.listen({ host: "127.0.0.1", port: 0 }), "listening");
  const server = `https://127.0.0.1:${closed.address().port}`;
  await once(closed.close(), "close");
  const config = {
    "current-context": "mine",
    contexts: [{ name: "mine", context: { cluster: "mine" } }],
    clusters: [{ name: "mine", cluster: { server, "insecure-skip-tls-verify": true } }],
  };
  s.write(file, JSON.stringify(config));
  await fails(start(), "WorktreeError", `cannot reach the cluster of context 'mine' at ${server}`);
  assert.deepEqual(readdirSync(".git/sandcastle/pods"), []);
});
