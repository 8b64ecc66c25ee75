// The scripted model under the real APIs' names, behind a proxy such as a company's.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";

const NAMES = [
  "api.anthropic.com",
  "api.openai.com",
  "chatgpt.com",
  "generativelanguage.googleapis.com",
];

function makeCertificate(dir) {
  const request =
    "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=model";
  const extensions = [
    "basicConstraints=CA:FALSE",
    `subjectAltName=${NAMES.map((name) => `DNS:${name}`)}`,
  ];
  const [cert, key] = ["cert.pem", "key.pem"].map((name) => join(dir, name));
  const flags = ["-out", cert, "-keyout", key, ...extensions.flatMap((it) => ["-addext", it])];
  execFileSync("openssl", [...request.split(" "), ...flags], { stdio: "pipe" });
  process.env.NODE_EXTRA_CA_CERTS = cert;
  return { cert: readFileSync(cert), key: readFileSync(key) };
}

/** Points this process's environment at it. `keys` collects what each model call was sent with. */
export async function startPublicApis(modelUrl, dir) {
  const keys = new Set();
  const apis = https.createServer(makeCertificate(dir), (request, response) => {
    const { url, method, headers } = request;
    if (url.includes("/accounts/check")) {
      const accounts = [
        {
          id: "account-1",
          name: "Test",
          structure: "personal",
          plan_type: "plus",
          workspace_backend_origin: "https://chatgpt.com",
          account_routing_override: "NO_CONSTRAINT",
        },
      ];
      return response.end(
        JSON.stringify({
          accounts,
          account_ordering: ["account-1"],
          default_account_id: "account-1",
        }),
      );
    }
    if (/\/(messages|responses|models\/.+Content)\b/.test(url))
      keys.add(headers["x-api-key"] ?? headers["x-goog-api-key"] ?? headers.authorization);
    const path = url.replace("/backend-api/codex/", "/v1/");
    request.pipe(
      http.request(modelUrl + path, { method }, (reply) =>
        reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
      ),
    );
  });
  const proxy = http.createServer().on("connect", (_, socket) => {
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    apis.emit("connection", socket.unref());
  });
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  process.env.HTTPS_PROXY = `http://127.0.0.1:${proxy.address().port}`;
  return keys;
}
