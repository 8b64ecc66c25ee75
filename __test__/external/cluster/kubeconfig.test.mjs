// Finding a cluster and signing in to it.
import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { delimiter, join } from "node:path";
import { pipeline } from "node:stream";
import { assertExcludes, assertIncludes, lines, rejection } from "../../support/assertions.mjs";
import {
  clusterFile,
  kubeconfig,
  newNamespace,
  SERVER,
  withCluster,
} from "../../support/sandboxes/cluster.mjs";
import { test } from "../../support/test.mjs";

/** The error for a missing service account proves that the credentials worked, and makes no pod. */
const ABSENT = { serviceAccountName: "absent" };

async function assertGetsThrough({ open, namespace }, more) {
  const { message } = await rejection(open({ ...ABSENT, ...more }));
  assertIncludes(message, `service account ${namespace}/absent`);
}

function plugin(s, script) {
  s.write(join(s.bin, "sign-in"), `#!/bin/sh\n${script}\n`, 0o755);
  const env = [{ name: "OWN", value: "plugin-secret" }];
  return { exec: { apiVersion: "client.authentication.k8s.io/v1", command: "sign-in", env } };
}

test("kubeconfigs merge, and a context can be chosen", withCluster, async (s) => {
  const ns = await newNamespace(s);
  const first = s.write(s.file("first"), "current-context: other");
  process.env.KUBECONFIG = [first, s.file("absent"), ns.file].join(delimiter);
  await assert.rejects(ns.open(), /no context 'other', only: test/);
  await assertGetsThrough(ns, { context: "test" });
});

test(
  "a credential plugin gets the caller's variables, and runs again when its token is refused",
  withCluster,
  async (s) => {
    const ns = await newNamespace(s);
    const calls = s.file("calls");
    const user = plugin(
      s,
      `[ -e ${calls} ] || TOKEN=revoked; echo "$OWN $KUBERNETES_EXEC_INFO" >>${calls}
    echo "{\\"status\\":{\\"token\\":\\"$TOKEN\\"}}"`,
    );
    s.write(ns.file, kubeconfig({ ...ns, user }));
    process.env.TOKEN = ns.token;
    await ns.open();
    assert.equal((await (await ns.open()).exec("echo in")).stdout, "in\n");
    assert.equal(lines(s.read(calls)).length, 2);
    assertIncludes(s.read(calls), "plugin-secret {", '"kind":"ExecCredential"');
  },
);

test("a plugin may give a certificate, and its failure is named", withCluster, async (s) => {
  const ns = await newNamespace(s);
  const [clientCertificateData, clientKeyData] = ["admin.crt", "admin.key"].map((name) =>
    s.read(clusterFile(name)),
  );
  const status = { clientCertificateData, clientKeyData };
  const answer = s.write(s.file("answer"), JSON.stringify({ status }));
  s.write(ns.file, kubeconfig({ ...ns, user: plugin(s, `cat ${answer}`) }));
  await assertGetsThrough(ns);

  plugin(s, "echo 'please sign in' >&2; exit 1");
  const { message } = await rejection(ns.open());
  assertIncludes(message, "`sign-in` failed: please sign in");
  assertExcludes(message, "plugin-secret");
  s.write(ns.file, kubeconfig({ ...ns, user: { token: "wrong" } }));
  await assert.rejects(ns.open(), /refused the credentials/);
});

test("connections go through the kubeconfig's proxy", withCluster, async (s) => {
  const [ns, logins] = [await newNamespace(s), []];
  const proxy = http.createServer().on("connect", ({ headers }, client) => {
    logins.push(headers["proxy-authorization"]);
    const upstream = net.connect(SERVER);
    for (const socket of [client, upstream]) s.defer(() => socket.destroy());
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(client, upstream, client, () => {});
  });
  await once(proxy.listen({ host: SERVER.host, port: 0 }), "listening");
  s.defer(() => proxy.close());
  const cluster = { "proxy-url": `http://me:p%40ss@${SERVER.host}:${proxy.address().port}` };
  s.write(ns.file, kubeconfig({ ...ns, user: { token: ns.token }, cluster }));
  await assertGetsThrough(ns);
  assert.deepEqual(logins, [`Basic ${btoa("me:p@ss")}`]);
});

test(
  "with no kubeconfig, the script's own pod's service account is used",
  withCluster,
  async (s) => {
    const { file, token, namespace, start } = await newNamespace(s);
    s.write(file, "");
    const folder = s.file("run/secrets/kubernetes.io/serviceaccount");
    s.write(join(folder, "token"), token);
    s.write(join(folder, "namespace"), namespace);
    copyFileSync(clusterFile("ca.crt"), join(folder, "ca.crt"));
    process.env.KUBERNETES_SERVICE_HOST = SERVER.host;
    process.env.KUBERNETES_SERVICE_PORT = SERVER.port;
    const mount = `mount --bind ${s.file("run")} /var/run && exec "$@"`;
    const prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"];
    const { value } = await start("echo ran", {}, { prefix }).succeeded;
    assert.equal(value.stdout.trim(), "ran");
  },
);
