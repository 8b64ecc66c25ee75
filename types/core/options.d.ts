// Options that several calls share.
import type { AgentWork, RunEvent } from "../generated.js";
import type { AgentProvider } from "./agents.js";
import type { PullRequestOptions } from "./forge.js";

export type { AgentWork, RunEvent };

/** Values for the `{{KEY}}` placeholders of a prompt file. */
export type PromptArgs = Record<string, string | number | boolean>;

export interface PromptOptions {
  /** The prompt, sent as it is: placeholders and shell blocks are not expanded. */
  readonly prompt?: string;
  /**
   * A prompt template to use instead of `prompt`, relative to `process.cwd()` (not to `cwd`). Its
   * `{{KEY}}` placeholders are filled once. Its ``!`command` `` blocks run in the sandbox before
   * every iteration, for up to 30 seconds, and are replaced by their output.
   */
  readonly promptFile?: string;
  /**
   * Values for the placeholders of `promptFile`. A missing one is a `PromptError`. `SOURCE_BRANCH`
   * (where the agent works) and `TARGET_BRANCH` (your branch) are built in and can't be set.
   */
  readonly promptArgs?: PromptArgs;
}

export interface AgentCallOptions extends PromptOptions {
  /** The agent to run, such as `claudeCode(model)`. */
  readonly agent: AgentProvider;
  /** A label, shown in the output and used in the names of logs and temporary branches. */
  readonly name?: string;
  /**
   * Environment variables for the agent. They override the agent's and the sandbox's `env`, which
   * override `.sandcastle/.env`.
   */
  readonly env?: Record<string, string>;
  /** Aborting kills the agent and keeps its work. Then the call rejects with `signal.reason`. */
  readonly signal?: AbortSignal;
  /**
   * Gets each of the run's events, in order and before the call settles. It is not awaited, and
   * what it throws is ignored. New types of event may be added.
   */
  readonly onEvent?: (event: RunEvent) => void;
}

export interface IterationOptions {
  /** The most iterations to run, or `Infinity`. Reaching it is not an error. Default 1. */
  readonly maxIterations?: number;
  /**
   * Text with which the agent ends the loop; with a list, any of them. It counts anywhere in the
   * agent's final result. In earlier text it counts as a sentence of its own, or after a statement
   * that the work is done. Default `<promise>COMPLETE</promise>`.
   */
  readonly completionSignal?: string | string[];
  /** This long without a line kills the agent, with an `AgentIdleTimeoutError`. Default 600. */
  readonly idleTimeoutSeconds?: number;
  /**
   * If the agent has signalled completion and then stays silent for this long without exiting, it
   * is killed and the run succeeds. Default 60.
   */
  readonly completionTimeoutSeconds?: number;
  /** Where progress is written. Default: `.sandcastle/logs/<branch>[-<name>].log`. */
  readonly logging?: LoggingOption;
  /** The id of a session on this host to continue. Needs `maxIterations` to be 1. */
  readonly resumeSession?: string;
  /** Continues `resumeSession` under a new id, and leaves the original unchanged. Default false. */
  readonly forkSession?: boolean;
  /**
   * A check that each iteration's commits must pass before they land. A failure rejects with
   * `VerificationError`, and the branch is kept. Refused with the `head` strategy. Default: none.
   */
  readonly verify?: VerifyOptions;
  /**
   * Waits out usage limits and overloads, then resumes the same session in the same worktree. Other
   * failures are not retried. Default: no retries.
   */
  readonly retry?: RetryOptions;
  /**
   * Once a limit is crossed, the agent is killed and the run rejects with `BudgetExceededError`.
   * That iteration's work is kept, unmerged. Default: no limit.
   */
  readonly budget?: Budget;
  /**
   * Once the run has succeeded, pushes its branch and opens a pull request, or finds the one that is
   * open. It needs a named branch, and never forces the push. Default false.
   */
  readonly pullRequest?: boolean | PullRequestOptions;
}

