// Signing in to a cluster. A fake API server refuses every pod, naming the caller in its error.
import assert from "node:assert/strict";
import { once } from "node:events";
import https from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { run } from "@ai-hero/sandcastle";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { assertExcludes, assertIncludes, fails } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import {
  downgradeClientCert,
  makeCerts,
  needsOldOpenssl,
} from "../support/sandboxes/engine-proxy.mjs";
import { needsProgram, test } from "../support/test.mjs";

const start = () =>
  run(job("true", { sandbox: kubernetes({ imageName: "image" }), ...mergeToHead }));

/** `answer` returns a status and a body. */
async function serve(s, options, answer) {
  const server = https.createServer(options, async (request, response) => {
    const [status, body] = answer(request, new URLSearchParams(await text(request)));
    response.writeHead(status).end(JSON.stringify(body));
  });
  await once(server.listen({ host: "127.0.0.1", port: 0 }), "listening");
  s.defer(() => server.close().closeAllConnections());
  return `https://127.0.0.1:${server.address().port}`;
}

const refusal = (who) => [
  422,
  { kind: "Status", status: "Failure", code: 422, message: `hello ${who}.` },
];

function writeKubeconfig(s, server, certs, user) {
  const cluster = { server, "certificate-authority": join(certs.dir, "ca.pem") };
  return s.write(
    join(s.home, ".kube/config"),
    `# Mine
current-context: mine
contexts: [{ name: mine, context: { cluster: mine, user: me } }]
clusters: [{ name: mine, cluster: ${JSON.stringify(cluster)} }]
users: [{ name: me, user: ${JSON.stringify(user)} }]
`,
  );
}

test("a client certificate may be of version 1", { needs: [needsOldOpenssl] }, async (s) => {
  const certs = makeCerts(join(s.root, "certs"));
  assert.ok(downgradeClientCert(certs));
  const server = await serve(s, { ...certs.server, requestCert: true }, ({ socket }) =>
    refusal(socket.getPeerCertificate().subject.CN),
  );
  writeKubeconfig(s, server, certs, {
    "client-certificate": "../../certs/cert.pem",
    "client-key-data": btoa(s.read(certs.dir, "key.pem")),
  });
  await fails(start(), "WorktreeError", "hello client.");
});

const claims = (sub, life) => Buffer.from(JSON.stringify({ sub, exp: Date.now() / 1000 + life }));
const jwt = (sub, life) => `header.${claims(sub, life).toString("base64url")}.signature`;

test("an expired OIDC token is renewed once, and saved", {
  needs: [needsProgram("openssl")],
}, async (s) => {
  const [certs, issuerCerts] = ["certs", "issuer"].map((name) => makeCerts(join(s.root, name)));
  const server = await serve(s, certs.server, ({ headers }) =>
    refusal(JSON.parse(Buffer.from(headers.authorization.split(".")[1], "base64url")).sub),
  );
  // The issuer accepts each refresh token once, from a client that has no secret.
  let renewals = 0;
  const issuer = await serve(s, issuerCerts.server, ({ url }, form) => {
    if (url === "/realm/.well-known/openid-configuration") {
      return [200, { token_endpoint: `${issuer}/token` }];
    }
    if (form.get("client_id") !== "cli" || form.get("refresh_token") !== `refresh-${renewals}`) {
      return [400, { error: `invalid_grant: ${form.get("refresh_token")}` }];
    }
    renewals += 1;
    return [200, { id_token: jwt("renewed", 3600), refresh_token: `refresh-${renewals}` }];
  });
  const signIn = (idToken, refreshToken) => {
    const config = {
      "idp-issuer-url": `${issuer}/realm`,
      "idp-certificate-authority-data": issuerCerts.server.ca.toString("base64"),
      "client-id": "cli",
      "id-token": idToken,
      "refresh-token": refreshToken,
    };
    return writeKubeconfig(s, server, certs, { "auth-provider": { name: "oidc", config } });
  };

  signIn(jwt("stored", 3600), "refresh-0");
  await fails(start(), "WorktreeError", "hello stored.");

  const file = signIn(jwt("stored", -1), "refresh-0");
  await Promise.all([1, 2].map(() => fails(start(), "WorktreeError", "hello renewed.")));
  await fails(start(), "WorktreeError", "hello renewed.");
  assert.equal(renewals, 1);
  assertIncludes(s.read(file), "# Mine", '"refresh-token":"refresh-1"');

  signIn(jwt("stored", -1), "revoked-token");
  const error = await fails(start(), "WorktreeError", "'me' has expired", "400", "Sign in");
  assertExcludes(error.message, "revoked-token");
});
