// A workflow that stops twice for a person, with no API key and no Docker. Each start() is in a
// process of its own, and the person replies with the `sandcastle` command.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { claudeCode } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import {
  defineApprovalTask,
  defineInteractiveAgentTask,
  defineTask,
  defineWorkflow,
} from "@ai-hero/sandcastle/workflow";

/** This is all that a real script needs. It would leave out `sandboxProvider`, to use Docker. */
async function startWorkflow(repository: string): Promise<void> {
  const write = defineInteractiveAgentTask({
    key: "write",
    repository,
    agent: claudeCode("scripted"),
    brief: "Add a greeting. Ask which language it should be in.",
    actors: ["you"],
    sandboxProvider: noSandbox(),
  });
  const review = defineApprovalTask({
    key: "review",
    after: [write],
    prompt: "Merge the greeting?",
    actors: ["you"],
  });
  const merge = defineTask({
    key: "merge",
    after: [write, review],
    perform: ({ value }) => git(repository, "merge", "--ff-only", value(write).branch),
  });

  const workflow = defineWorkflow("greeting", [write, review, merge]);
  const result = await workflow.start({ checkpoint: { runId: "demo" } });
  if (result.status === "failed") result.unwrap();
  console.log(`Status: ${result.status}\n`);
}

const git = (cwd: string, ...args: string[]) =>
  execFileSync("git", args, { cwd, encoding: "utf8" });

/** Stands in for the Claude Code CLI: it asks a question, then commits when resumed. */
const SCRIPTED_CLAUDE = String.raw`#!/bin/sh
set -e
mkdir -p ~/.claude/projects/demo
prompt=$(tee -a ~/.claude/projects/demo/session-1.jsonl)
case "$*" in
*--resume*)
  case $prompt in *French*) echo Bonjour ;; *) echo Hello ;; esac >GREETING.md
  git add GREETING.md
  git commit --quiet --message "Add a greeting"
  block='{\"kind\":\"completed\",\"output\":null}' ;;
*) block='{\"kind\":\"question\",\"question\":\"Which language?\",\"choices\":[\"English\",\"French\"]}' ;;
esac
echo '{"type":"system","subtype":"init","session_id":"session-1"}'
printf '{"type":"result","result":"<interaction>%s</interaction>"}\n' "$block"
`;

function demonstrate(root: string): void {
  const [repo, bin] = [join(root, "repo"), join(root, "bin")];
  for (const folder of [repo, bin]) mkdirSync(folder);
  writeFileSync(join(bin, "claude"), SCRIPTED_CLAUDE, { mode: 0o755 });
  git(repo, "init", "--quiet", "--initial-branch", "main");
  git(repo, "config", "user.name", "Sandcastle demo");
  git(repo, "config", "user.email", "demo@example.com");
  git(repo, "config", "commit.gpgSign", "false");
  git(repo, "commit", "--quiet", "--allow-empty", "--message", "Start");

  const env = { PATH: [bin, process.env.PATH].join(delimiter), HOME: root };
  const node = (cwd: string, ...args: string[]) =>
    execFileSync(process.execPath, args, { cwd, env, stdio: "inherit" });
  const start = () =>
    node(process.cwd(), ...process.execArgv, fileURLToPath(import.meta.url), repo);
  const sandcastle = (...args: string[]) => {
    console.log(`$ sandcastle ${args.join(" ")}`);
    node(repo, fileURLToPath(new URL("../dist/main.js", import.meta.url)), ...args);
  };

  start();
  sandcastle("questions");
  sandcastle("answer", "write", "French");
  start();
  sandcastle("answer", "review", "approve");
  start();
  console.log(git(repo, "show", "main"));
}

if (process.argv[2]) {
  await startWorkflow(process.argv[2]);
} else {
  const root = mkdtempSync(join(tmpdir(), "sandcastle-demo-"));
  try {
    demonstrate(root);
  } finally {
    rmSync(root, { recursive: true, force: true });
  }
}