export interface VerifyOptions {
  /**
   * A shell command that runs in the sandbox, on the committed files. Exit code 0 passes. Under
   * `merge-to-head` the target branch's latest commits are merged in first, and the target moves
   * only to a commit that passed.
   */
  readonly command: string;
  /** A check that takes longer is killed, and has failed. Default 600000 (10 minutes). */
  readonly timeoutMs?: number;
  /**
   * How many times per iteration the agent is asked to repair a failure or a conflict. A repair
   * adds to `commits` and `totalUsage`, but not to `iterations` or `stdout`. Default 0.
   */
  readonly maxRepairs?: number;
  /**
   * Globs relative to `cwd`, such as `test/**`; one that starts with `!` excludes. If the work
   * changes any of these paths, the check must pass a second time, with the target's version of them.
   */
  readonly protect?: string | readonly string[];
  /**
   * How many runs in the merge queue may be checked at once, each on top of those ahead of it.
   * Default 1, since checks may share a port. A backlog whose sandboxes each have a network of their
   * own defaults to its `maxParallel`.
   */
  readonly concurrency?: number;
}

/** For the calls that start a sandbox. */
export interface NetworkOptions {
  /**
   * Leaves the sandbox no network but a proxy, and no real key. `{}` allows the agent's own API and
   * nothing else. A sandbox that can't enforce it is refused. Default: the whole network.
   */
  readonly egress?: EgressOptions;
}

export interface EgressOptions {
  /**
   * Hosts such as `example.com`, `*.example.com` or `10.0.0.5:8080`. With no port, 80 and 443. `*` is
   * every public host. A private address must be listed itself, with its port.
   */
  readonly allow?: readonly string[];
  /**
   * For each variable, the hosts that may get its value, and so are allowed. The sandbox has a
   * stand-in, which the proxy swaps in request headers. The value may also be the script's own.
   */
  readonly secrets?: Readonly<Record<string, readonly string[]>>;
  /** Uses your own login to Claude Code or Codex, in place of a key. Default false. */
  readonly login?: boolean;
}

export interface RetryOptions {
  /**
   * How many times the agent, and then its fallbacks, may be tried for one prompt, the first time
   * included. Required without `fallback`, and by default 1 with it.
   */
  readonly attempts?: number;
  /**
   * Agents that take the task over at once, in this order, in the same worktree. The run waits only
   * when all have failed. A run that continues a session is not handed over.
   */
  readonly fallback?: readonly AgentProvider[];
  /** The longest wait. A usage limit that resets later fails at once. Default 21600 (6 hours). */
  readonly maxWaitSeconds?: number;
}

/**
 * Limits for the whole call: all iterations, repairs and retries. A run can overshoot by what its
 * agent spends between two reports.
 */
export interface Budget {
  /** The sum of the four counts in `totalUsage`, so cached tokens count too. */
  readonly tokens?: number;
  /** The agent's estimate in US dollars. Refused for Codex, Cursor and Copilot, which give none. */
  readonly usd?: number;
}

export interface SetupOptions {
  /** Shell commands that prepare the worktree and the sandbox. */
  readonly hooks?: SandboxHooks;
  /**
   * Files and folders to copy from your checkout into the worktree, such as `node_modules`. They
   * are relative to `cwd`, with no globs or `..`. Refused with the `head` strategy.
   *
   * A symlink out of the repository is followed only if it is listed itself. Uncommitted edits that
   * a copy would overwrite are first saved on a rescue branch.
   */
  readonly copyToWorktree?: string[];
  /** Timeouts for the steps before and after the agent. */
  readonly timeouts?: Timeouts;
}

export interface RepoOptions extends SetupOptions {
  /**
   * A folder of the repository to work on. From a subfolder, the agent works in the same subfolder
   * of the worktree. Default `process.cwd()`.
   */
  readonly cwd?: string;
  /**
   * Lets git on the host run filters and merge drivers that an agent could have changed. Default
   * false: a call that needs one is refused.
   */
  readonly trustRepoGitDrivers?: boolean;
  /** Checks out the worktree's submodules, from your own copies or their URLs. Default false. */
  readonly submodules?: boolean;
}

