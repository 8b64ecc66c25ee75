// What each kind of sandbox can reach under `egress`, and that it never has the real key.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { realpathSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { createSandbox, docker, noSandbox, run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, rejection } from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { connectsTo, get, KEY, startServer } from "../support/egress.mjs";
import { startRun } from "../support/history.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { bwrapSandbox, needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, dockerOptions, needsEngine, withEngine } from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanSandbox } from "../support/sandboxes/podman.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const SANDBOXES = [
  ["docker", needsEngine, container],
  ["podman", needsPodman, podmanSandbox],
  ["bwrap", needsBwrap, bwrapSandbox],
];

for (const [name, need, sandboxOf] of SANDBOXES) {
  test(`${name}: hooks, the agent and the check reach only what is listed`, {
    needs: [need],
  }, async (s) => {
    const [listed, other] = [await startServer(s, { tls: true }), await startServer(s)];
    const command = `${get(s, listed.url)} && ! ${get(s, other.url)} && ! ${connectsTo(listed.host)} && [ $(wc -l </proc/net/route) -le 1 ]`;
    const events = [];
    const { stdout, runId, logFilePath } = await run({
      agent: shellAgent(`${command} && ${commit("a")}`),
      sandbox: sandboxOf(s),
      prompt: "go",
      branchStrategy: "merge-to-head",
      egress: { allow: [listed.host] },
      hooks: { sandbox: { onSandboxReady: [{ command }] } },
      verify: { command },
      onEvent: (event) => event.type === "refused" && events.push(event.allow),
    });
    assert.deepEqual(
      [listed.requests.length, other.requests, s.log(), events.at(-1)],
      [3, [], ["initial", "a"], [other.host]],
    );
    // With no secret, the server's own certificate comes through.
    assertIncludes(stdout, "issuer: authority");
    for (const text of [stdout, s.read(logFilePath), await cliSucceeds(s, ["report", runId])]) {
      assertIncludes(text, `add "${other.host}" to egress.allow`);
    }
  });

  test(`${name}: the key reaches its API, and is nowhere inside, even under head`, {
    needs: [need],
  }, async (s) => {
    const api = await startServer(s, { tls: true });
    s.write(
      ".sandcastle/.env",
      `ANTHROPIC_API_KEY=${KEY}\nCOPY=Bearer ${KEY}\nANTHROPIC_BASE_URL=${api.url}\n`,
    );
    const search =
      "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline .sandcastle/.env /tmp/.sandcastle-egress/*.pem";
    const script = `{ ${get(s, api.url, "x-api-key:$ANTHROPIC_API_KEY")}; ${search}; } >${s.file("seen")} 2>&1; true`;
    await run({ agent: shellAgent(script), sandbox: sandboxOf(s), prompt: "go", egress: {} });
    assert.equal(api.requests[0]["x-api-key"], KEY);
    assertIncludes(
      s.read(s.file("seen")),
      "issuer: Sandcastle",
      '"x-api-key":"sk-ant-api03-sandcastle',
      "COPY=Bearer sk-ant",
    );
    assertExcludes(s.read(s.file("seen")), KEY, "PRIVATE KEY");

    // Nor when the agent has a key of its own, or moves the folder for the next sandbox to show.
    const mover = shellAgent(
      `mv .sandcastle x; cat x/.env .sandcastle/.env >>${s.file("moved")}; true`,
      { env: { ANTHROPIC_API_KEY: "another-key" } },
    );
    s.write(".sandcastle/.env", `ANTHROPIC_API_KEY=${KEY}\n`);
    await run({ agent: mover, sandbox: sandboxOf(s), prompt: "go", egress: {}, maxIterations: 2 });
    assert.equal(s.read(s.file("moved")), "");
    assertIncludes(s.read(".sandcastle/.env"), KEY);
  });

  test(`${name}: a real npm install works, from a registry that wants a token`, {
    needs: [need],
  }, async (s) => {
    s.write(s.file("package/package.json"), '{ "name": "leftpad", "version": "1.0.0" }');
    const tarball = execFileSync("tar", ["-cz", "-C", s.shared, "package"]);
    const handle = ({ url, headers }, response) => {
      if (headers.authorization !== `Bearer ${KEY}`) return response.writeHead(401).end();
      const version = {
        name: "leftpad",
        version: "1.0.0",
        dist: { tarball: `https://${host}/leftpad.tgz` },
      };
      response.end(
        url.endsWith(".tgz")
          ? tarball
          : JSON.stringify({ name: "leftpad", versions: { "1.0.0": version } }),
      );
    };
    const server = await startServer(s, { tls: true, handle });
    // Through any proxy, npm can't check a certificate for an address, so it gets a name.
    const host = server.host.replace("127.0.0.1", "localhost");
    const npm = realpathSync(
      process.env.PATH.split(delimiter)
        .map((dir) => join(dir, "npm"))
        .find((it) => s.exists(it)),
    );
    const folder = dirname(dirname(npm));
    s.commit(
      ".npmrc",
      `registry=https://${host}\n//${host}/:_authToken=\${NPM_TOKEN}\nupdate-notifier=false\n`,
    );
    process.env.NPM_TOKEN = KEY;
    const sandbox = sandboxOf(s, {
      mounts: [{ hostPath: folder, sandboxPath: folder, readonly: true }],
    });
    const open = await s.open(
      createSandbox({
        branch: "work",
        sandbox,
        egress: { allow: [server.host], secrets: { NPM_TOKEN: [host] } },
      }),
    );
    const { exitCode, stderr } = await open.exec(
      `NO_PROXY= no_proxy= node ${npm} install leftpad@1.0.0 --no-audit --prefix . --fetch-retries=0`,
    );
    assert.equal(exitCode, 0, stderr);
    assert.ok(s.exists(open.worktreePath, "node_modules/leftpad/package.json"));
  });
}

