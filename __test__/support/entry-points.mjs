import { createSandbox, createWorktree, run } from "@ai-hero/sandcastle";
import { onBranch } from "./jobs.mjs";

/** Every way to reach a `run`. Each takes `run()`'s options and works on the branch `work`. */
export const entryPoints = {
  run: (_, options) => run({ ...options, ...onBranch("work") }),
  async "sandbox.run"(s, { sandbox, ...options }) {
    return (await s.open(createSandbox({ branch: "work", sandbox }))).run(options);
  },
  async "worktree.run"(s, options) {
    return (await s.open(createWorktree(onBranch("work")))).run(options);
  },
  async "worktree.createSandbox.run"(s, { sandbox, ...options }) {
    const worktree = await s.open(createWorktree(onBranch("work")));
    return (await s.open(worktree.createSandbox({ sandbox }))).run(options);
  },
};
