// The options of vercel() and daytona(), and what each sends to its API.
import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { interactive } from "@ai-hero/sandcastle";
import { daytona } from "@ai-hero/sandcastle/sandboxes/daytona";
import { vercel } from "@ai-hero/sandcastle/sandboxes/vercel";
import { assertExcludes, assertIncludes, pick, rejection } from "../support/assertions.mjs";
import { fakeCloud, needsCloud } from "../support/fake-cloud/providers.mjs";
import { HttpError, TOKEN } from "../support/fake-cloud/server.mjs";
import { job } from "../support/jobs.mjs";
import { runScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";

const needs = [needsCloud];
const open = (s, provider, env = {}) => s.open(provider.create({ env }));

test("bad options are refused by name, without showing their values", () => {
  const cases = [
    [vercel, { token: 5 }, "token must be a string. Received: 5"],
    [vercel, { timeout: -1 }, "timeout must be a positive number"],
    [vercel, { timeoutMs: "hush" }, "timeoutMs must be a positive number"],
    [vercel, { ports: [80, 0.5] }, "ports must be a list of port numbers"],
    [vercel, { resources: { vcpus: 0 } }, "resources.vcpus must be"],
    [vercel, { source: "hush" }, "source must be an object"],
    [vercel, { networkPolicy: [] }, "networkPolicy must be"],
    [vercel, { maxOutputTailChars: -1 }, "maxOutputTailChars must be"],
    [daytona, { apiKey: ["hush"] }, "apiKey must be a string. Received: a list"],
    [daytona, { apiUrl: "hush" }, "apiUrl must be a URL"],
    [daytona, { create: { envVars: "hush" } }, "create.envVars must be an object"],
    [daytona, { env: { KEY: {} } }, "env.KEY must be"],
  ];
  for (const [provider, options, phrase] of cases) {
    assert.throws(
      () => provider(options),
      ({ message }) => message.includes(phrase) && !message.includes("hush"),
      phrase,
    );
  }
});

test("a missing SDK is reported when the first sandbox is created, not on import", async (s) => {
  const copy = join(s.root, "installed");
  cpSync(new URL("../../dist", import.meta.url), join(copy, "dist"), { recursive: true });
  s.write(join(copy, "package.json"), '{ "type": "module" }');
  const main = async (_, { base }) => {
    const attempt = async (name) => {
      const provider = (await import(`${base}/dist/sandboxes/${name}.js`))[name]();
      return provider.create({ env: {} }).catch(String);
    };
    return [await attempt("vercel"), await attempt("daytona")];
  };
  const { value } = await runScript(s, main, { base: pathToFileURL(copy).href });
  assertIncludes(value[0], "npm install @vercel/sandbox");
  assertIncludes(value[1], "npm install @daytona/sdk");
});

test("vercel: options reach the API, under either name", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "vercel");
  const plain = {
    source: { type: "snapshot", snapshotId: "snap" },
    ports: [3000],
    resources: { vcpus: 4 },
    runtime: "node24",
    timeout: 1000,
  };
  const losers = { template: "other", timeoutMs: 5, persistent: true, region: "far" };
  const networkPolicy = { allow: ["example.com"] };
  const box = await open(s, cloud.provider({ ...plain, ...losers, networkPolicy }), { A: "1" });
  await open(s, cloud.provider({ template: "node22", timeoutMs: 2000 }));

  const { networkPolicy: policy, ...sent } = cloud.created[0];
  const ours = { name: box.sandboxId, projectId: "prj", persistent: false, env: { A: "1" } };
  assert.deepEqual(sent, { ...plain, ...ours });
  assertIncludes(JSON.stringify(policy), "example.com");
  assert.deepEqual(pick(cloud.created[1], "runtime", "timeout"), {
    runtime: "node22",
    timeout: 2000,
  });
  assert.equal(box.worktreePath, "/vercel/sandbox/workspace");
});

test("vercel: credentials come from the environment, and need both ids", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "vercel");
  process.env.VERCEL_TOKEN = TOKEN;
  await assert.rejects(open(s, vercel()), /missing teamId .*VERCEL_TEAM_ID.* and projectId/);
  process.env.VERCEL_TEAM_ID = "team";
  const { message } = await rejection(open(s, vercel()));
  assertIncludes(message, "VERCEL_PROJECT_ID");
  assertExcludes(message, "teamId", TOKEN);
  assert.deepEqual(cloud.requests, []);

  process.env.VERCEL_PROJECT_ID = "from-env";
  await open(s, vercel());
  assert.equal(cloud.created[0].projectId, "from-env");
});

