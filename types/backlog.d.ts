import type * as Core from "../index.js";
import type { BacklogResult } from "./generated.js";

export type { Feedback, Forge, PullRequest } from "./core/forge.js";
export type { BacklogResult, BacklogTaskOutcome, BacklogTaskResult } from "./generated.js";

/**
 * Works on a tracker's tasks until none can start. Progress is stored in the repository, so a later
 * call carries on. It rejects if it can't start or is aborted, but not when a task fails.
 */
export declare function runBacklog(options: BacklogOptions): Promise<BacklogResult>;

type NotForBacklog = "branchStrategy" | "pullRequest" | "output" | "resumeSession" | "forkSession";

/**
 * `prompt` and `promptFile` also get `{{ID}}`, `{{TITLE}}`, `{{BODY}}`, and `{{BASE}}`, the commit
 * that the work starts from. With neither, a built-in prompt is used. `budget` covers all tasks.
 */
export interface BacklogOptions extends Omit<Core.RunInput, NotForBacklog | "maxParallel"> {
  readonly tracker: Tracker;
  /** A second agent, which reviews and mends each task's work before `verify`. Default: none. */
  readonly review?: boolean | ReviewOptions;
  /** `merge` merges into the branch that the call started on. Default `merge`. */
  readonly land?: "merge" | PullRequestLanding;
  /** How many tasks may have an agent or a check at once. Default 1. */
  readonly maxParallel?: number;
  /** How many times a task may fail, over all calls, before it needs a person. Default 2. */
  readonly maxAttempts?: number;
  /** Only lists the tasks, in the order in which they would start. Default false. */
  readonly dryRun?: boolean;
  /** Keeps polling for new tasks and feedback, until it is aborted or halts. Default false. */
  readonly watch?: boolean;
  /** How often the tracker is listed. Default: 30 for a forge, 15 for beads, and otherwise 5. */
  readonly pollSeconds?: number;
}

/** With no prompt, a built-in one is used. The reviewer too must give the completion signal. */
export interface ReviewOptions extends Core.PromptOptions {
  /** Default: the backlog's. */
  readonly agent?: Core.AgentProvider;
  /** Default 1. */
  readonly maxIterations?: number;
}

export interface PullRequestLanding extends Omit<Core.PullRequestOptions, "title"> {
  readonly type: "pull-request";
}

/** For `land`: a pull request for each task, which is closed once that has been merged. */
export declare function pullRequest(options?: Omit<PullRequestLanding, "type">): PullRequestLanding;

export interface Task {
  readonly id: string | number;
  readonly title: string;
  readonly body?: string | null;
  /** The ids of the tasks that must land first. One that is not listed is done. */
  readonly blockedBy?: readonly (string | number)[];
  /** Why it can't start, if something other than a listed task holds it back. */
  readonly onHold?: string;
}

/** It runs on the host. Its methods may be async, and one that throws is tried again. */
export interface Tracker {
  /** Keeps its tasks' progress apart from that of your other trackers. */
  readonly name?: string;
  /** Every open task, the most urgent first. It is called often. */
  list(): readonly Task[] | Promise<readonly Task[]>;
  /** After a kill, it may be called again for the same task. */
  close(id: string): unknown;
  /** Gets Markdown that says why a task needs a person. */
  comment?(id: string, text: string): unknown;
}

export interface BuiltInTracker extends Tracker {
  list(): Promise<Task[]>;
  close(id: string): Promise<void>;
  comment(id: string, text: string): Promise<void>;
}

export interface HostedOptions {
  /** The server, such as `https://git.example.com`. Default: the remote's. */
  readonly url?: string;
  /** `owner/name`. Default: the remote's. */
  readonly repository?: string;
  /** Only issues with this label are tasks. Default: all open issues. */
  readonly label?: string;
  /**
   * Default for GitHub: `GH_TOKEN`, `GITHUB_TOKEN` or the login of `gh`, and first
   * `GH_ENTERPRISE_TOKEN` on your own server. For Gitea: `GITEA_TOKEN` or `FORGEJO_TOKEN`.
   */
  readonly token?: string;
  /**
   * On a public repository, whose issues and comments may reach the agent besides those of people
   * with write access. Default: nobody's.
   */
  readonly trust?: readonly string[] | "everyone";
}

/** GitHub or GitHub Enterprise, as a tracker and a forge. */
export declare function github(options?: HostedOptions): BuiltInTracker & Required<Core.Forge>;

/** Gitea or Forgejo, as a tracker and a forge. */
export declare function gitea(options?: HostedOptions): BuiltInTracker & Required<Core.Forge>;

/** The repository's beads database, through the host's `bd`. */
export declare function beads(options?: { readonly label?: string }): BuiltInTracker;

/**
 * A task in each Markdown file of `dir`, which is relative to `process.cwd()` and by default
 * `.sandcastle/tasks`. Closing a task moves its file to `done/`.
 */
export declare function files(dir?: string | URL): BuiltInTracker;
