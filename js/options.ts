// Prepares options for Rust: the same values, with each function made callable from there.
import { fileURLToPath } from "node:url";
import type { Launch, RunningSandbox } from "./binding.js";
import { withLaunch } from "./launch.js";
import { isObject, method, notify, type PlainObject, type UserFunction } from "./methods.js";
import { toOwnedHandle, userHandle } from "./sandbox-handle.js";

export function toNativeOptions(options: unknown, replacements?: PlainObject): unknown {
  if (!isObject(options)) return options;
  const each = (value: unknown, convert: (object: PlainObject) => PlainObject): unknown =>
    isObject(value) ? convert(value) : value;
  const native: PlainObject = {
    // So that Rust can list them, and name any that it doesn't know.
    ...options,
    cwd: pathOf(options.cwd),
    promptFile: pathOf(options.promptFile),
    agent: each(options.agent, (agent) => ({
      name: agent.name,
      env: agent.env,
      captureSessions: agent.captureSessions,
      sessionStorage: each(agent.sessionStorage, toNativeSessionStorage),
      buildPrintCommand: method(agent, "buildPrintCommand"),
      buildInteractiveArgs: method(agent, "buildInteractiveArgs"),
      parseStreamLine: method<string[]>(agent, "parseStreamLine", parseAll),
      parseSessionUsage: method(agent, "parseSessionUsage"),
      parseSessionContextWindow: method(agent, "parseSessionContextWindow"),
    })),
    sandbox: each(options.sandbox, (sandbox) => ({
      tag: sandbox.tag,
      name: sandbox.name,
      env: sandbox.env,
      create: method<[PlainObject, Launch]>(sandbox, "create", (create, [request, launch]) =>
        toOwnedHandle(withLaunch(sandbox.tag, launch, () => create(request))),
      ),
    })),
    logging: each(options.logging, (logging) => ({
      ...logging,
      onAgentStreamEvent: method(logging, "onAgentStreamEvent", observe),
    })),
    ...replacements,
  };
  // The spread misses inherited members. `condition && value` switches one off.
  return new Proxy(native, {
    get(_, key: string): unknown {
      const value = key in native ? native[key] : options[key];
      return value === false && OFF_WHEN_FALSE.has(key) ? undefined : value;
    },
  });
}

const OFF_WHEN_FALSE = new Set(["hooks", "copyToWorktree", "output", "verify", "retry", "budget"]);

const pathOf = (path: unknown): unknown => (path instanceof URL ? fileURLToPath(path) : path);

function toNativeSessionStorage(storage: PlainObject): PlainObject {
  const transfer = (
    call: UserFunction,
    [fields, sandbox]: [PlainObject, RunningSandbox],
  ): unknown => call({ ...fields, handle: userHandle(sandbox) });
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

/** A parser should not be async, but if it is, its rejection must not go unhandled. */
function parseAll(parse: UserFunction, lines: string[]): unknown {
  const parsed = lines.map((line) => parse(line));
  const isAsync = parsed.some((events) => events instanceof Promise);
  return isAsync ? Promise.all(parsed).then((all) => all.map(compact)) : parsed.map(compact);
}

/** A lone text event, the usual case, crosses as its string, which is far quicker to read. */
function compact(events: unknown): unknown {
  if (!Array.isArray(events)) return typeof events === "string" ? {} : events;
  const [first] = events;
  const isText = events.length === 1 && first?.type === "text" && typeof first.text === "string";
  return isText ? first.text : events;
}

function observe(listener: UserFunction, [iteration, events]: [number, PlainObject[]]): void {
  for (const event of events) {
    try {
      notify(listener, { ...event, iteration, timestamp: new Date() });
    } catch {
      // An observer's failure is not the run's.
    }
  }
}

export { toNativeOptions as bridge };
