// Generated from Rust by src/typescript.rs. Run `npm run types` to update.

import type {
  AgentErrorReason,
  AgentWork,
  BacklogTaskOutcome,
  Commit,
  EgressRefusal,
  IterationUsage,
  PullRequestLink,
  RunEvent,
  RunTarget,
} from "../types/generated.js";

export type Outcome = "running" | "landed" | "finished" | "failed" | "stopped" | "died";

export type Phase =
  | { phase: "queued" }
  | { phase: "starting" }
  | { phase: "working" }
  | { phase: "interactive" }
  | { phase: "waiting"; reason: string; until: string }
  | { phase: "verifying" }
  | { phase: "landing" };

/**
 * The events between two offsets in a record.
 */
export type EventPage = { events: Array<RunEvent>; start: number; end: number };

export type CommitInfo = { sha: string; subject: string };

export type FileChange = {
  path: string;
  /**
   * Set for a rename.
   */
  oldPath?: string;
  /**
   * Both are absent for a file that is binary, or larger than 1 MiB.
   */
  added?: number;
  deleted?: number;
};

/**
 * A question or a gate in one form, for the `questions` and `answer` commands.
 */
export type RequestSummary = {
  id: string;
  workflow: string;
  runId: string;
  executionId: string;
  key: string;
  /**
   * `question`, `approval` or `pause`.
   */
  kind: string;
  actors: Array<string>;
  requestedAt: string;
  question: string;
  choices?: Array<string>;
  /**
   * If false, the answer must be one of `choices`.
   */
  allowFreeText?: boolean;
};

export type Step = { label: string; command: string };

/**
 * A branch on which Sandcastle saved work that would have been lost.
 */
export type RescuedBranch = { branch: string; nextSteps: Array<Step> };

export type TaskReport = {
  /**
   * Empty unless it needs a person.
   */
  nextSteps: Array<Step>;
  id: string;
  title: string;
  outcome: BacklogTaskOutcome;
  /**
   * What failed, or what it is waiting for.
   */
  reason?: string;
  /**
   * The branch that has its work: the target, once that has landed. Absent before any work.
   */
  branch?: string;
  /**
   * Oldest first, with those of earlier calls.
   */
  runIds: string[];
  /**
   * Of all those runs, as far as the agent reports it.
   */
  costUsd?: number;
  /**
   * Its pull request's.
   */
  url?: string;
};

export type Totals = {
  outcomes: { [key in Outcome]?: number };
  /**
   * Of runs alone, without tasks, questions and rescued branches.
   */
  needsYou: number;
  commits: number;
  /**
   * Tokens over all model calls, as far as the agent reports them.
   */
  totalUsage?: IterationUsage;
  /**
   * The CLI's own estimate in US dollars. Absent if it reports no cost, or has no price for a
   * model that it used.
   */
  costUsd?: number;
};

export type RunReport = {
  /**
   * Why a person should look at the run, as the repository is now.
   */
  needsYou?: string;
  nextSteps: Array<Step>;
  id: string;
  name?: string;
  /**
   * The first line of the prompt.
   */
  title?: string;
  promptDigest: string;
  /**
   * The id of the backlog's task that it worked on.
   */
  task?: string;
  agent: string;
  /**
   * With `retry.fallback`: what each agent did. Until the run ends, only who has taken over.
   */
  agents?: Array<AgentWork>;
  sandbox: string;
  outcome: Outcome;
  /**
   * The start of the error, or why the run may be unfinished.
   */
  reason?: string;
  agentFailure?: AgentErrorReason;
  /**
   * What a running run is doing.
   */
  status?: Phase;
  /**
   * The branch that has the commits: the target, once they have landed.
   */
  branch: string;
  /**
   * The branch that the agent worked on.
   */
  sourceBranch: string;
  target?: RunTarget;
  /**
   * Where the branch was when an iteration began whose commits are not in `commits` yet.
   */
  base?: string;
  commits: Array<Commit>;
  /**
   * How many of `commits`, from the first, have landed.
   */
  landedCommits: number;
  pullRequest?: PullRequestLink;
  /**
   * The first few connections that `egress` refused.
   */
  refused: Array<EgressRefusal>;
  /**
   * Whether the latest check passed.
   */
  checkPassed?: boolean;
  totalUsage?: IterationUsage;
  costUsd?: number;
  iterations: number;
  maxIterations?: number;
  sessionId?: string;
  /**
   * The run's worktree, or once it has ended, the one that was kept.
   */
  worktree?: string;
  /**
   * The worktree of the handle that it ran on, which `close()` may have kept.
   */
  handleWorktree?: string;
  log?: string;
  startedAt: string;
  /**
   * For a run that died, the time of its last event.
   */
  endedAt?: string;
};

