// Making runs, and reading what was recorded of them.
import { execSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { cliSucceeds } from "./cli/confined.mjs";
import { shellAgent } from "./shell-agent.mjs";

export const on = (branch) => ({ branchStrategy: { type: "branch", branch } });

/** Starts a merge-to-head run, and aborts it when the test ends. It resolves to its error too. */
export function startRun(s, agent, options) {
  const stopper = new AbortController();
  const settled = run({
    agent: typeof agent === "string" ? shellAgent(agent) : agent,
    sandbox: noSandbox(),
    prompt: "go",
    branchStrategy: "merge-to-head",
    signal: stopper.signal,
    ...options,
  }).catch((error) => error);
  s.defer(() => {
    stopper.abort();
    return settled;
  });
  return settled;
}

export const report = async (s, ...args) =>
  JSON.parse(await cliSucceeds(s, ["report", "--json", ...args]));

export const recorded = async (s, id) => (await report(s, id)).runs[0];

/** Runs the next step of that label, as printed. */
export function takeStep(s, { nextSteps }, label) {
  const { command } = nextSteps.find((step) => step.label === label);
  return execSync(command, { cwd: s.repo, encoding: "utf8", stdio: "pipe" });
}

export const historyFolder = (s) => join(s.repo, ".git/sandcastle/history.v1");

/** The paths of all records and indexes. */
export const historyFiles = (s) =>
  readdirSync(historyFolder(s), { recursive: true })
    .filter((name) => name.endsWith(".jsonl"))
    .map((name) => join(historyFolder(s), name));

export const recordOf = (s, id) => historyFiles(s).find((path) => path.endsWith(`${id}.jsonl`));
