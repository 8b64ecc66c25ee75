// `@ai-hero/sandcastle/backlog`: runBacklog(), and the built-in trackers as plain objects.
import type * as Api from "../types/backlog.js";
import { binding as addon, type Call, type Outcome, type Pending } from "./binding.js";
import { invoke, invokeTopLevel, newCall } from "./call.js";
import { implementedBy, method } from "./methods.js";
import {
  mapObject,
  pathOf,
  toNativeAgent,
  toNativeForge,
  toNativeLanding,
  toNativeOptions,
} from "./options.js";
import { unwrap } from "./outcome.js";

interface BuiltInTracker {
  list(call: Call): Pending<Api.Task[]>;
  close(call: Call, id: string): Pending<void>;
  comment(call: Call, id: string, text: string): Pending<void>;
  findPullRequest(call: Call, query: unknown): Pending<Api.PullRequest | undefined>;
  createPullRequest(call: Call, request: unknown): Pending<Api.PullRequest>;
  listFeedback(call: Call, pullRequest: unknown): Pending<Api.Feedback[]>;
  commentOnPullRequest(call: Call, pullRequest: unknown, text: string): Pending<void>;
}

const binding = addon as typeof addon & {
  builtInTracker(call: Call, factory: string, options: unknown): Outcome<BuiltInTracker>;
  /** Resolves to the result as JSON. */
  runBacklog(call: Call, options: unknown): Pending<string>;
};

export const runBacklog: typeof Api.runBacklog = (options) => {
  const toNative = (): unknown =>
    toNativeOptions(options, {
      tracker: mapObject(options?.tracker, (tracker) => ({
        name: tracker.name,
        list: method(tracker, "list"),
        close: method(tracker, "close"),
        comment: method(tracker, "comment"),
        ...toNativeForge(tracker),
      })),
      review: mapObject(options?.review, (review) => ({
        ...review,
        agent: mapObject(review.agent, toNativeAgent),
        promptFile: pathOf(review.promptFile),
      })),
      land: mapObject(options?.land, toNativeLanding),
    });
  return invokeTopLevel((call) => binding.runBacklog(call, toNative()), options?.signal).then(
    JSON.parse,
  );
};

export const pullRequest: typeof Api.pullRequest = (options) => ({
  ...options,
  type: "pull-request",
});

const create = (factory: string, options: unknown): BuiltInTracker =>
  unwrap(binding.builtInTracker(newCall(), factory, options));

const trackerOf = (native: BuiltInTracker): Api.BuiltInTracker =>
  implementedBy<Api.BuiltInTracker>(native, {
    list: () => invoke((call) => native.list(call)),
    close: (id) => invoke((call) => native.close(call, String(id))),
    comment: (id, text) => invoke((call) => native.comment(call, String(id), String(text))),
  });

const hostedOf = (native: BuiltInTracker): Api.BuiltInTracker & Required<Api.Forge> => ({
  ...trackerOf(native),
  ...implementedBy<Required<Api.Forge>>(native, {
    findPullRequest: (query) => invoke((call) => native.findPullRequest(call, query)),
    createPullRequest: (request) => invoke((call) => native.createPullRequest(call, request)),
    listFeedback: (pull) => invoke((call) => native.listFeedback(call, pull)),
    commentOnPullRequest: (pull, text) =>
      invoke((call) => native.commentOnPullRequest(call, pull, String(text))),
  }),
});

export const github: typeof Api.github = (options) => hostedOf(create("github", options));
export const gitea: typeof Api.gitea = (options) => hostedOf(create("gitea", options));
export const beads: typeof Api.beads = (options) => trackerOf(create("beads", options));
export const files: typeof Api.files = (dir) => trackerOf(create("files", { dir: pathOf(dir) }));
