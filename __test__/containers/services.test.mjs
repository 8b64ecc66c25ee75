// `services` under Docker. podman.test.mjs and external/cluster/ have the other providers.
import assert from "node:assert/strict";
import { docker, run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, lines, rejection, until } from "../support/assertions.mjs";
import { cliSucceeds, imageWith, killWithWatcher, ps } from "../support/cli/confined.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job } from "../support/jobs.mjs";
import {
  container,
  dockerCli,
  dockerOptions,
  needsEngine,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { database, POSTGRES, sql, testServices } from "../support/sandboxes/services.mjs";
import { startScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";

const left = (s) =>
  lines(
    dockerCli("ps", "-a", "--filter", `label=sandcastle.repo=${s.repo}`, "--format={{.Names}}"),
  );
const sandboxWith = (s, services, options) =>
  container(s, { imageName: POSTGRES, services, ...options });

/** Starts a script, and waits until its agent is working. */
async function startWithDatabase(s) {
  const gate = s.gate();
  const options = dockerOptions(s, { imageName: POSTGRES, services: { db: database() } });
  const main = ({ run, job, docker }, data) =>
    run(job(data.wait, { sandbox: docker(data.options) }));
  const script = startScript(s, main, { options, wait: gate.wait });
  await gate.reached(script.succeeded);
  return script;
}

testServices({ name: "docker", needs: [needsEngine], provider: container, left, parallel: 8 });

test("two databases run on a port each", withEngine, async (s) => {
  const other = database({ command: "-c port=5433", ready: "pg_isready -h localhost -p 5433" });
  const sandbox = await openSandbox(
    s,
    sandboxWith(s, { db: database(), other }, { network: "bridge" }),
  );
  const both = `${sql("show port")}; PGPORT=5433 ${sql("show port", "other")}`;
  assert.equal((await sandbox.exec(both)).stdout, "5432\n5433\n");
});

test("a slower database is not ready by the port of a faster one", withEngine, async (s) => {
  const other = database({ env: { POSTGRES_PASSWORD: "other", SETUP_SECONDS: "3" } });
  const clash = run(job("true", { sandbox: sandboxWith(s, { db: database(), other }) }));
  await fails(clash, "WorktreeError", "exited with code 1", "a port of their own");
});

test(
  "a server that listens on loopback while it sets up is not yet ready",
  withEngine,
  async (s) => {
    const env = { ...database().env, SETUP_ADDRESS: "localhost", SETUP_SECONDS: "3" };
    const sandbox = await openSandbox(s, sandboxWith(s, { db: database({ env }) }));
    assert.equal((await sandbox.exec(sql("show listen_addresses"))).stdout, "*\n");
  },
);

test("without `ready`, the image's health check decides", withEngine, async (s) => {
  const image = imageWith(
    s,
    { healthy: "#!/bin/sh\necho warming up; exit 4" },
    "HEALTHCHECK CMD healthy",
  );
  const sandbox = container(s, { services: { web: { image, readyTimeoutMs: 5000 } } });
  await fails(run(job("true", { sandbox })), "WorktreeError", "exits with code 4", "warming up");
});

test("under egress, a service is reached directly and has no way out", withEngine, async (s) => {
  const sandbox = await openSandbox(s, sandboxWith(s, { db: database() }, { network: undefined }), {
    egress: {},
  });
  const { stdout } = await sandbox.exec(`${sql("select 1")}; echo $NO_PROXY`);
  assert.equal(stdout, "1\nlocalhost,127.0.0.1,::1,db\n");
  const inService = (script) => dockerCli("exec", `${sandbox.sandboxId}-db`, "sh", "-c", script);
  assert.equal(
    inService("env | grep -i proxy; tail -n +2 /proc/net/route; ls /sys/class/net"),
    "lo",
  );
});

test(
  "they are removed after an abort as they start, and after a SIGKILL",
  withEngine,
  async (s) => {
    const stopper = new AbortController();
    const call = run(
      job("true", {
        sandbox: sandboxWith(s, { db: database({ ready: "false" }) }),
        signal: stopper.signal,
      }),
    );
    await until("the service", () => left(s).length === 2);
    stopper.abort("enough");
    assert.deepEqual([await rejection(call), left(s)], ["enough", []]);

    const script = await startWithDatabase(s);
    assert.deepEqual([left(s).length, (await ps(s)).sandboxes], [2, []]);
    const [service] = left(s).filter((name) => name.endsWith("-db"));
    assertIncludes(await cliSucceeds(s, ["clean"]), `Kept container ${service}: its owner`);
    script.child.kill("SIGKILL");
    await until("their removal", () => left(s).length === 0);
  },
);

test("clean removes those of a run that died with its watcher", withEngine, async (s) => {
  await killWithWatcher(await startWithDatabase(s));
  const service = left(s).find((name) => name.endsWith("-db"));
  assertIncludes(await cliSucceeds(s, ["clean"]), `Removed container ${service}`);
  assert.deepEqual(left(s), []);
});

test("a missing image is pulled, and a bad option is refused", withEngine, async (s) => {
  const sandbox = container(s, { services: { db: { image: "127.0.0.1:1/absent" } } });
  await fails(
    run(job("true", { sandbox })),
    "WorktreeError",
    "'db' has no image",
    "docker pull 127.0.0.1:1/absent",
  );
  assert.throws(() => docker({ services: { "My DB": database() } }), /its host name/);
  assert.throws(() => docker({ services: { db: "postgres" } }), /services.db must be an object/);
  assert.throws(
    () => docker({ services: { db: database() }, network: "host" }),
    /kept to one sandbox/,
  );
});
