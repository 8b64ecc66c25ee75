// Gemini over the Agent Client Protocol, with Claude Code to take over at a usage limit or an outage.
// The image needs both CLIs, and .sandcastle/.env both keys.
//   npx tsx any-agent.ts "Fix the failing test"
import { acp, claudeCode, docker, run } from "@ai-hero/sandcastle";

const { agents = [] } = await run({
  agent: acp({ name: "gemini", command: "gemini --acp --skip-trust" }),
  retry: { attempts: 3, fallback: [claudeCode("claude-opus-4-8")] },
  sandbox: docker(),
  // Allows the APIs of both.
  egress: {},
  branchStrategy: "merge-to-head",
  prompt: process.argv.slice(2).join(" "),
});

for (const { name, commits, stoppedBy } of agents) {
  console.log(`${name}: ${commits.length} commit(s), ${stoppedBy ?? "finished"}`);
}
