// Scenarios for the proxy, from a container to a server on the host's loopback.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { promisify } from "node:util";

const MIB = Buffer.alloc(1 << 20);

/** Prints how many milliseconds `count` requests take, one after another, on one connection. */
async function client(url, count) {
  const http = require("node:http");
  const { hostname: host, port } = new URL(process.env.HTTP_PROXY || url);
  const options = { host, port, path: url, agent: new http.Agent({ keepAlive: true }) };
  const start = performance.now();
  for (let done = 0; done < count; done++) {
    await new Promise((resolve) =>
      http.get(options, (reply) =>
        reply.statusCode === 200 ? reply.resume().on("end", resolve) : process.exit(1),
      ),
    );
  }
  process.stdout.write(String(performance.now() - start), () => process.exit());
}

/** The server is a secret's host, so the proxy reads and searches every reply. */
function requests(count, mebibytes) {
  const withServer = async (ask) => {
    const body = () => Readable.from(Array(mebibytes).fill(MIB));
    const server = createServer((_, response) =>
      mebibytes ? body().pipe(response) : response.end("ok"),
    );
    await once(server.listen(0, "127.0.0.1"), "listening");
    const host = `127.0.0.1:${server.address().port}`;
    const { stdout } = await ask(`(${client})("http://${host}/", ${count})`, host);
    server.close().closeAllConnections();
    assert.ok(Number(stdout) > 0);
    return Number(stdout);
  };
  return {
    needsEngine: true,
    library: ({ createSandbox, container }) =>
      withServer(async (stdin, host) => {
        process.env.TOKEN = "a-secret-of-some-length";
        const egress = { secrets: { TOKEN: [host] } };
        const sandbox = await createSandbox({
          branch: "sandcastle/bench",
          sandbox: container,
          egress,
        });
        return sandbox.exec("node", { stdin }).finally(() => sandbox.close());
      }),
    floor: () =>
      withServer((script) => promisify(execFile)(process.execPath, ["-e", script], { env: {} })),
  };
}

export const egress = {
  "egress-1k-requests": requests(1000, 0),
  "egress-500-mib": requests(1, 500),
};
