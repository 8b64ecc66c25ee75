// Secrets, metering and the usual tools, through the proxy.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { createSandbox } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, fails, until } from "../support/assertions.mjs";
import { init } from "../support/cli/init.mjs";
import { cli } from "../support/cli/spawn.mjs";
import { get, KEY, startServer } from "../support/egress.mjs";
import { startRun } from "../support/history.mjs";
import { bwrapSandbox, needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { shellAgent } from "../support/shell-agent.mjs";
import { needsProgram, test } from "../support/test.mjs";

/** Returns a function that runs a command under `egress`, and gives all that it printed. */
async function shellWith(s, egress, sandbox = bwrapSandbox(s)) {
  process.env.TOKEN = KEY;
  const handle = await s.open(createSandbox({ branch: "work", sandbox, egress }));
  return async (command, options) => {
    const { stdout, stderr } = await handle.exec(command, options);
    return stdout + stderr;
  };
}

test("a secret goes only to its own hosts, and no reply brings it in", {
  needs: [needsBwrap, needsProgram("curl")],
}, async (s) => {
  const other = await startServer(s, { tls: true });
  const handle = ({ url, headers: { authorization } }, response) => {
    if (url === "/redirect")
      return response
        .writeHead(302, { location: `${other.url}/?from=${KEY}`, "x-was": authorization })
        .end();
    if (url === "/gzip")
      return response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(authorization));
    response.write(authorization.slice(0, 25));
    setTimeout(() => response.end(authorization.slice(25)), 50);
  };
  const api = await startServer(s, { tls: true, handle });
  const sh = await shellWith(s, { allow: [other.host], secrets: { TOKEN: [api.host] } });
  const standIn = (await sh("echo $TOKEN")).trim();
  const curl = (path, flags = '-H "Authorization: Bearer $TOKEN"') =>
    sh(`curl -sSi --compressed --location-trusted ${flags} ${api.url}${path}`);

  const [echoed, redirected, zipped] = [
    await curl("/"),
    await curl("/redirect"),
    await curl("/gzip"),
  ];
  assertIncludes(echoed, `Bearer ${standIn}`);
  assertIncludes(zipped, "502", "compressed");
  assert.equal(other.requests[0].authorization, `Bearer ${standIn}`);
  const basic = await curl("/", "-u me:$TOKEN -H 'Host: elsewhere.example'");
  assertExcludes(echoed + redirected + zipped + basic, KEY, btoa(`me:${KEY}`));
  assert.deepEqual(
    [api.requests[0].authorization, api.requests.at(-1).authorization, api.requests.at(-1).host],
    [`Bearer ${KEY}`, `Basic ${btoa(`me:${KEY}`)}`, api.host],
  );
});

test("the authority can vouch only for the secrets' hosts", {
  needs: [needsBwrap, needsProgram("openssl")],
}, async (s) => {
  const sh = await shellWith(s, { allow: ["other.example"], secrets: { TOKEN: ["api.example"] } });
  const certificate = await sh("openssl x509 -noout -text -in $SSL_CERT_FILE");
  assertIncludes(certificate, "Name Constraints: critical", "DNS:api.example", "pathlen:0");
  assertExcludes(certificate, "other.example");
});

test("git and pip need no set-up", {
  needs: [needsBwrap, needsProgram("pip3")],
  timeout: 120_000,
}, async (s) => {
  const paths = [];
  const handle = ({ url }, response) => paths.push(url) && response.writeHead(404).end();
  const { url, host } = await startServer(s, { tls: true, handle });
  const sh = await shellWith(s, { secrets: { TOKEN: [host] } });
  const output = await sh(
    `git ls-remote ${url}/git; pip3 download --disable-pip-version-check --index-url ${url}/pip x`,
  );
  assert.deepEqual(
    paths.map((path) => path.split("/")[1]),
    ["git", "pip"],
    output,
  );
});

test(
  "a reply is streamed, and a large one both ways arrives whole beside a stalled one",
  withEngine,
  async (s) => {
    const [large, replies] = [randomBytes(20 << 20), []];
    const handle = async (request, response) => {
      if (request.url === "/events") return replies.push(response) && response.write("first\n");
      response.end(request.url === "/echo" ? await buffer(request) : large);
    };
    const [server, lines] = [await startServer(s, { handle }), []];
    const sh = await shellWith(s, { secrets: { TOKEN: [server.host] } }, container(s));
    const streaming = sh(get(s, `${server.url}/events`), { onLine: (line) => lines.push(line) });
    await until("the first event", () => lines.includes("first"));

    const script = `const { request } = require("http"), { port } = new URL(process.env.HTTP_PROXY);
    const send = (path, then) => request({ host: "127.0.0.1", port, method: "POST", path: "${server.url}" + path }, then);
    const hash = (reply) => reply.pipe(require("crypto").createHash("sha1").setEncoding("hex")).on("data", (sum) => process.stdout.write(sum, () => process.exit()));
    send("/stalled", () => send("/large", (reply) => reply.pipe(send("/echo", hash))).end()).end();`;
    assert.equal(
      await sh("node", { stdin: script }),
      createHash("sha1").update(large).digest("hex"),
    );
    replies[0].end();
    await streaming;
  },
);

