// Network outages, evictions, and pods that run out of memory or disk.
import assert from "node:assert/strict";
import { createSandbox, run } from "@ai-hero/sandcastle";
import { assertIncludes, lines, rejection, until } from "../../support/assertions.mjs";
import { job, sandboxJob } from "../../support/jobs.mjs";
import {
  admin,
  clusterFile,
  flakyNamespace,
  hangingProcess,
  newNamespace,
  withCluster,
} from "../../support/sandboxes/cluster.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

test(
  "despite dropped connections, a command runs once and its output arrives once",
  withCluster,
  async (s) => {
    const { proxy, open } = await flakyNamespace(s);
    const box = await open();
    const [seen, stdin] = [[], "x".repeat(5_000_000)];
    const onLine = (line) => {
      if (seen.push(line) % 20_000 === 0) proxy.drop();
    };
    const before = proxy.connections;
    const script = "echo ran >>runs; wc -c >&2; seq 100000; cat runs >&2; exit 3";
    const running = box.exec(script, { stdin, onLine });
    await until("the upload to begin", () => proxy.connections > before);
    proxy.drop();
    const { stderr, exitCode } = await running;
    assert.deepEqual([stderr, exitCode], ["5000000\nran\n", 3]);
    assert.ok(seen.length === 100_000 && seen.every((line, at) => line === `${at + 1}`));
  },
);

test(
  "an agent keeps working during a network outage, and its work lands",
  withCluster,
  async (s) => {
    const [{ proxy, sandbox, pods }, gate] = [await flakyNamespace(s), s.gate()];
    const script = `${commit("a")}; echo before; ${gate.wait}; ${commit("b")}; echo during; : >${s.file("done")}`;
    const running = run(job(script, { sandbox: sandbox() }));
    await gate.reached(running);
    proxy.cut();
    gate.open();
    await s.appears(s.file("done"), running);
    proxy.restore();
    assert.deepEqual(lines((await running).stdout), ["before", "during"]);
    assert.deepEqual([s.log(), await pods()], [["initial", "a", "b"], []]);
  },
);

test("a temporary refusal by the API server loses no work", withCluster, async (s) => {
  const [{ proxy, sandbox, namespace }, gate] = [await flakyNamespace(s), s.gate()];
  const running = run(job(`${commit("a")}; ${gate.wait}`, { sandbox: sandbox() }));
  await gate.reached(running);
  const roles = `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles`;
  const { rules } = await admin("GET", `${roles}/sandcastle`);
  await admin("DELETE", `${roles}/sandcastle`);
  const refusals = () =>
    lines(s.read(clusterFile("audit.jsonl"))).filter(
      (request) => request.includes(namespace) && request.includes('"code":403'),
    );
  proxy.drop();
  await until("a few refusals", () => refusals().length >= 4);
  await admin("POST", roles, { metadata: { name: "sandcastle" }, rules });
  gate.open();
  await running;
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("an eviction is named, and the commits so far are fetched", withCluster, async (s) => {
  const [{ sandbox, pods, core }, agent] = [await newNamespace(s), hangingProcess(s)];
  const running = run(job(`${commit("mine")}; ${agent.hang}`, { sandbox: sandbox() }));
  await agent.started(running);
  const { name } = (await pods())[0].metadata;
  const eviction = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name } };
  await admin("POST", `${core}/pods/${name}/eviction`, eviction);
  const error = await rejection(running);
  assertIncludes(error.message, `pod ${name} was evicted: EvictionByEvictionAPI`);
  assert.deepEqual([s.log(error.branch), await pods()], [["initial", "mine"], []]);
});

test("running out of memory is named, and so is a deleted pod", withCluster, async (s) => {
  const { open, core } = await newNamespace(s);
  const [small, doomed] = await Promise.all([
    open({ resources: { limits: { memory: "64Mi" } } }),
    open(),
  ]);
  const hog = `node -e 'for (const all = []; ; ) all.push(Buffer.alloc(1e7, 1))'`;
  await assert.rejects(small.exec(hog), /ran out of memory \(OOMKilled\)/);

  const agent = hangingProcess(s);
  const running = doomed.exec(agent.hang);
  await agent.started(running);
  await admin("DELETE", `${core}/pods/${doomed.sandboxId}?gracePeriodSeconds=0`);
  await assert.rejects(running, /was deleted/);
});

/** A provider whose pods have a `/tmp` of 1 MiB, and shell that uses it up. */
async function withSmallTmp(s) {
  const { sandbox, options } = await newNamespace(s);
  const { spec } = options().podOverrides;
  spec.volumes.push({ name: "tmp", emptyDir: { medium: "Memory", sizeLimit: "1Mi" } });
  spec.containers[0].volumeMounts.push({ name: "tmp", mountPath: "/tmp" });
  return [sandbox({ podOverrides: { spec } }), "head -c 2M /dev/zero >/tmp/filler 2>/dev/null"];
}

test(
  "output that a full /tmp can't hold fails the run, whose commits stay",
  withCluster,
  async (s) => {
    const [[sandbox, fill], agent] = [await withSmallTmp(s), hangingProcess(s)];
    const script = `${commit("mine")}; ${fill}; trap '' PIPE; seq 100000 2>/dev/null; ${agent.hang}`;
    const error = await rejection(run(job(script, { sandbox })));
    assertIncludes(error.message, "cannot spool to /tmp", "No space left");
    assert.deepEqual(s.log(error.branch), ["initial", "mine"]);
  },
);

test("a full /tmp does not keep an abort from killing and fetching", withCluster, async (s) => {
  const [[sandbox, fill], agent, controller] = [
    await withSmallTmp(s),
    hangingProcess(s),
    new AbortController(),
  ];
  const box = await s.open(createSandbox({ branch: "work", sandbox }));
  const script = `${commit("mine")}; ${fill}; ${agent.hang}`;
  const running = box.run(sandboxJob(script, { signal: controller.signal }));
  await agent.started(running);
  controller.abort("stop");
  assert.deepEqual([await rejection(running), agent.isAlive()], ["stop", false]);
  assert.deepEqual(s.log("work"), ["initial", "mine"]);
  assert.equal((await box.exec("rm /tmp/filler && echo up")).stdout, "up\n");
});

test("after a SIGKILL, the pod is deleted", withCluster, async (s) => {
  const [{ start, pods }, agent] = [await newNamespace(s), hangingProcess(s)];
  const script = start(agent.hang);
  await agent.started(script.succeeded);
  script.child.kill("SIGKILL");
  await until("the pod to go", async () => (await pods()).length === 0 && !agent.isAlive());
});
