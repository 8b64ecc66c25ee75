// Prepares options for Rust: the same values, with each function made callable from there.
import { fileURLToPath } from "node:url";
import type { Launch, RunningSandbox } from "./binding.js";
import { duringLaunch } from "./launch.js";
import { isObject, type Members, method, notify, type UserFunction } from "./methods.js";
import { adoptHandle, userHandle } from "./sandbox-handle.js";

export function bridge(options: unknown, replacements?: Members): unknown {
  if (!isObject(options)) return options;
  const each = (value: unknown, convert: (object: Members) => Members): unknown =>
    isObject(value) ? convert(value) : value;
  const bridged: Members = {
    // So that Rust can list them, and name any that it doesn't know.
    ...options,
    cwd: pathOf(options.cwd),
    promptFile: pathOf(options.promptFile),
    agent: each(options.agent, (agent) => ({
      name: agent.name,
      env: agent.env,
      captureSessions: agent.captureSessions,
      sessionStorage: each(agent.sessionStorage, bridgeSessions),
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
      create: method<[Members, Launch]>(sandbox, "create", (create, [request, launch]) =>
        adoptHandle(duringLaunch(sandbox.tag, launch, () => create(request))),
      ),
    })),
    logging: each(options.logging, (logging) => ({
      ...logging,
      onAgentStreamEvent: method(logging, "onAgentStreamEvent", observe),
    })),
    ...replacements,
  };
  // The spread misses inherited members. `condition && value` switches one off.
  return new Proxy(bridged, {
    get(_, key: string): unknown {
      const value = key in bridged ? bridged[key] : options[key];
      return value === false && SWITCHABLE.has(key) ? undefined : value;
    },
  });
}

const SWITCHABLE = new Set(["hooks", "copyToWorktree", "output", "verify", "retry", "budget"]);

const pathOf = (path: unknown): unknown => (path instanceof URL ? fileURLToPath(path) : path);

function bridgeSessions(storage: Members): Members {
  const transfer = (call: UserFunction, [fields, sandbox]: [Members, RunningSandbox]): unknown =>
    call({ ...fields, handle: userHandle(sandbox) });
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

function observe(listener: UserFunction, [iteration, events]: [number, Members[]]): void {
  for (const event of events) {
    try {
      notify(listener, { ...event, iteration, timestamp: new Date() });
    } catch {
      // An observer's failure is not the run's.
    }
  }
}
