// Prepares options for Rust: the same values, with each function wrapped as a callback.
import { fileURLToPath } from "node:url";
import type { Launch, RunningSandbox } from "./binding.js";
import {
  ACP,
  isObject,
  method,
  notify,
  type PlainObject,
  type UserFunction,
  withLaunch,
} from "./methods.js";
import { toOwnedHandle, userHandle } from "./sandbox-handle.js";

export function toNativeOptions(options: unknown, replacements?: PlainObject): unknown {
  if (!isObject(options)) return options;
  const native: PlainObject = {
    // Spread, so that Rust can list the keys and warn of unknown ones.
    ...options,
    cwd: pathOf(options.cwd),
    promptFile: pathOf(options.promptFile),
    agent: mapObject(options.agent, toNativeAgent),
    retry: mapObject(options.retry, (retry) => ({
      ...retry,
      fallback: Array.isArray(retry.fallback)
        ? retry.fallback.map((agent) => mapObject(agent, toNativeAgent))
        : retry.fallback,
    })),
    pullRequest: mapObject(options.pullRequest, toNativeLanding),
    sandbox: mapObject(options.sandbox, (sandbox) => ({
      tag: sandbox.tag,
      name: sandbox.name,
      env: sandbox.env,
      create: method<[PlainObject, Launch]>(sandbox, "create", (create, [request, launch]) =>
        toOwnedHandle(withLaunch(launch, () => create(request))),
      ),
    })),
    logging: mapObject(options.logging, (logging) => ({
      ...logging,
      onAgentStreamEvent: method(logging, "onAgentStreamEvent", observe),
    })),
    onEvent: method<PlainObject[]>(options, "onEvent", notifyAll),
    ...replacements,
  };
  // The spread misses inherited members, so reads fall back to `options`.
  return new Proxy(native, {
    get(_, key: string): unknown {
      const value = key in native ? native[key] : options[key];
      return value === false && OFF_WHEN_FALSE.has(key) ? undefined : value;
    },
  });
}

/** These may be written as `condition && value`. */
const OFF_WHEN_FALSE = new Set([
  "hooks",
  "copyToWorktree",
  "output",
  "verify",
  "retry",
  "budget",
  "onEvent",
  "pullRequest",
  "review",
  "egress",
]);

export const mapObject = (
  value: unknown,
  convert: (object: PlainObject) => PlainObject,
): unknown => (isObject(value) ? convert(value) : value);

export const pathOf = (path: unknown): unknown =>
  path instanceof URL ? fileURLToPath(path) : path;

export const toNativeAgent = (agent: PlainObject): PlainObject => ({
  acp: Reflect.get(agent, ACP),
  name: agent.name,
  env: agent.env,
  captureSessions: agent.captureSessions,
  sessionStorage: mapObject(agent.sessionStorage, toNativeSessionStorage),
  buildPrintCommand: method(agent, "buildPrintCommand"),
  buildInteractiveArgs: method(agent, "buildInteractiveArgs"),
  parseStreamLine: method<string[]>(agent, "parseStreamLine", parseAll),
  parseSessionUsage: method(agent, "parseSessionUsage"),
  parseSessionContextWindow: method(agent, "parseSessionContextWindow"),
});

export const toNativeForge = (forge: PlainObject): PlainObject => ({
  findPullRequest: method(forge, "findPullRequest"),
  createPullRequest: method(forge, "createPullRequest"),
  listFeedback: method(forge, "listFeedback"),
  commentOnPullRequest: method(forge, "commentOnPullRequest"),
});

export const toNativeLanding = (options: PlainObject): PlainObject => ({
  ...options,
  forge: mapObject(options.forge, toNativeForge),
});

function toNativeSessionStorage(storage: PlainObject): PlainObject {
  type Args = [fields: PlainObject, sandbox: RunningSandbox, handleKey: number | null];
  const transfer = (call: UserFunction, [fields, sandbox, key]: Args): unknown =>
    call({ ...fields, handle: userHandle(sandbox, key) });
  return {
    canFork: storage.canFork,
    captureToHost: method(storage, "captureToHost", transfer),
    resumeIntoSandbox: method(storage, "resumeIntoSandbox", transfer),
    readHostSession: method(storage, "readHostSession"),
    existsOnHost: method(storage, "existsOnHost"),
    hostSessionFilePath: method(storage, "hostSessionFilePath"),
    findByIdOnHost: method(storage, "findByIdOnHost"),
  };
}

/** Parses a batch of lines. An async parser is awaited, so that no rejection goes unhandled. */
function parseAll(parse: UserFunction, lines: string[]): unknown {
  const parsed = lines.map((line) => parse(line));
  const isAsync = parsed.some((events) => events instanceof Promise);
  return isAsync ? Promise.all(parsed).then((all) => all.map(compact)) : parsed.map(compact);
}

/** Sends a single text event, the usual case, as a string, which Rust reads far more quickly. */
function compact(events: unknown): unknown {
  // A string from the parser itself is a bad value, and must not pass for a text event.
  if (!Array.isArray(events)) return typeof events === "string" ? {} : events;
  const [first] = events;
  const isText = events.length === 1 && first?.type === "text" && typeof first.text === "string";
  return isText ? first.text : events;
}

function observe(listener: UserFunction, [iteration, events]: [number, PlainObject[]]): void {
  notifyAll(
    listener,
    events.map((event) => ({ ...event, iteration, timestamp: new Date() })),
  );
}

function notifyAll(listener: UserFunction, events: PlainObject[]): void {
  for (const event of events) {
    try {
      notify(listener, event);
    } catch {
      // A listener that throws must not fail the run.
    }
  }
}
