// Scenarios for reading a large history. Each is timed from the start of `sandcastle`'s process.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const MAIN = fileURLToPath(new URL("../dist/main.js", import.meta.url));
const HISTORY = ".git/sandcastle/history.v1";

/** Replaces the one recorded run with `count` copies, a second apart. Every tenth is not merged. */
function multiplyRun(count) {
  const day = join(HISTORY, readdirSync(HISTORY)[0]);
  const run = JSON.parse(readFileSync(join(day, "index.jsonl"), "utf8"));
  const record = readFileSync(join(day, `${run.id}.jsonl`), "utf8");
  rmSync(join(day, `${run.id}.jsonl`));
  const copies = Array.from({ length: count }, (_, at) => {
    const id = at.toString(16).padStart(8, "0");
    writeFileSync(join(day, `${id}.jsonl`), record.replaceAll(run.id, id));
    const [startedAt, endedAt] = [at + 5, at].map((ago) => new Date(Date.now() - ago * 1000));
    const outcome = at % 10 ? "landed" : "failed";
    const sourceBranch = `${run.sourceBranch}-${at}`;
    return JSON.stringify({
      ...run,
      id,
      name: `run-${at}`,
      outcome,
      sourceBranch,
      startedAt,
      endedAt,
    });
  });
  writeFileSync(join(day, "index.jsonl"), `${copies.join("\n")}\n`);
}

async function manyRuns({ run, agent, host }) {
  await run({ agent, sandbox: host, prompt: "commit", branchStrategy: "merge-to-head" });
  multiplyRun(10_000);
}

/** Three quarters of the agent's lines are events. */
const longRun = ({ run, agent, host }) =>
  run({ agent, sandbox: host, name: "long", prompt: "print 133334" });

const report = (args, expected) => () => {
  const start = performance.now();
  const output = execFileSync(process.execPath, [MAIN, "report", ...args], { maxBuffer: 1e8 });
  const ms = performance.now() - start;
  assert.ok(output.includes(expected));
  return ms;
};

/** Until `selector` is on the page, in a browser that is open already. */
const dashboard = (route, selector) => async () => {
  const browser = await (await import("../__test__/support/browser.mjs")).launchBrowser();
  const page = await browser.newPage();
  const start = performance.now();
  const server = spawn(process.execPath, [MAIN, "ui"], { stdio: ["ignore", "pipe", "ignore"] });
  try {
    const [address] = await once(server.stdout, "data");
    await page.goto(`${address}`.trim() + route);
    await page.waitForFunction((it) => document.querySelector(it), selector);
    return performance.now() - start;
  } finally {
    server.kill();
    await browser.close();
  }
};

const command = (prepare, library) => ({ prepare, library, isCommand: true });

export const history = {
  "report-10k-runs": command(manyRuns, report([], "10000 runs")),
  "report-10k-runs-json": command(manyRuns, report(["--json"], "run-9999")),
  "ui-10k-runs": command(manyRuns, dashboard("", ".row")),
  "ui-100k-events": command(longRun, dashboard("#/runs/long", ".tool")),
};
