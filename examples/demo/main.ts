// A night's work in a few seconds, with no API key and no Docker. It leaves a scratch repository for
// `sandcastle report` and `sandcastle ui`. With --live, it opens the dashboard first, and goes slowly.
import { execFileSync, spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { run, VerificationError } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { defineApprovalTask, defineWorkflow } from "@ai-hero/sandcastle/workflow";
import { scriptedAgent } from "./agent.js";
import { FILES, LONG_TASK, TASKS, type Task } from "./tasks.js";

const isLive = process.argv.includes("--live");
const sandcastle = fileURLToPath(new URL("../../dist/main.js", import.meta.url));
const repo = join(mkdtempSync(join(tmpdir(), "sandcastle-demo-")), "beach-shop");
const git = (...args: string[]) => execFileSync("git", args);

mkdirSync(repo);
process.chdir(repo);
for (const [path, text] of Object.entries(FILES)) writeFileSync(path, `${text}\n`);
git("init", "--quiet", "--initial-branch", "main");
git("config", "user.name", "Sandcastle demo");
git("config", "user.email", "demo@example.com");
git("config", "commit.gpgSign", "false");
git("add", ".");
git("commit", "--quiet", "--message", "Start");

// In a real script the agent would be claudeCode(model), and the sandbox docker().
async function work({ name, prompt, turns, branch }: Task, pauseSeconds: number): Promise<void> {
  await run({
    name,
    prompt,
    agent: scriptedAgent(turns, pauseSeconds),
    sandbox: noSandbox(),
    branchStrategy: branch ? { type: "branch", branch } : "merge-to-head",
    verify: { command: "node test.mjs", maxRepairs: 1 },
  }).catch((error) => {
    // The report shows both.
    if (!(error instanceof VerificationError) && error.name !== "AbortError") throw error;
  });
}

if (isLive) spawn(process.execPath, [sandcastle, "ui"], { stdio: "inherit" });
const queue = [...TASKS];
const workers = [1, 2, 3].map(async () => {
  for (let task = queue.shift(); task; task = queue.shift()) await work(task, isLive ? 2 : 0.1);
});
const approve = defineApprovalTask({
  key: "release",
  prompt: "Release the night's work as version 1.4?",
  actors: ["you"],
});
await defineWorkflow("nightly", [approve]).start({ checkpoint: { runId: "demo" } });
await Promise.all(isLive ? [...workers, work(LONG_TASK, 9)] : workers);

console.log("\n$ sandcastle report\n");
execFileSync(process.execPath, [sandcastle, "report"], { stdio: "inherit" });
if (!isLive) {
  console.log(`\nTo open the dashboard:\n  cd "${repo}" && node "${sandcastle}" ui`);
  console.log("To watch and steer the runs as they go:\n  npm run demo -- --live");
}