test("budget.tokens holds for an agent that reports nothing", withBwrap, async (s) => {
  const handle = (_, response) =>
    response.end('data: {"usage":{"input_tokens":30,"output_tokens":10}}\n\n');
  const api = await startServer(s, { handle });
  const env = { ANTHROPIC_API_KEY: KEY, ANTHROPIC_BASE_URL: api.url };
  const start = (script, options) =>
    startRun(s, shellAgent(script, { env }), { sandbox: bwrapSandbox(s), egress: {}, ...options });
  const { totalUsage } = await start(get(s, api.url), { maxIterations: 2 });
  assert.deepEqual([totalUsage.inputTokens, totalUsage.outputTokens], [60, 20]);

  const error = await start(`trap '' TERM; while :; do ${get(s, api.url)}; done`, {
    budget: { tokens: 100 },
  });
  await fails(Promise.reject(error), "BudgetExceededError");
  assert.deepEqual([error.spent, api.requests.length], [120, 5]);

  // A run is charged for its check, and not for what its handle did before.
  const sandbox = await s.open(
    createSandbox({ branch: "work", sandbox: bwrapSandbox(s), egress: {} }),
  );
  const [call, prompt] = [get(s, api.url), "go"];
  const agent = shellAgent(`${call}; git commit -q --allow-empty -m a`, { env });
  await sandbox.run({ agent, prompt });
  await sandbox.exec(call);
  const checked = await sandbox.run({ agent, prompt, verify: { command: call } });
  assert.deepEqual([checked.totalUsage.inputTokens, api.requests.length], [60, 9]);
});

test(
  "a login is used only on request, and is read again once it has been renewed",
  withBwrap,
  async (s) => {
    const [api, gate] = [await startServer(s), s.gate()];
    const login = (accessToken, expiresAt) =>
      s.write(
        `${s.home}/.claude/.credentials.json`,
        JSON.stringify({ claudeAiOauth: { accessToken, expiresAt } }),
      );
    const call = get(s, api.url, "authorization:$CLAUDE_CODE_OAUTH_TOKEN");
    const agent = shellAgent(`${call}; ${gate.wait}; ${call}`, {
      name: "claude-code",
      env: { ANTHROPIC_BASE_URL: api.url },
    });
    const start = (egress) => startRun(s, agent, { sandbox: bwrapSandbox(s), egress });
    assertIncludes((await start({ login: true })).message, "is missing");
    login("expired-token", 1);
    assertIncludes((await start({ login: true })).message, "has expired");

    login("first-token", Date.now() + 600_000);
    const running = start({ login: true });
    await gate.reached();
    login("second-token", Date.now() + 600_000);
    gate.open();
    assertExcludes((await running).stdout, "-token");
    await start({});
    assert.deepEqual(
      api.requests.map((it) => it.authorization),
      ["first-token", "second-token", "", ""],
    );
  },
);

test("a login never replaces one that is mounted", withBwrap, async (s) => {
  const [home, login] = [
    s.file("codex"),
    '{"tokens":{"access_token":"the-real-token","refresh_token":"real"}}',
  ];
  process.env.CODEX_HOME = home;
  s.write(`${home}/auth.json`, login);
  const agent = shellAgent("true", { name: "codex", env: { CODEX_HOME: home } });
  const error = await startRun(s, agent, { sandbox: bwrapSandbox(s), egress: { login: true } });
  assertIncludes(error.message, "would replace");
  assert.equal(s.read(`${home}/auth.json`), login);
});

test(
  "init allows the hosts of the project's own install, and doctor starts the proxy",
  withBwrap,
  async (s) => {
    s.write("package.json", '{ "dependencies": { "x": "1" } }');
    s.write(
      "package-lock.json",
      '{ "resolved": "https://10.0.0.5:4873/x.tgz", "funding": { "url": "https://fund.example" } }',
    );
    s.program("npm", "echo https://me:hunter2@registry.example/");
    await init(s, { template: "simple-loop", sandbox: "bwrap" });
    assertIncludes(
      s.read(".sandcastle/main.mts"),
      'egress: { allow: ["10.0.0.5:4873", "registry.example"] }',
    );
    const { checks } = JSON.parse((await cli(s, ["doctor", "--json"])).stdout);
    assertIncludes(
      checks.find(({ name }) => name === "egress").detail,
      "no network but the proxy, with 2 hosts",
    );
  },
);
