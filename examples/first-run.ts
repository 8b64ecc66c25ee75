// A whole run() with no API key and no Docker: the agent is a shell script, in a scratch repo.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type AgentProvider, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";

const repo = mkdtempSync(join(tmpdir(), "sandcastle-demo-"));
const git = (...args: string[]) => execFileSync("git", args, { cwd: repo, encoding: "utf8" });

// In a real script this would be claudeCode(model), and the sandbox docker().
const agent: AgentProvider = {
  name: "scripted",
  env: {},
  captureSessions: false,
  buildPrintCommand: ({ prompt }) => ({
    stdin: prompt,
    command: `set -e
      echo "Working on $(git branch --show-current)"
      cat > GREETING.md
      git add GREETING.md
      git commit --quiet --message "Add a greeting"
      echo "<promise>COMPLETE</promise>"`,
  }),
  parseStreamLine: (line) => [{ type: "text", text: `${line}\n` }],
};

try {
  git("init", "--quiet", "--initial-branch", "main");
  git("config", "user.name", "Sandcastle demo");
  git("config", "user.email", "demo@example.com");
  git("config", "commit.gpgSign", "false");
  git("commit", "--quiet", "--allow-empty", "--message", "Start");

  const { commits, branch } = await run({
    agent,
    sandbox: noSandbox(),
    cwd: repo,
    prompt: "Hello from a worktree.\n",
    branchStrategy: { type: "merge-to-head" },
    logging: { type: "stdout" },
  });

  const head = git("rev-parse", "HEAD").trim();
  if (commits.at(-1)?.sha !== head) throw new Error(`The agent's commit did not reach ${branch}`);
  console.log(`\nThe commit that came back to ${branch}:\n\n${git("show", head)}`);
} finally {
  rmSync(repo, { recursive: true, force: true });
}
