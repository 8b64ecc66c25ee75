// Finding and reaching the Docker engine: sockets, TLS, ssh and contexts.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { docker } from "@ai-hero/sandcastle/sandboxes/docker";
import { assertExcludes, assertIncludes, fails, lines, until } from "../support/assertions.mjs";
import { job } from "../support/jobs.mjs";
import { hasSweeper } from "../support/proc.mjs";
import {
  container,
  containers,
  dockerOptions,
  engine,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import {
  downgradeClientCert,
  makeCerts,
  needsEngineSocket,
  needsOldOpenssl,
  startEngineProxy,
} from "../support/sandboxes/engine-proxy.mjs";
import { startScript } from "../support/script.mjs";
import { needsProgram, test } from "../support/test.mjs";

const UNREACHABLE = "Cannot reach the Docker engine";
const withProxy = { needs: [needsEngineSocket] };
const withTls = { needs: [needsEngineSocket, needsProgram("openssl")] };

const deadHost = (s) => `unix://${s.root}/nothing.sock`;

/** Options for `docker()`, with `env` as the only Docker settings in the environment. */
function optionsWith(s, env) {
  const options = dockerOptions(s);
  for (const key of Object.keys(engine().env)) delete process.env[key];
  Object.assign(process.env, env);
  return options;
}

/** The prompt goes in on stdin and comes back, which needs a half-closed connection. */
async function assertRunsWith(s, env) {
  const done = await run(job("cat", { sandbox: docker(optionsWith(s, env)), prompt: "echoed" }));
  assert.deepEqual([done.stdout, containers(s)], ["echoed", []]);
}

async function assertRunsThrough(s, proxy, env) {
  await assertRunsWith(s, env);
  assert.ok(proxy.requests > 0, "the proxy was not used");
}

/** Creates a context with the real `docker` command, so that its files are the real format. */
function addContext(name, endpoint, { current = false } = {}) {
  const cli = (...args) => execFileSync("docker", ["context", ...args], { stdio: "pipe" });
  cli("create", name, "--docker", endpoint);
  if (current) cli("use", name);
}

test("DOCKER_HOST may be a Unix socket, and beats any context", withProxy, async (s) => {
  const proxy = await startEngineProxy(s, { path: join(s.root, "proxy.sock") });
  addContext("dead", `host=${deadHost(s)}`, { current: true });
  await assertRunsThrough(s, proxy, { DOCKER_HOST: proxy.host });
});

for (const scheme of ["tcp://", ""]) {
  test(`DOCKER_HOST may be ${scheme}host:port`, withProxy, async (s) => {
    const proxy = await startEngineProxy(s);
    await assertRunsThrough(s, proxy, { DOCKER_HOST: `${scheme}127.0.0.1:${proxy.port}` });
  });
}

test("TLS uses the certificates in DOCKER_CERT_PATH", withTls, async (s) => {
  const certs = makeCerts(join(s.root, "certs"));
  const proxy = await startEngineProxy(s, { certs });
  const env = { DOCKER_HOST: proxy.host, DOCKER_TLS_VERIFY: "1", DOCKER_CERT_PATH: certs.dir };
  await assertRunsThrough(s, proxy, env);
});

test("a client certificate may be X.509 version 1, but must match its key", {
  needs: [needsEngineSocket, needsOldOpenssl],
}, async (s) => {
  const certs = makeCerts(join(s.root, "certs"));
  const proxy = await startEngineProxy(s, { certs });
  const env = { DOCKER_HOST: proxy.host, DOCKER_TLS_VERIFY: "1", DOCKER_CERT_PATH: certs.dir };
  copyFileSync(join(certs.dir, "server.pem"), join(certs.dir, "cert.pem"));
  const sandbox = docker(optionsWith(s, env));
  await fails(run(job("true", { sandbox })), "WorktreeError", certs.dir, "does not belong");

  assert.ok(downgradeClientCert(certs));
  await assertRunsThrough(s, proxy, env);
});

test(
  "a server from another authority is refused, unless nothing is verified",
  withTls,
  async (s) => {
    const certs = makeCerts(join(s.home, ".docker"));
    const proxy = await startEngineProxy(s, { certs });
    copyFileSync(join(makeCerts(join(s.root, "other")).dir, "ca.pem"), join(certs.dir, "ca.pem"));
    const sandbox = docker(optionsWith(s, { DOCKER_HOST: proxy.host, DOCKER_TLS_VERIFY: "1" }));
    await fails(run(job("true", { sandbox })), "WorktreeError", UNREACHABLE);
    assert.equal(proxy.requests, 0);

    delete process.env.DOCKER_TLS_VERIFY;
    await assertRunsThrough(s, proxy, { DOCKER_HOST: proxy.host, DOCKER_TLS: "1" });
  },
);

/** A fake `ssh` that records its arguments and runs the remote command against the test engine. */
function installSsh(s) {
  const script = `echo "$@" >>${s.file("ssh")}
while [ $# -gt 0 ]; do case $1 in docker | "docker "*) break ;; esac; shift; done
DOCKER_HOST=${engine().host} exec sh -c "exec $*"`;
  s.program("ssh", script);
}

test("ssh:// runs dial-stdio through the ssh on PATH", withProxy, async (s) => {
  installSsh(s);
  // The port is the test's own, so nothing else is contacted if the fake is bypassed.
  const { port } = await startEngineProxy(s);
  await assertRunsWith(s, { DOCKER_HOST: `ssh://builder@127.0.0.1:${port}` });
  const [call] = lines(s.read(s.file("ssh")));
  assertIncludes(call, "builder", `-p ${port}`, "127.0.0.1", "docker system dial-stdio");
});

test(
  "a failing ssh is reported as an unreachable engine, with ssh's stderr",
  withProxy,
  async (s) => {
    s.program("ssh", "echo Permission denied >&2; exit 255");
    const { port } = await startEngineProxy(s);
    const sandbox = docker(optionsWith(s, { DOCKER_HOST: `ssh://127.0.0.1:${port}` }));
    await fails(run(job("true", { sandbox })), "WorktreeError", UNREACHABLE, "Permission denied");
  },
);

test("the current context is used, from DOCKER_CONFIG", withProxy, async (s) => {
  const proxy = await startEngineProxy(s);
  addContext("dead", `host=${deadHost(s)}`, { current: true });
  process.env.DOCKER_CONFIG = join(s.root, "config");
  addContext("live", `host=${proxy.host}`, { current: true });
  await assertRunsThrough(s, proxy, {});
});

test("DOCKER_CONTEXT beats the current context, and brings its own TLS", withTls, async (s) => {
  const certs = makeCerts(join(s.root, "certs"));
  const proxy = await startEngineProxy(s, { certs });
  const files = ["ca", "cert", "key"].map((name) => `${name}=${certs.dir}/${name}.pem`);
  addContext("dead", `host=${deadHost(s)}`, { current: true });
  addContext("live", [`host=${proxy.host}`, ...files].join());
  await assertRunsThrough(s, proxy, { DOCKER_CONTEXT: "live" });
});

test("an unknown context is named", withEngine, async (s) => {
  const sandbox = docker(optionsWith(s, { DOCKER_CONTEXT: "no-such-context" }));
  await fails(run(job("true", { sandbox })), "WorktreeError", "no-such-context");
});

test("clean-up after SIGKILL goes to the engine that the script chose", withProxy, async (s) => {
  const [proxy, gate] = [await startEngineProxy(s), s.gate()];
  const options = optionsWith(s, { DOCKER_HOST: deadHost(s) });
  const node = startScript(
    s,
    async ({ run, job, docker }, { options, host, wait }) => {
      await run(job("true"));
      process.env.DOCKER_HOST = host;
      await run(job(wait, { sandbox: docker(options) }));
    },
    { options, host: proxy.host, wait: gate.wait },
  );
  await gate.reached(node.succeeded);
  assert.equal(containers(s).length, 1);
  node.child.kill("SIGKILL");
  await until("the sweeper to finish", () => !hasSweeper(s));
  assert.deepEqual(containers(s), []);
});

test("proxies in config.json become variables, unless already given", withEngine, async (s) => {
  const variables = "HTTP_PROXY http_proxy NO_PROXY no_proxy HTTPS_PROXY";
  const seenWith = async (proxies, env) => {
    s.write(join(s.home, ".docker/config.json"), JSON.stringify({ proxies }));
    const script = `printenv ${variables}; true`;
    return lines((await run(job(script, { sandbox: container(s, { env }) }))).stdout);
  };
  const general = { default: { httpProxy: "http://general.invalid", noProxy: "local" } };
  assert.deepEqual(await seenWith(general, { NO_PROXY: "mine" }), [
    "http://general.invalid",
    "http://general.invalid",
    "mine",
    "local",
  ]);
  const specific = { ...general, [engine().host]: { httpsProxy: "http://specific.invalid" } };
  assert.deepEqual(await seenWith(specific), ["http://specific.invalid"]);
});

test("an unreachable engine is not called a missing image", async (s) => {
  process.env.DOCKER_HOST = deadHost(s);
  const running = run(job("true", { sandbox: docker() }));
  const error = await fails(running, "WorktreeError", UNREACHABLE, "nothing.sock");
  assertExcludes(error.message, "not found locally");
});

test("a missing image is not called an unreachable engine", withEngine, async (s) => {
  const imageName = "sandcastle-test:never-built";
  const running = run(job("true", { sandbox: container(s, { imageName }) }));
  const error = await fails(running, "WorktreeError", imageName, "not found locally");
  assertExcludes(error.message, UNREACHABLE);
});
