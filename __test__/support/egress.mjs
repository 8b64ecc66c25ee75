// Servers on the host's loopback for a sandbox to reach, and a client that runs in any test image.
import { once } from "node:events";
import { copyFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";
import { makeCerts } from "./sandboxes/engine-proxy.mjs";

export const KEY = "sk-ant-api03-0123456789-the-real-key";

const echo = ({ headers }, response) => response.end(JSON.stringify(headers));

/** By default it echoes the headers, and `requests` has them. With `tls`, the host trusts it. */
export async function startServer(s, { tls = false, handle = echo } = {}) {
  const [requests, folder] = [[], join(s.root, "certs")];
  const record = (request, response) => {
    requests.push(request.headers);
    handle(request, response);
  };
  if (tls && !s.exists(folder)) makeCerts(folder);
  if (tls) process.env.NODE_EXTRA_CA_CERTS = join(folder, "ca.pem");
  const server = tls
    ? https.createServer(
        { cert: s.read(folder, "server.pem"), key: s.read(folder, "server.key") },
        record,
      )
    : http.createServer(record);
  await once(server.listen(0, "127.0.0.1"), "listening");
  s.defer(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${server.address().port}`;
  return { host, url: `http${tls ? "s" : ""}://${host}`, requests };
}

/** Shell that asks the proxy for `url`, and fails unless it gets a 200. It expands `headers`. */
export function get(s, url, ...headers) {
  const client = s.file("proxy-client.cjs");
  if (!s.exists(client)) copyFileSync(new URL("proxy-client.cjs", import.meta.url), client);
  return `node ${client} '${url}' ${headers.map((header) => `"${header}"`).join(" ")}`;
}

/** Shell that succeeds only if it can connect to `host` with no proxy. */
export const connectsTo = (host) =>
  `node -e 'require("net").connect(${host.split(":")[1]}, "${host.split(":")[0]}", () => process.exit(0))' 2>/dev/null`;
