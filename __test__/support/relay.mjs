import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import tls from "node:tls";
import { engine, needsEngine } from "./engine.mjs";

export const needsEngineSocket = () =>
  needsEngine() ??
  (engine().host.startsWith("unix://") ? undefined : "the engine is not on a Unix socket");

/**
 * Another way in to the test engine: a Unix socket at `path`, or else a loopback port, behind TLS
 * with client certificates if `certs` is given. `requests` counts the connections that spoke.
 */
export async function startRelay(s, { path, certs } = {}) {
  const relay = { requests: 0 };
  const sockets = new Set();
  const forward = (client) => {
    const upstream = net.connect({
      path: engine().host.slice("unix://".length),
      allowHalfOpen: true,
    });
    client.once("data", () => {
      relay.requests += 1;
    });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(from);
      from.on("error", () => to.destroy()).pipe(to);
    }
  };
  // The end of an exec's stdin is a half-close.
  const options = { allowHalfOpen: true, noDelay: true };
  const server = certs
    ? tls.createServer({ ...options, ...certs.server, requestCert: true }, forward)
    : net.createServer(options, forward);
  await once(server.listen(path ? { path } : { host: "127.0.0.1", port: 0 }), "listening");
  s.defer(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  relay.port = server.address().port;
  relay.host = path ? `unix://${path}` : `tcp://127.0.0.1:${relay.port}`;
  return relay;
}

/** A new authority in `dir`: `ca.pem`, the client's `cert.pem` and `key.pem`, and a server's. */
export function makeCerts(dir) {
  mkdirSync(dir, { recursive: true });
  const issue = (name, cert, key, ...args) => {
    const request = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    const files = ["-subj", `/CN=${name}`, "-out", cert, "-keyout", key];
    execFileSync("openssl", [...request.split(" "), ...files, ...args], {
      cwd: dir,
      stdio: "pipe",
    });
  };
  const leaf = (...extensions) => [
    ...["-CA", "ca.pem", "-CAkey", "ca.key"],
    ...["basicConstraints=CA:FALSE", ...extensions].flatMap((extension) => ["-addext", extension]),
  ];
  issue("authority", "ca.pem", "ca.key");
  issue("client", "cert.pem", "key.pem", ...leaf("extendedKeyUsage=clientAuth"));
  issue("server", "server.pem", "server.key", ...leaf("subjectAltName=IP:127.0.0.1"));
  const read = (name) => readFileSync(join(dir, name));
  return { dir, server: { ca: read("ca.pem"), cert: read("server.pem"), key: read("server.key") } };
}
