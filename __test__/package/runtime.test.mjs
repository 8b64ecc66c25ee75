// The package inside a Node process: imports, exit, `process.env` and worker threads.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";
import * as sandcastle from "@ai-hero/sandcastle";
import { docker } from "@ai-hero/sandcastle/sandboxes/docker";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertIncludes, pick, until } from "../support/assertions.mjs";
import { job } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript, startScript, writeScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";

test("the root exports the same sandboxes as their own entry points", () => {
  assert.deepEqual(pick(sandcastle, "docker", "noSandbox"), { docker, noSandbox });
});

test("built-in providers are plain objects", () => {
  const providers = [docker(), noSandbox({ env: { A: "1" } }), sandcastle.claudeCode("m")];
  assert.deepEqual(providers.map(Object.getPrototypeOf), Array(3).fill(Object.prototype));
  assert.deepEqual(
    providers.map((provider) => pick({ ...provider }, "name", "tag", "env")),
    [
      { name: "docker", tag: "bind-mount", env: {} },
      { name: "no-sandbox", tag: "none", env: { A: "1" } },
      { name: "claude-code", tag: undefined, env: {} },
    ],
  );
});

test("loading the package prints nothing and keeps nothing alive", async (s) => {
  const end = await runScript(s, () => process.listenerCount("SIGTERM"));
  assert.deepEqual(end, { code: 0, signal: null, stdout: "", stderr: "", value: 0 });
});

test("a run keeps Node alive without being awaited, and then lets it exit", async (s) => {
  await runScript(s, ({ run, job, commit, mergeToHead }) => {
    run(job(`sleep 0.2; ${commit("a")}`, mergeToHead));
  });
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("an uncaught failure prints its message", async (s) => {
  const node = startScript(s, ({ run, job }) => run(job("echo no credit >&2; exit 2")));
  const { code, stderr } = await node.ended;
  assert.equal(code, 1);
  assertIncludes(stderr, "AgentError", "no credit");
});

test("a closed stdout does not abort the process", async (s) => {
  const node = startScript(s, ({ run, job, commit, mergeToHead }) => {
    process.stdout.on("error", () => {});
    return run(job(`seq 1000; ${commit("a")}`, { ...mergeToHead, logging: { type: "stdout" } }));
  });
  node.child.stdout.destroy();
  assert.deepEqual(s.subjects((await node.succeeded).value.commits), ["a"]);
});

test("changes to process.env between runs are seen", async () => {
  for (const value of ["one", "two"]) {
    process.env.CHANGING = value;
    assert.equal((await sandcastle.run(job("echo $CHANGING"))).stdout, value);
  }
});

function startWorker(s, main, data) {
  const script = writeScript(s, main, data);
  const worker = new Worker(script.path, { stdout: true, stderr: true });
  worker.stdout.resume();
  worker.stderr.resume();
  s.defer(() => worker.terminate());
  return { worker, value: once(worker, "exit").then(script.value) };
}

test("worker threads run side by side, each with its own process.env", async (s) => {
  const main = ({ run, job, commit, mergeToHead }, { name }) => {
    process.env.NAME = name;
    return run(job(commit("$NAME"), mergeToHead));
  };
  const results = await Promise.all(["a", "b"].map((name) => startWorker(s, main, { name }).value));
  assert.deepEqual(
    results.map(({ commits }) => s.subjects(commits)),
    [["a"], ["b"]],
  );
  assert.deepEqual([s.log().sort(), s.leftovers()], [["a", "b", "initial"], NO_LEFTOVERS]);
});

test("terminating a worker stops its agent, and the main thread carries on", async (s) => {
  const processes = processTree(s);
  const { worker, value } = startWorker(s, ({ run, job }, { hang }) => run(job(hang)), processes);
  await processes.started(value);
  await worker.terminate();
  await until("the agent to be stopped", () => processes.aliveOnHost().length === 0);
  assert.equal((await sandcastle.run(job("echo fine"))).stdout, "fine");
});

test("the package loads again after its only worker has gone", async (s) => {
  const { path } = writeScript(s, ({ run, job }) => run(job("echo >>runs")));
  const parent = `
    const { Worker } = require("node:worker_threads");
    const start = () => new Worker(${JSON.stringify(path)});
    start().on("exit", start);`;
  await promisify(execFile)(process.execPath, [s.write(s.file("parent.cjs"), parent)]);
  assert.equal(s.read("runs"), "\n\n");
});
