// Options that several calls share.
import type { AgentProvider } from "./agent-provider.js";

/** Values for the `{{KEY}}` placeholders of a prompt file. */
export type PromptArgs = Record<string, string | number | boolean>;

export interface PromptOptions {
  /** Sent as it is: no placeholders, no shell blocks. */
  readonly prompt?: string;
  /**
   * A file to use instead of `prompt`, relative to `process.cwd()` (not to `cwd`). Its `{{KEY}}`
   * placeholders are filled once; its ``!`command` `` blocks run in the sandbox every iteration.
   */
  readonly promptFile?: string;
  /** Needs `promptFile`. `SOURCE_BRANCH` and `TARGET_BRANCH` are built in and can't be set. */
  readonly promptArgs?: PromptArgs;
}

export interface AgentCallOptions extends PromptOptions {
  readonly agent: AgentProvider;
  /** A label, shown in the output and used in the names of logs and temporary branches. */
  readonly name?: string;
  /** Wins over `agent.env`, `sandbox.env` and `.sandcastle/.env`. */
  readonly env?: Record<string, string>;
  /** Aborting kills the agent, and then the call rejects with `signal.reason` itself. */
  readonly signal?: AbortSignal;
}

export interface IterationOptions {
  /** How many times the agent may run. Using them all is not an error. Default 1. */
  readonly maxIterations?: number;
  /**
   * Text from the agent that ends the loop: anywhere in its final result, or in its earlier text as
   * a sentence of its own or after a statement that the work is done. Default `<promise>COMPLETE</promise>`.
   */
  readonly completionSignal?: string | string[];
  /** Fails the run once the agent has printed no line for this long. Default 600. */
  readonly idleTimeoutSeconds?: number;
  /** How long an agent that signalled completion may stay silent without exiting. Default 60. */
  readonly completionTimeoutSeconds?: number;
  /** Default: a file under `.sandcastle/logs/`. */
  readonly logging?: LoggingOption;
  /** The id of a session on this host to continue. Allows one iteration only. */
  readonly resumeSession?: string;
  /** Continue `resumeSession` under a new id, leaving the original as it was. */
  readonly forkSession?: boolean;
  /** A check that each iteration's commits must pass. Not with the `head` strategy. */
  readonly verify?: VerifyOptions;
  /** Waits out usage limits and overloads, then resumes the same session in the same worktree. */
  readonly retry?: RetryOptions;
  /** Once it is crossed, the agent is stopped and the run rejects with `BudgetExceededError`. */
  readonly budget?: Budget;
}

export interface VerifyOptions {
  /**
   * Runs in the sandbox, on the committed files. Under `merge-to-head` the target's latest commits
   * are merged in first, and the target moves only to a commit on which it passed.
   */
  readonly command: string;
  /** A check that takes longer has failed. Default 600,000. */
  readonly timeoutMs?: number;
  /** How often, per iteration, the agent is asked to mend a failure or a conflict. Default 0. */
  readonly maxRepairs?: number;
}

export interface RetryOptions {
  /** How many times the agent may be started for one prompt, the first time included. */
  readonly attempts: number;
  /** The longest single wait. A limit that resets later fails at once. Default 21,600: 6 hours. */
  readonly maxWaitSeconds?: number;
}

/** Limits for the whole call: all iterations, repairs and retries. */
export interface Budget {
  /** The sum of the four counts in `totalUsage`, so cached tokens count too. */
  readonly tokens?: number;
  /** Only for agents that report a cost. */
  readonly usd?: number;
}

export interface SetupOptions {
  readonly hooks?: SandboxHooks;
  /** Paths in the repo to copy into the worktree. No globs; not with the `head` strategy. */
  readonly copyToWorktree?: string[];
  readonly timeouts?: Timeouts;
}

export interface RepoOptions extends SetupOptions {
  /** The repository to work on. Default `process.cwd()`. */
  readonly cwd?: string;
  /**
   * Let git on the host run filters and merge drivers that an agent could have changed. By default
   * a call that would need one is refused.
   */
  readonly trustRepoGitDrivers?: boolean;
  /** Fills in a worktree's submodules, from your own copies where you have them. Default false. */
  readonly submodules?: boolean;
}

/** Limits for the steps around the agent, in milliseconds. */
export interface Timeouts {
  /** Checking out a new worktree. Default 300000. */
  readonly worktreeCreateMs?: number;
  /** Default 60000. */
  readonly copyToWorktreeMs?: number;
  /** Each git command that prepares the sandbox. Default 10000. */
  readonly gitSetupMs?: number;
  /** Default 30000. */
  readonly commitCollectionMs?: number;
  /** Default 30000. */
  readonly mergeToHostMs?: number;
}

export interface HostHook {
  readonly command: string;
  /** Default 60000. */
  readonly timeoutMs?: number;
}

export interface SandboxHook extends HostHook {
  /** Run as root, where the sandbox has one. */
  readonly sudo?: boolean;
}

/** Shell commands that run in the worktree before the agent. One that fails, fails the call. */
export interface SandboxHooks {
  readonly host?: {
    /** One after another, after `copyToWorktree` and before the sandbox starts. */
    readonly onWorktreeReady?: readonly HostHook[];
    /** Once the sandbox is up. */
    readonly onSandboxReady?: readonly HostHook[];
  };
  readonly sandbox?: {
    /** All at once, inside the sandbox. */
    readonly onSandboxReady?: readonly SandboxHook[];
  };
}

/** Where progress goes. `verbose` adds each raw line of the agent's output. */
export type LoggingOption =
  | {
      readonly type: "file";
      /** Appended to. Missing folders are created. */
      readonly path: string;
      /** Not awaited, and what it throws is ignored. */
      readonly onAgentStreamEvent?: (event: AgentStreamEvent) => void;
      readonly verbose?: boolean;
    }
  | { readonly type: "stdout"; readonly verbose?: boolean };

/** What the agent is doing, as it happens. `iteration` counts from 1. */
export type AgentStreamEvent = { readonly iteration: number; readonly timestamp: Date } & (
  | { readonly type: "text"; readonly message: string }
  | { readonly type: "toolCall"; readonly name: string; readonly formattedArgs: string }
  | { readonly type: "raw"; readonly line: string }
);

/** Work in the repo's own checkout. The default, except in isolated sandboxes, which refuse it. */
export interface HeadBranchStrategy {
  readonly type: "head";
}

/** Work in a worktree on a temporary branch, then merge that into the repo's current branch. */
export interface MergeToHeadBranchStrategy {
  readonly type: "merge-to-head";
}

/** Work in a worktree on `branch`, and leave the commits there. */
export interface NamedBranchStrategy {
  readonly type: "branch";
  readonly branch: string;
  /** Where `branch` starts if it doesn't exist yet. Default `HEAD`. */
  readonly baseBranch?: string;
}

export type BranchStrategy = HeadBranchStrategy | WorktreeBranchStrategy;
export type WorktreeBranchStrategy = MergeToHeadBranchStrategy | NamedBranchStrategy;
export type BindMountBranchStrategy = BranchStrategy;
export type NoSandboxBranchStrategy = BranchStrategy;
export type IsolatedBranchStrategy = WorktreeBranchStrategy;

/** A strategy, or a string that is short for `{ type }`. */
export type BranchStrategyInput = BranchStrategy | "head" | "merge-to-head";