export type PhaseSpan = {
  /**
   * 0 before the first.
   */
  iteration: number;
  start: string;
  /**
   * Absent while it lasts.
   */
  end?: string;
} & (
  | { phase: "queued" }
  | { phase: "starting" }
  | { phase: "working" }
  | { phase: "interactive" }
  | { phase: "waiting"; reason: string; until: string }
  | { phase: "verifying" }
  | { phase: "landing" }
);

export type CheckResult = { command: string; passed: boolean; output: string; time: string };

export type RunDetail = {
  /**
   * The first.
   */
  prompt?: string;
  /**
   * Whole, unlike `reason`.
   */
  error?: string;
  timeline: Array<PhaseSpan>;
  checks: Array<CheckResult>;
  notices: Array<string>;
  /**
   * What the agent has asked, if the run is a dialogue's latest turn.
   */
  questions: Array<RequestSummary>;
  /**
   * Those of `commits` that the repository still has.
   */
  commitDetails: Array<CommitInfo>;
  /**
   * Why a person should look at the run, as the repository is now.
   */
  needsYou?: string;
  nextSteps: Array<Step>;
  id: string;
  name?: string;
  /**
   * The first line of the prompt.
   */
  title?: string;
  promptDigest: string;
  /**
   * The id of the backlog's task that it worked on.
   */
  task?: string;
  agent: string;
  /**
   * With `retry.fallback`: what each agent did. Until the run ends, only who has taken over.
   */
  agents?: Array<AgentWork>;
  sandbox: string;
  outcome: Outcome;
  /**
   * The start of the error, or why the run may be unfinished.
   */
  reason?: string;
  agentFailure?: AgentErrorReason;
  /**
   * What a running run is doing.
   */
  status?: Phase;
  /**
   * The branch that has the commits: the target, once they have landed.
   */
  branch: string;
  /**
   * The branch that the agent worked on.
   */
  sourceBranch: string;
  target?: RunTarget;
  /**
   * Where the branch was when an iteration began whose commits are not in `commits` yet.
   */
  base?: string;
  commits: Array<Commit>;
  /**
   * How many of `commits`, from the first, have landed.
   */
  landedCommits: number;
  pullRequest?: PullRequestLink;
  /**
   * The first few connections that `egress` refused.
   */
  refused: Array<EgressRefusal>;
  /**
   * Whether the latest check passed.
   */
  checkPassed?: boolean;
  totalUsage?: IterationUsage;
  costUsd?: number;
  iterations: number;
  maxIterations?: number;
  sessionId?: string;
  /**
   * The run's worktree, or once it has ended, the one that was kept.
   */
  worktree?: string;
  /**
   * The worktree of the handle that it ran on, which `close()` may have kept.
   */
  handleWorktree?: string;
  log?: string;
  startedAt: string;
  /**
   * For a run that died, the time of its last event.
   */
  endedAt?: string;
};

export type Overview = {
  /**
   * How many match in each group: needs you, working and done.
   */
  matches: [number, number, number];
  /**
   * How many matching tasks are left out.
   */
  moreTasks: number;
  repository: string;
  isRecording: boolean;
  version: number;
  /**
   * Absent for the whole history.
   */
  since?: string;
  totals: Totals;
  /**
   * Newest first.
   */
  runs: Array<RunReport>;
  /**
   * How many recorded runs are left out, for being older.
   */
  olderRuns: number;
  /**
   * A backlog's, those that need a person first.
   */
  tasks: Array<TaskReport>;
  questions: Array<RequestSummary>;
  rescued: Array<RescuedBranch>;
  /**
   * What could not be read.
   */
  warnings: Array<string>;
};
