// A proxy to the tests' engine that can add TLS or inject faults, and its certificates.
import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { Transform } from "node:stream";
import tls from "node:tls";
import { engine, needsEngine } from "./docker.mjs";

const REFUSAL = [
  "HTTP/1.1 500 Internal Server Error",
  "Content-Type: application/json",
  "Connection: close",
  "",
  '{"message":"device is busy"}',
].join("\r\n");

export const needsEngineSocket = () =>
  needsEngine() ??
  (engine().host.startsWith("unix://") ? undefined : "the engine is not on a Unix socket");

/**
 * Starts a proxy to the test engine: a Unix socket at `path`, or else a loopback port, behind TLS
 * with client certificates if `certs` is given. `requests` counts connections that sent data.
 * It forwards to the socket `to`, if given. `fault`, once set, is given each chunk that a client sends,
 * and may return "drop", "hang" or "refuse". `drop()` ends all connections.
 */
export async function startEngineProxy(s, { path, certs, to } = {}) {
  const proxy = { requests: 0 };
  const sockets = new Set();
  const forward = (client) => {
    const upstream = net.connect({
      path: to ?? engine().host.slice("unix://".length),
      allowHalfOpen: true,
    });
    client.once("data", () => {
      proxy.requests += 1;
    });
    const faulty = new Transform({
      transform(chunk, _, next) {
        const fault = proxy.fault?.(chunk.toString());
        if (fault === "drop") client.destroy();
        if (fault === "refuse") client.end(REFUSAL);
        next(null, fault ? undefined : chunk);
      },
    });
    sockets.add(client).add(upstream);
    client.on("error", () => upstream.destroy());
    upstream.on("error", () => client.destroy());
    client.pipe(faulty).pipe(upstream).pipe(client);
  };
  // The end of an exec's stdin is a half-close.
  const options = { allowHalfOpen: true, noDelay: true };
  const server = certs
    ? tls.createServer({ ...options, ...certs.server, requestCert: true }, forward)
    : net.createServer(options, forward);
  await once(server.listen(path ? { path } : { host: "127.0.0.1", port: 0 }), "listening");
  proxy.drop = () => {
    for (const socket of sockets) socket.destroy();
  };
  s.defer(() => {
    server.close();
    proxy.drop();
  });
  proxy.port = server.address().port;
  proxy.host = path ? `unix://${path}` : `tcp://127.0.0.1:${proxy.port}`;
  return proxy;
}

/** A new certificate authority in `dir`: `ca.pem`, the client's `cert.pem` and `key.pem`, and a server's. */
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
  issue("server", "server.pem", "server.key", ...leaf("subjectAltName=IP:127.0.0.1,DNS:localhost"));
  const read = (name) => readFileSync(join(dir, name));
  return { dir, server: { ca: read("ca.pem"), cert: read("server.pem"), key: read("server.key") } };
}

/** Replaces the client's certificate with one of X.509 version 1, for the same key. */
export function downgradeClientCert({ dir }) {
  const openssl = (args, input) =>
    execFileSync("openssl", args.split(" "), { cwd: dir, input, stdio: "pipe" });
  const request = openssl("req -new -key key.pem -subj /CN=client");
  openssl("x509 -req -days 1 -CA ca.pem -CAkey ca.key -out cert.pem", request);
  return /Version: 1 /.test(openssl("x509 -in cert.pem -noout -text"));
}

/** From 3.2 on, OpenSSL can't make a version 1 certificate that way. */
export function needsOldOpenssl() {
  const { stdout } = spawnSync("openssl", ["version"], { encoding: "utf8" });
  return /^OpenSSL (1\.|3\.[01]\.)/.test(stdout) ? undefined : "no OpenSSL older than 3.2";
}
