// Pull requests, and the forges that take them.
import type { PullRequestLink } from "../generated.js";

export type { PullRequestLink };

export interface PullRequestOptions {
  /** Default: the subject of the branch's first commit. */
  readonly title?: string;
  /** Markdown that goes before the account of what was done and checked, and what it cost. */
  readonly body?: string;
  /** On Gitea, this puts `WIP:` in the title. Default false. */
  readonly draft?: boolean;
  /** The remote's branch to merge into. Default: `baseBranch`, or else your current branch. */
  readonly base?: string;
  /** Default: a backlog's tracker if that is a forge, or else the remote's host. */
  readonly forge?: Forge;
}

export interface PullRequest extends PullRequestLink {
  /** Default `open`. */
  readonly state?: "open" | "merged" | "closed";
}

/** A review comment, or a failed CI job with its log. The agent is given each `id` once. */
export interface Feedback {
  readonly id: string | number;
  readonly text: string;
}

type MaybePromise<T> = T | Promise<T>;

/** Sandcastle pushes the branch itself. A method that throws is tried again. */
export interface Forge {
  /** Pull request `number` if that is given. Otherwise the branch's open one, or else its newest. */
  findPullRequest(query: {
    branch: string;
    base: string;
    number?: number;
  }): MaybePromise<PullRequest | undefined | null>;
  createPullRequest(request: {
    branch: string;
    base: string;
    title: string;
    body: string;
    draft: boolean;
  }): MaybePromise<PullRequest>;
  /** Leave out your own comments, and text from anyone who may not instruct the agent. */
  listFeedback?(pullRequest: PullRequest): MaybePromise<readonly Feedback[]>;
  commentOnPullRequest?(pullRequest: PullRequest, text: string): unknown;
}
