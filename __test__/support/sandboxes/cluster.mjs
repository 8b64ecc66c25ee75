// The tests' Kubernetes cluster, with a namespace for each test.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { closeSync, constants, openSync, readFileSync } from "node:fs";
import https from "node:https";
import net from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { until } from "../assertions.mjs";
import { outerEnv } from "../scratch.mjs";
import { startScript } from "../script.mjs";

const { SANDCASTLE_TEST_CLUSTER: state, SANDCASTLE_TEST_IMAGE: imageName } = outerEnv;

/** The API server, in the network namespace that `scripts/test-cluster run` puts us in. */
export const SERVER = { host: "127.0.0.1", port: 6443 };

export const needsCluster = () => (state ? undefined : "run it with `npm run test:cluster`");
export const withCluster = { needs: [needsCluster], timeout: 120_000 };

export const clusterFile = (name) => join(state, name);

const entry = import.meta.resolve("@ai-hero/sandcastle/sandboxes/kubernetes");

/** Read from the manual, so that the tests prove that Role to be enough. */
const ROLE = /```yaml\n(.*?)```/s.exec(
  readFileSync(new URL("../../../docs/kubernetes.md", import.meta.url), "utf8"),
)[1];

/** Calls the API as the administrator. A string is sent as YAML. */
export async function admin(method, path, body) {
  const [ca, cert, key] = ["ca.crt", "admin.crt", "admin.key"].map((name) =>
    readFileSync(clusterFile(name)),
  );
  const isYaml = typeof body === "string";
  const headers = { "content-type": isYaml ? "application/yaml" : "application/json" };
  const request = https.request({ ...SERVER, method, path, headers, ca, cert, key, agent: false });
  const [response] = await once(request.end(isYaml ? body : JSON.stringify(body)), "response");
  const answer = await json(response);
  assert.ok(response.statusCode < 300, `${method} ${path}: ${answer.message}`);
  return answer;
}

/** A kubeconfig with one context, `test`. */
export function kubeconfig({ namespace, user, port = SERVER.port, cluster }) {
  const server = `https://${SERVER.host}:${port}`;
  const authority = { "certificate-authority": clusterFile("ca.crt") };
  return JSON.stringify({
    "current-context": "test",
    contexts: [{ name: "test", context: { cluster: "test", user: "test", namespace } }],
    clusters: [{ name: "test", cluster: { server, ...authority, ...cluster } }],
    users: [{ name: "test", user }],
  });
}

/**
 * A new namespace, and a kubeconfig in the test's home whose user has the manual's Role there and
 * nothing else. `role` may edit that, and `port` is that of a proxy.
 */
export async function newNamespace(s, { role = (text) => text, labels, port } = {}) {
  const namespace = `test-${randomUUID()}`;
  const core = `/api/v1/namespaces/${namespace}`;
  const rbac = `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}`;
  await admin("POST", "/api/v1/namespaces", { metadata: { name: namespace, labels } });
  s.defer(() => admin("DELETE", `${core}/pods?gracePeriodSeconds=0`));
  const metadata = { name: "sandcastle" };
  await admin("POST", `${core}/serviceaccounts`, { metadata });
  await admin("POST", `${rbac}/roles`, role(ROLE));
  await admin("POST", `${rbac}/rolebindings`, {
    metadata,
    roleRef: { kind: "Role", ...metadata },
    subjects: [{ kind: "ServiceAccount", ...metadata }],
  });
  const { token } = (await admin("POST", `${core}/serviceaccounts/sandcastle/token`, {})).status;
  await until("the default service account", async () => {
    return (await admin("GET", `${core}/serviceaccounts`)).items.length === 2;
  });
  const file = s.write(
    join(s.home, ".kube/config"),
    kubeconfig({ namespace, user: { token }, port }),
  );

  const pods = async () => (await admin("GET", `${core}/pods`)).items;
  /** Options under which a pod sees the test's shared folder, as its containers do. */
  const options = (more) => {
    const mount = { name: "shared", mountPath: s.shared };
    const spec = {
      volumes: [{ name: "shared", hostPath: { path: s.shared } }],
      containers: [{ name: "agent", volumeMounts: [mount] }],
    };
    return { imageName, podOverrides: { spec }, ...more };
  };
  const sandbox = (more) => kubernetes(options(more));
  const open = (more) => s.open(sandbox(more).create({ env: {} }));
  /** What a script of its own (see `writeScript`) needs to run `script` in a pod. */
  const data = (script, more) => ({ script, entry, options: options(more) });
  const start = (script, more, how) => startScript(s, runInPod, data(script, more), how);
  return { namespace, core, token, file, pods, options, sandbox, open, data, start };
}

/** A {@link newNamespace} that reaches the API server through a `proxy` that can fail. */
export async function flakyNamespace(s) {
  const proxy = await startFlakyProxy(s);
  return { ...(await newNamespace(s, { port: proxy.port })), proxy };
}

/** `drop()` breaks its connections; after `cut()`, they and new ones go silent until `restore()`. */
async function startFlakyProxy(s) {
  const pairs = new Set();
  let isCut = false;
  const server = net.createServer({ noDelay: true }, (client) => {
    const pair = isCut ? [client] : [client, net.connect({ ...SERVER, noDelay: true })];
    pairs.add(pair);
    proxy.connections += 1;
    for (const socket of pair) socket.on("error", () => {});
    if (!isCut) client.pipe(pair[1]).pipe(client);
  });
  await once(server.listen({ host: SERVER.host, port: 0 }), "listening");
  const sockets = () => [...pairs].flat();
  const proxy = {
    port: server.address().port,
    connections: 0,
    drop() {
      for (const socket of sockets()) socket.destroy();
      pairs.clear();
    },
    cut() {
      isCut = true;
      for (const socket of sockets()) socket.unpipe().pause();
    },
    restore() {
      isCut = false;
    },
  };
  s.defer(() => {
    server.close();
    proxy.drop();
  });
  return proxy;
}

async function runInPod({ run, job }, { script, options, entry }) {
  const { kubernetes } = await import(entry);
  const failure = ({ name, message }) => ({ name, message });
  return run(job(script, { sandbox: kubernetes(options) })).catch(failure);
}

/** Shell that holds a FIFO open until it is killed, and a way to tell from outside if it still does. */
export function hangingProcess(s, name = "agent") {
  const [fifo, ready] = [s.file(`${name}.fifo`), s.file(`${name}.ready`)];
  return {
    hang: `mkfifo ${fifo}; exec 3<>${fifo}; trap '' TERM HUP; : >${ready}; exec sleep 600`,
    started: (call) => s.appears(ready, call),
    isAlive() {
      try {
        closeSync(openSync(fifo, constants.O_WRONLY | constants.O_NONBLOCK));
        return true;
      } catch (error) {
        assert.equal(error.code, "ENXIO");
        return false;
      }
    },
  };
}
