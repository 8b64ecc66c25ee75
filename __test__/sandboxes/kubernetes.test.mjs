// The tests of kubernetes() that need no cluster. The rest are in external/cluster/.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { assertExcludes, fails } from "../support/assertions.mjs";
import { job } from "../support/jobs.mjs";
import { test } from "../support/test.mjs";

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
    [{ podOverrides: container({ name: "database" }) }, /can't add a container.*initContainers/],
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

  const gateway = http.createServer((_, response) => response.writeHead(404).end("no route"));
  await once(gateway.listen({ host: "127.0.0.1", port: 0 }), "listening");
  s.defer(() => gateway.close());
  const server = `http://127.0.0.1:${gateway.address().port}`;
  const config = {
    "current-context": "mine",
    contexts: [{ name: "mine", context: { cluster: "mine" } }],
    clusters: [{ name: "mine", cluster: { server, "insecure-skip-tls-verify": true } }],
  };
  s.write(file, JSON.stringify(config));
  const unreachable = `cannot reach the cluster of context 'mine' at ${server}`;
  await fails(start(), "WorktreeError", unreachable, "404");
  await once(gateway.close(), "close");
  await fails(start(), "WorktreeError", unreachable);
  assert.deepEqual(readdirSync(".git/sandcastle/pods"), []);

  s.write(file, JSON.stringify(config).replace("http://", "http://me:my-secret@"));
  assertExcludes((await fails(start(), "WorktreeError", "credentials")).message, "my-secret");
});
