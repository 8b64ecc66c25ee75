// The built-in agents, as plain objects.
import type * as Api from "../index.js";
import { type BuiltInAgent, binding, type Outcome } from "./binding.js";
import { invoke, newCall } from "./call.js";
import { implementedBy } from "./methods.js";
import { unwrap } from "./outcome.js";
import { toBorrowedHandle } from "./sandbox-handle.js";

function sessionStorage(agent: BuiltInAgent): Api.AgentSessionStorage {
  const toNative = (transfer: Api.SessionTransfer): unknown => ({
    ...transfer,
    handle: toBorrowedHandle(transfer.handle),
  });
  return implementedBy<Api.AgentSessionStorage>(agent, {
    captureToHost: (transfer) => invoke((call) => agent.captureToHost(call, toNative(transfer))),
    resumeIntoSandbox: (transfer) =>
      invoke((call) => agent.resumeIntoSandbox(call, toNative(transfer))),
    readHostSession: (cwd, id) => invoke((call) => agent.readHostSession(call, cwd, id)),
    existsOnHost: (cwd, id) => invoke((call) => agent.existsOnHost(call, cwd, id)),
    hostSessionFilePath: (cwd, id) => agent.hostSessionFilePath(newCall(), cwd, id),
    findByIdOnHost: (id) => invoke((call) => agent.findByIdOnHost(call, id)),
  });
}

/** Turns one of the addon's agent factories into a public one. */
function agentFactory(
  make: (model: unknown, options: unknown) => Outcome<BuiltInAgent>,
): (model: string, options?: Api.AgentOptions) => Api.ResumableAgent {
  return (model, options) => {
    const agent = unwrap(make(model, options));
    const { name, captureSessions, canFork, sessionParsers } = agent.info;
    const parsers = sessionParsers.map(
      (key) => [key, (session: string) => agent[key](session)] as const,
    );
    return {
      name,
      env: options?.env ?? {},
      captureSessions,
      sessionStorage: { ...sessionStorage(agent), ...(!canFork && { canFork }) },
      ...implementedBy(agent, {
        buildPrintCommand: (request: unknown) => unwrap(agent.buildPrintCommand(request)),
        buildInteractiveArgs: (request: unknown) => unwrap(agent.buildInteractiveArgs(request)),
        parseStreamLine: (line: string) => agent.parseStreamLine(line),
        ...Object.fromEntries(parsers),
      }),
    };
  };
}

export const claudeCode: typeof Api.claudeCode = agentFactory(binding.claudeCode);
export const codex: typeof Api.codex = agentFactory(binding.codex);
export const pi: typeof Api.pi = agentFactory(binding.pi);
export const cursor: typeof Api.cursor = agentFactory(binding.cursor);
export const opencode: typeof Api.opencode = agentFactory(binding.opencode);
export const copilot: typeof Api.copilot = agentFactory(binding.copilot);

const claudeSessions = (hostProjectsDir: string | undefined): Api.AgentSessionStorage =>
  claudeCode("", { sessionStorage: { hostProjectsDir } }).sessionStorage;

export const claudeHostSessionPath: typeof Api.claudeHostSessionPath = (cwd, id, projectsDir) =>
  claudeSessions(projectsDir).hostSessionFilePath(cwd, id) as string;

export const findClaudeSessionOnHost: typeof Api.findClaudeSessionOnHost = async (
  id,
  projectsDir,
) => claudeSessions(projectsDir).findByIdOnHost(id);

export const findCodexSessionOnHost: typeof Api.findCodexSessionOnHost = async (
  id,
  hostSessionsDir,
) => codex("", { sessionStorage: { hostSessionsDir } }).sessionStorage.findByIdOnHost(id);

export const encodeProjectPath: typeof Api.encodeProjectPath = binding.encodeProjectPath;

export const claudeSandboxSessionPath: typeof Api.claudeSandboxSessionPath =
  binding.claudeSandboxSessionPath;

export const transferClaudeSession: typeof Api.transferClaudeSession = binding.rewriteSessionCwd;

export const transferCodexSession: typeof Api.transferCodexSession = binding.rewriteSessionCwd;
