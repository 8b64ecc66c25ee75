// Calls of the package's entry points that many tests share.
import { createSandbox, createWorktree, noSandbox, run } from "@ai-hero/sandcastle";
import { job, mergeToHead, onBranch } from "./jobs.mjs";

/** A sandbox on the branch `work`, until the test ends. */
export const openSandbox = (s, sandbox = noSandbox(), options = {}) =>
  s.open(createSandbox({ branch: "work", sandbox, ...options }));

/** A worktree on the branch `work`, until the test ends. */
export const openWorktree = (s) => s.open(createWorktree(onBranch("work")));

/** A merge-to-head run of `script`, whose agent then waits while the user does `meanwhile`. */
export async function runWhile(s, script, meanwhile, options) {
  const gate = s.gate();
  const running = run(job(`${script}; ${gate.wait}`, { ...mergeToHead, ...options }));
  await gate.reached(running);
  meanwhile();
  gate.open();
  return running;
}

/** Every way to reach a `run`. Each takes `run()`'s options and works on the branch `work`. */
export const entryPoints = {
  run: (_, options) => run({ ...options, ...onBranch("work") }),
  "sandbox.run": async (s, { sandbox, ...options }) => (await openSandbox(s, sandbox)).run(options),
  "worktree.run": async (s, options) => (await openWorktree(s)).run(options),
  async "worktree.createSandbox.run"(s, { sandbox, ...options }) {
    const worktree = await openWorktree(s);
    return (await s.open(worktree.createSandbox({ sandbox }))).run(options);
  },
};
