// Sixteen runs at once, in one process or several.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { closeSync, openSync, writeSync } from "node:fs";
import { until } from "../support/assertions.mjs";
import { containers, hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const RUNS = 16;
const timeout = 180_000;

function runAll({ run, job, mergeToHead, sandboxFrom }, { scripts, options }) {
  const settings = { ...mergeToHead, sandbox: sandboxFrom(options) };
  return Promise.all(scripts.map((script) => run(job(script, settings))));
}

for (const { where, needs, options } of hostAndDocker) {
  for (const [who, processes] of [
    ["16 runs at once", 1],
    ["4 processes of 4 runs", 4],
  ]) {
    test(`${where}: ${who} all land, each with its own commit`, { needs, timeout }, async (s) => {
      const names = Array.from({ length: RUNS }, (_, at) => `task${at + 10}`);
      // Agents block on a FIFO, since sixteen of them polling would load the machine.
      const fifo = s.file("fifo");
      const gate = openFifo(s, fifo);
      const scripts = names.map((name) => `${commit(name)}; : >${s.file(name)}; read go <${fifo}`);
      const each = RUNS / processes;
      const all = Promise.all(
        Array.from({ length: processes }, (_, at) => scripts.slice(at * each, (at + 1) * each)).map(
          (share) => runScript(s, runAll, { scripts: share, options: options(s) }),
        ),
      );
      const committed = () => names.every((name) => s.exists(s.file(name)));
      await Promise.race([all, until("every agent to commit", committed, timeout)]);
      writeSync(gate, "\n".repeat(RUNS));
      const results = (await all).flatMap(({ value }) => value);

      assert.deepEqual(
        results.map(({ commits }) => s.subjects(commits)),
        names.map((name) => [name]),
      );
      assert.deepEqual(s.log().sort(), ["initial", ...names]);
      assert.deepEqual([s.leftovers(), s.exists(".git/MERGE_HEAD")], [NO_LEFTOVERS, false]);
      if (where === "docker") assert.deepEqual(containers(s), []);
    });
  }
}

function openFifo(s, path) {
  execFileSync("mkfifo", [path]);
  const descriptor = openSync(path, "r+");
  s.defer(() => closeSync(descriptor));
  return descriptor;
}