/** Timeouts in milliseconds. When one passes, the step is stopped and the call fails. */
export interface Timeouts {
  /**
   * Checking out a new worktree. Also applies to submodules, to syncing into an isolated sandbox,
   * and to the git commands of `verify`. Default 300000.
   */
  readonly worktreeCreateMs?: number;
  /** Copying `copyToWorktree`. Default 60000. */
  readonly copyToWorktreeMs?: number;
  /** Each git command that prepares the sandbox. Default 10000. */
  readonly gitSetupMs?: number;
  /** Listing the agent's commits. Default 30000. */
  readonly commitCollectionMs?: number;
  /**
   * Merging into the target branch, not counting the wait for other merges. At the timeout git is
   * killed, and the merge is undone. Default 30000.
   */
  readonly mergeToHostMs?: number;
}

export interface HostHook {
  /** A shell command, which runs in the worktree. */
  readonly command: string;
  /** A hook that takes longer is killed, and the call fails. Default 60000. */
  readonly timeoutMs?: number;
  /** Restores what the command made the last time, instead of running it. */
  readonly cache?: HookCache;
}

/** Both lists are relative to `cwd`. The hook's command and the sandbox's image count as key too. */
export interface HookCache {
  /** The files, folders and globs of tracked files on which the result depends, such as `package-lock.json`. */
  readonly key: string | readonly string[];
  /**
   * What the command makes, such as `node_modules`. Nothing else that it does is repeated. A folder
   * on the way may be `*`.
   */
  readonly paths: string | readonly string[];
}

export interface SandboxHook extends HostHook {
  /** Runs as root. `bwrap()` and `seatbelt()` refuse it. Default false. */
  readonly sudo?: boolean;
}

/** Shell commands that run before the agent. If one fails, the call rejects with `ExecError`. */
export interface SandboxHooks {
  /** Hooks that run on the host, with the script's environment and without `.sandcastle/.env`. */
  readonly host?: {
    /** Run in order, after `copyToWorktree` and before the sandbox starts. */
    readonly onWorktreeReady?: readonly HostHook[];
    /** Run once the sandbox has started, alongside the sandbox's own hooks. */
    readonly onSandboxReady?: readonly HostHook[];
  };
  /** Hooks that run inside the sandbox. */
  readonly sandbox?: {
    /** Run in parallel, once the sandbox has started. */
    readonly onSandboxReady?: readonly SandboxHook[];
  };
}

/** Where progress is written. `verbose` (default false) adds the agent's raw output lines. */
export type LoggingOption =
  | {
      readonly type: "file";
      /** The log file, which is appended to. Missing folders are created. */
      readonly path: string;
      /** Called as the agent works. It is not awaited, and what it throws is ignored. */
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

/** Work in your own checkout. Isolated sandboxes refuse it. */
export interface HeadBranchStrategy {
  readonly type: "head";
}

/** Work in a worktree on a temporary branch, and merge into the branch that the call started on. */
export interface MergeToHeadBranchStrategy {
  readonly type: "merge-to-head";
}

/** Work in a worktree on `branch`, and leave the commits there. */
export interface NamedBranchStrategy {
  readonly type: "branch";
  /** If it doesn't exist, it starts from a remote's branch of that name, or else `baseBranch`. */
  readonly branch: string;
  /** Where a new `branch` starts. A branch wins over a tag of the same name. Default `HEAD`. */
  readonly baseBranch?: string;
}

/** Where the agent works, and where its commits go. */
export type BranchStrategy = HeadBranchStrategy | WorktreeBranchStrategy;
export type WorktreeBranchStrategy = MergeToHeadBranchStrategy | NamedBranchStrategy;
export type BindMountBranchStrategy = BranchStrategy;
export type NoSandboxBranchStrategy = BranchStrategy;
export type IsolatedBranchStrategy = WorktreeBranchStrategy;

/** A strategy, or a string that is short for `{ type }`. */
export type BranchStrategyInput = BranchStrategy | "head" | "merge-to-head";
