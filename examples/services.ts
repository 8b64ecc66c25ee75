// Several tasks at once, each with a database of its own. They install once, and are checked together.
//   npx tsx services.ts "Add an index on orders" "Add a users table"
import { claudeCode, docker, run } from "@ai-hero/sandcastle";

const sandbox = docker({
  env: { DATABASE_URL: "postgres://postgres:throwaway-password@db/postgres" },
  services: {
    db: {
      image: "postgres:17",
      env: { POSTGRES_PASSWORD: "throwaway-password" },
      ready: "pg_isready -h localhost",
    },
  },
});

const tasks = process.argv.slice(2);
const install = {
  command: "npm ci",
  timeoutMs: 600_000,
  cache: { key: ["package-lock.json"], paths: ["node_modules"] },
};

const outcomes = await Promise.allSettled(
  tasks.map((prompt) =>
    run({
      agent: claudeCode("claude-opus-4-8"),
      sandbox,
      prompt,
      branchStrategy: "merge-to-head",
      hooks: { sandbox: { onSandboxReady: [install] } },
      verify: { command: "npm test", maxRepairs: 1, concurrency: tasks.length },
    }),
  ),
);

for (const [at, outcome] of outcomes.entries()) {
  console.log(`${tasks[at]}: ${outcome.status === "fulfilled" ? "landed" : outcome.reason}`);
}
