// Runs in a sandbox: `node proxy-client.cjs URL [NAME:VALUE...]` asks $HTTPS_PROXY for a URL, whatever
// $NO_PROXY says, and prints the reply as it arrives. The test image has no curl.
const http = require("node:http");
const tls = require("node:tls");

const [address, ...fields] = process.argv.slice(2);
const [url, proxy] = [new URL(address), new URL(process.env.HTTPS_PROXY)];
const headers = { host: url.host, ...Object.fromEntries(fields.map((it) => it.split(/:(.*)/, 2))) };
const viaProxy = { host: proxy.hostname, port: proxy.port };

function print(reply) {
  console.log(reply.statusCode, reply.statusMessage, JSON.stringify(reply.headers));
  if (reply.statusCode !== 200) process.exitCode = 1;
}

const get = (options) =>
  http.get({ ...options, headers }, (reply) => {
    print(reply);
    reply.pipe(process.stdout);
  });

if (url.protocol === "http:") {
  get({ ...viaProxy, path: address });
} else {
  const path = `${url.hostname}:${url.port || 443}`;
  http
    .request({ ...viaProxy, method: "CONNECT", path })
    .on("connect", (reply, socket) => {
      if (reply.statusCode !== 200) {
        print(reply);
        socket.destroy();
        return;
      }
      const secure = tls.connect({ socket, host: url.hostname }, () => {
        console.log("issuer:", secure.getPeerCertificate().issuer.CN);
        get({ createConnection: () => secure, path: url.pathname + url.search });
      });
    })
    .end();
}
