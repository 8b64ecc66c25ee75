// Prepares options for Rust: the same values, with each function made callable from there.
import { fileURLToPath } from "node:url";
import type { RunningSandbox } from "./binding.js";
import { isObject, type Members, method, notify, type UserFunction } from "./methods.js";
import { adoptHandle, userHandle } from "./sandbox-handle.js";

export function bridge(options: unknown, replacements?: Members): unknown {
  if (!isObject(options)) return options;
  const each = (value: unknown, convert: (object: Members) => Members): unknown =>
    isObject(value) ? convert(value) : value;
  const bridged: Members = {
    cwd: pathOf(options.cwd),
    promptFile: pathOf(options.promptFile),
    agent: each(options.agent, (agent) => ({
      name: agent.name,
      env: agent.env,
      captureSessions: agent.captureSessions,
      sessionStorage: each(agent.sessionStorage, bridgeSessions),
      buildPrintCommand: method(agent, "buildPrintCommand"),
      buildInteractiveArgs: method(agent, "buildInteractiveArgs"),
      parseStreamLine: method<string[]>(agent, "parseStreamLine", (parse, lines) =>
        Promise.all(lines.map(async (line) => parse(line))),
      ),
      parseSessionUsage: method(agent, "parseSessionUsage"),
      parseSessionContextWindow: method(agent, "parseSessionContextWindow"),
    })),
    sandbox: each(options.sandbox, (sandbox) => ({
      tag: sandbox.tag,
      name: sandbox.name,
      env: sandbox.env,
      branchStrategy: sandbox.branchStrategy,
      create: method(sandbox, "create", (create, args) =>
        adoptHandle((async () => create(...args))()),
      ),
    })),
    logging: each(options.logging, (logging) => ({
      ...logging,
      onAgentStreamEvent: method(logging, "onAgentStreamEvent", observe),
    })),
    ...replacements,
  };
  // Not a spread, which would miss inherited members. `condition && value` switches one off.
  return new Proxy(bridged, {
    get(_, key: string): unknown {
      const value = key in bridged ? bridged[key] : options[key];
      return value === false && SWITCHABLE.has(key) ? undefined : value;
    },
  });
}

const SWITCHABLE = new Set(["hooks", "copyToWorktree", "output"]);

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

function observe(listener: UserFunction, [iteration, events]: [number, Members[]]): void {
  for (const event of events) {
    try {
      notify(listener, { ...event, iteration, timestamp: new Date() });
    } catch {
      // An observer's failure is not the run's.
    }
  }
}