test("vercel: a sandbox that timed out is not started again", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "vercel");
  const box = await open(s, cloud.provider());
  cloud.sandboxes.get(box.sandboxId).status = "stopped";
  await assert.rejects(box.exec("true"), /has stopped/);
  await box.close();
  assertExcludes(cloud.requests.join("\n"), `GET /api/v2/sandboxes/${box.sandboxId}`);
  assert.equal(cloud.sandboxes.size, 0);
});

test("vercel: with no PTY in the SDK, interactive() is refused first", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "vercel");
  const { prototype } = (await import("@vercel/sandbox")).Sandbox;
  const original = Object.getOwnPropertyDescriptor(prototype, "openInteractive");
  delete prototype.openInteractive;
  s.defer(() => Object.defineProperty(prototype, "openInteractive", original));
  const session = interactive(job("true", { sandbox: cloud.provider() }));
  await assert.rejects(session, /does not support interactiveExec.*newer SDK/);
  assert.deepEqual(cloud.requests, []);
});

test("daytona: interactive() is refused first", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "daytona");
  const session = interactive(job("true", { sandbox: cloud.provider() }));
  await assert.rejects(session, /does not support interactiveExec/);
  assert.deepEqual(cloud.requests, []);
});

test("daytona: options and the environment reach the API", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "daytona");
  const create = { snapshot: "snap", envVars: { B: "create" }, labels: { team: "x" } };
  const before = structuredClone(create);
  const box = await open(s, cloud.provider({ target: "eu", create }), { A: "run", B: "run" });
  assert.deepEqual(pick(cloud.created[0], "snapshot", "target", "env"), {
    snapshot: "snap",
    target: "eu",
    env: { A: "run", B: "create" },
  });
  assert.deepEqual([cloud.created[0].labels.team, create], ["x", before]);
  assert.deepEqual([...cloud.sandboxes.keys()], [box.sandboxId]);
  assert.equal(box.worktreePath, "/home/cloud/work dir/workspace");

  Object.assign(process.env, {
    DAYTONA_API_KEY: TOKEN,
    DAYTONA_API_URL: `${cloud.url}/api`,
    DAYTONA_TARGET: "us",
  });
  cloud.intercept(/work-dir/, () => ({}));
  assert.equal((await open(s, daytona())).worktreePath, "/home/cloud/workspace");
  assert.equal(cloud.created[1].target, "us");
});

test("daytona: a failed start is deleted, but never an existing sandbox of the same name", {
  needs,
}, async (s) => {
  const cloud = await fakeCloud(s, "daytona");
  const provider = cloud.provider({ create: { name: "mine" } });
  const broken = async (proceed) => ({ ...(await proceed()), state: "error" });
  cloud.intercept(/^POST \/api/, broken, 1);
  cloud.intercept(/^GET \/api\/sandbox\//, broken);
  await assert.rejects(open(s, provider), /failed to start/);
  assert.deepEqual([cloud.created.length, cloud.sandboxes.size], [1, 0]);

  const box = await open(s, provider);
  await assert.rejects(open(s, provider), /name is taken/);
  assert.deepEqual([...cloud.sandboxes.keys()], [box.sandboxId]);
});

test("daytona: a dropped log is resumed, and a lost session rejects", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "daytona");
  const [box, gate, seen] = [await open(s, cloud.provider()), s.gate(), []];
  const onLine = (line) => {
    if (seen.push(line) > 1) return;
    cloud.dropSockets();
    gate.open();
  };
  const { exitCode } = await box.exec(`echo one; ${gate.wait}; echo two`, { onLine });
  assert.deepEqual([seen, exitCode], [["one", "two"], 0]);

  const killSession = "kill -KILL -$(cut -d' ' -f5 /proc/$PPID/stat)";
  await assert.rejects(box.exec(killSession), /shell was killed/);

  cloud.intercept(/^GET .*\/command\//, () => Promise.reject(new HttpError(404, "no session")));
  const lost = box.exec("echo one; exec sleep 60", { onLine: cloud.dropSockets });
  await assert.rejects(lost, /no session/);
});

test("daytona: a script ends by itself after a run", { needs }, async (s) => {
  const { connection, sandboxes } = await fakeCloud(s, "daytona");
  const main = async ({ run, job }, connection) => {
    const sandbox = (await import(connection.module)).connectToCloud(connection);
    return (await run(job("sleep 600 & echo done", { sandbox }))).stdout;
  };
  assertIncludes((await runScript(s, main, connection)).value, "done");
  assert.equal(sandboxes.size, 0);
});
