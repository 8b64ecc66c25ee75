// Whom the dashboard's server lets in, and what its API refuses.
import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { assertExcludes, assertIncludes } from "../support/assertions.mjs";
import { startDashboard } from "../support/browser.mjs";
import { cliFails } from "../support/cli/confined.mjs";
import { recorded, startRun } from "../support/history.mjs";
import { needsLinux, test } from "../support/test.mjs";

/** Unlike `fetch`, it sends any `Host`. */
async function send(url, { body, ...options } = {}) {
  const [response] = await once(request(url, { agent: false, ...options }).end(body), "response");
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

test("nothing is served without the token, or to another host name or origin", async (s) => {
  const gate = s.gate();
  await gate.reached(startRun(s, gate.wait, { name: "a" }));
  const [{ url }, other] = await Promise.all([startDashboard(s), startDashboard(s)]);
  const { origin, port, pathname } = new URL(url);
  assert.match(url, /^http:\/\/127\.0\.0\.1:\d+\/[0-9a-f]{32}\/$/);

  for (const [path, method] of [[""], ["app.js"], ["api/overview"], ["api/runs/a/stop", "POST"]]) {
    for (const [root, headers] of [
      [`${origin}/`],
      [origin + new URL(other.url).pathname],
      [`${url.slice(0, -2)}/`],
      [url, { host: `rebound.example:${port}` }],
      [url, { host: "127.0.0.1:1" }],
      [url, { origin: "http://page.example" }],
      [url, { origin: new URL(other.url).origin }],
      [url, { origin: "null" }],
    ]) {
      const { status, body } = await send(root + path, { method, headers });
      assert.equal(status, 403, `${root}${path} ${JSON.stringify(headers)}`);
      assertExcludes(body, pathname);
    }
  }
  assert.equal((await recorded(s, "a")).outcome, "running");

  const { status, headers } = await send(url, { headers: { host: `localhost:${port}` } });
  assert.deepEqual([status, headers["referrer-policy"]], [200, "no-referrer"]);
  assertIncludes(
    headers["content-security-policy"],
    "default-src 'none'",
    "frame-ancestors 'none'",
  );
  assert.equal((await send(url.slice(0, -1))).headers.location, pathname);
  assertIncludes(await cliFails(s, ["ui", "--port", port]), `Cannot listen on port ${port}`);
});

test("it listens on loopback alone", { needs: [needsLinux("/proc/net")] }, async (s) => {
  const port = Number(new URL((await startDashboard(s)).url).port)
    .toString(16)
    .toUpperCase();
  const listeners = s.read("/proc/net/tcp").matchAll(new RegExp(`(\\w+):0*${port} 0+:0+ 0A`, "g"));
  assert.deepEqual(
    [...listeners].map(([, address]) => address),
    ["0100007F"],
  );
});

test("a diff runs no driver, hides secrets, and takes only a commit and literal paths", async (s) => {
  const secret = "sk-dashboard-0123456789abcdef";
  s.write(".sandcastle/.env", `API_KEY=${secret}\n`);
  s.commit(".gitattributes", "* diff=mine\n");
  for (const key of ["textconv", "command"])
    s.git("config", `diff.mine.${key}`, `touch ${s.file("ran")}; cat`);
  const large = s.commit("large", "x\n".repeat(600_000));
  const sha = s.commit("a*", `${secret}\n`);
  const { url } = await startDashboard(s);
  const get = (path) => send(`${url}api/${path}`);

  assertIncludes(JSON.parse((await get(`commits/${sha}/diff?path=a*`)).body), "+[$API_KEY]\n");
  assert.equal((await get(`commits/${sha}/diff?path=*`)).body, '""');
  assert.equal(JSON.parse((await get(`commits/${large}`)).body)[0].added, null);
  for (const path of [
    "commits/--output=x",
    "commits/HEAD",
    `commits/${"0".repeat(40)}`,
    "runs/..%2Fx/events",
    "overview?since=x",
  ]) {
    assert.equal((await get(path)).status, 400, path);
  }
  assert.ok(!s.exists(s.file("ran")) && !s.exists("x"));
});