test("on a handle, an agent's own key is taken in when it runs", withEngine, async (s) => {
  const api = await startServer(s, { tls: true });
  const sandbox = await s.open(
    createSandbox({ branch: "work", sandbox: container(s), egress: {} }),
  );
  assert.equal((await sandbox.exec(get(s, api.url))).exitCode, 1);
  const env = { ANTHROPIC_API_KEY: KEY, ANTHROPIC_BASE_URL: api.url };
  const agent = shellAgent(
    `${get(s, api.url, "x-api-key:$ANTHROPIC_API_KEY")}; env >${s.file("env")}`,
    { env },
  );
  await sandbox.run({ agent, prompt: "go" });
  assert.deepEqual(
    [api.requests[0]["x-api-key"], s.read(s.file("env")).includes(KEY)],
    [KEY, false],
  );
  assertIncludes(
    (await rejection(sandbox.run({ agent, prompt: "go", egress: {} }))).message,
    "when a sandbox starts",
  );
});

test("once the relay has died there is no network, and the log says why", withEngine, async (s) => {
  const server = await startServer(s);
  const script = `${get(s, server.url)} && pkill -x relay && sleep 1 && ! ${get(s, server.url)} 2>/dev/null`;
  const { logFilePath } = await startRun(s, script, {
    sandbox: container(s),
    egress: { allow: [server.host] },
  });
  assert.equal(server.requests.length, 1);
  assertIncludes(s.read(logFilePath), "no network any more");
});

test(
  "a wrapped provider enforces it, and one that can't is refused before any work",
  withEngine,
  async (s) => {
    const [server, inner] = [await startServer(s), container(s)];
    const wrapping = (change) => ({
      ...inner,
      create: async (options) => change(await inner.create(options), options),
    });
    const script = `echo >${s.file("ran")}; ${get(s, server.url)}`;
    const start = (sandbox, egress = { allow: [server.host] }) =>
      startRun(s, script, { sandbox, egress });

    const onHost = async (handle, options) => ({
      ...handle,
      ...(await noSandbox().create(options)),
      close: handle.close,
    });
    for (const sandbox of [noSandbox(), bindMountProvider().provider, wrapping(onHost)]) {
      assertIncludes((await start(sandbox)).message, "can't enforce egress");
    }
    assertIncludes(
      (await start(docker(dockerOptions(s, { network: "host" })))).message,
      "remove `network`",
    );
    assertIncludes((await start(inner, { secret: {} })).message, "not secret");
    assertIncludes((await start(inner, { allow: ["https://a.example"] })).message, "no scheme");
    assert.equal(s.exists(s.file("ran")), false);

    await start(wrapping((handle) => ({ ...handle, exec: (...args) => handle.exec(...args) })));
    assert.equal(server.requests.length, 1);
  },
);
