// Plan, implement in parallel, review and merge, with no API key and no Docker: each agent is a
// shell script, in a scratch repo.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type AgentProvider, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";

const repo = mkdtempSync(join(tmpdir(), "sandcastle-pipeline-"));
const git = (...args: string[]) => execFileSync("git", args, { cwd: repo, encoding: "utf8" });

// In a real script each of these would be claudeCode(model), and the sandbox docker().
const scripted = (script: string): AgentProvider => ({
  name: "scripted",
  env: {},
  captureSessions: false,
  // A shell script can't understand a prompt, so it acts on the prompt's last word.
  buildPrintCommand: ({ prompt }) => ({
    stdin: prompt,
    command: `set -e; word=$(awk '{ last = $NF } END { print last }'); ${script}`,
  }),
  parseStreamLine: (line) => [{ type: "text", text: `${line}\n` }],
});
const planner = scripted(`echo '<plan>["add", "negate", "square"]</plan>'`);
const implementer = scripted(`
  case $word in add) f='(a, b) => a + b' ;; negate) f='(a) => -a' ;; square) f='(a) => a * a' ;; esac
  echo "export const $word = $f;" >$word.mjs
  git add . && git commit -qm "Implement $word"`);
const reviewer = scripted(`
  echo "// $word() takes numbers." >>$word.mjs
  git commit -qam "Document $word"
  echo '<verdict>approve</verdict>'`);
const merger = scripted("git merge --no-edit $word");

const common = { cwd: repo, sandbox: noSandbox(), maxParallel: 2 };

async function implementAndLand(task: string): Promise<void> {
  const branch = `task/${task}`;
  const onBranch = { ...common, branchStrategy: { type: "branch", branch } as const };
  await run({ ...onBranch, name: "implementer", agent: implementer, prompt: `Implement ${task}` });

  const review = await run({
    ...onBranch,
    name: "reviewer",
    agent: reviewer,
    prompt: `Fix what you can, and put approve or reject in <verdict> tags. Review ${task}`,
    output: { tags: ["verdict"] },
  });
  if (review.structured.verdict !== "approve") throw new Error(`${branch} was rejected`);

  // main moves only to a tree that passed, with whatever has landed meanwhile merged in.
  await run({
    ...common,
    name: `merger-${task}`,
    agent: merger,
    prompt: `Merge ${branch}`,
    branchStrategy: "merge-to-head",
    verify: { command: 'for file in *.mjs; do node --check "$file" || exit; done' },
  });
}

try {
  git("init", "--quiet", "--initial-branch", "main");
  git("config", "user.name", "Sandcastle example");
  git("config", "user.email", "example@example.com");
  git("config", "commit.gpgSign", "false");
  git("commit", "--quiet", "--allow-empty", "--message", "Start");

  const plan = await run({
    ...common,
    name: "planner",
    agent: planner,
    prompt: "Split a small maths library into independent tasks, as a JSON array in <plan> tags.",
    output: { tags: ["plan"] },
  });
  const tasks: string[] = JSON.parse(plan.structured.plan);
  console.log(`Planned: ${tasks.join(", ")}`);

  // A failed task keeps its branch, and doesn't stop the others.
  for (const outcome of await Promise.allSettled(tasks.map(implementAndLand))) {
    if (outcome.status === "fulfilled") continue;
    console.error(outcome.reason);
    process.exitCode = 1;
  }
  console.log(`\nOn main:\n${git("ls-files")}`);
  console.log(`Its commits:\n${git("log", "--no-merges", "--reverse", "--format=  %s")}`);
} finally {
  rmSync(repo, { recursive: true, force: true });
}
