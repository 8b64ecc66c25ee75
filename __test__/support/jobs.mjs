// Options for `run()` whose agent is a shell script.
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { shellAgent } from "./shell-agent.mjs";

/** Options for running `script` as the agent, on the host unless `options` says otherwise. */
export const job = (script, options = {}) => ({
  agent: shellAgent(script),
  sandbox: noSandbox(),
  ...(options.promptFile ? {} : { prompt: "work" }),
  ...options,
});

/** A {@link job} for an open sandbox's `run`, which takes no provider. */
export function sandboxJob(script, options) {
  const { sandbox: _, ...rest } = job(script, options);
  return rest;
}

export const mergeToHead = { branchStrategy: { type: "merge-to-head" } };

export const verified = (command, more) => ({ ...mergeToHead, verify: { command, ...more } });

export const onBranch = (branch, baseBranch) => ({
  branchStrategy: { type: "branch", branch, baseBranch },
});
