// The built-in agents, as plain objects.
import type * as Api from "../index.js";
import { type BuiltInAgent, binding } from "./binding.js";
import { invoke, newCall } from "./call.js";
import { implementedBy } from "./methods.js";
import { unwrap } from "./outcome.js";
import { lendHandle } from "./sandbox-handle.js";

function sessionStorage(agent: BuiltInAgent): Api.AgentSessionStorage {
  const lent = (transfer: Api.SessionTransfer): unknown => ({
    ...transfer,
    handle: lendHandle(transfer.handle),
  });
  return implementedBy<Api.AgentSessionStorage>(agent, {
    captureToHost: (transfer) => invoke((call) => agent.captureToHost(call, lent(transfer))),
    resumeIntoSandbox: (transfer) =>
      invoke((call) => agent.resumeIntoSandbox(call, lent(transfer))),
    readHostSession: (cwd, id) => invoke((call) => agent.readHostSession(call, cwd, id)),
    existsOnHost: (cwd, id) => invoke((call) => agent.existsOnHost(call, cwd, id)),
    hostSessionFilePath: (cwd, id) => agent.hostSessionFilePath(newCall(), cwd, id),
    findByIdOnHost: (id) => invoke((call) => agent.findByIdOnHost(call, id)),
  });
}

export const claudeCode: typeof Api.claudeCode = (model, options) => {
  const agent = unwrap(binding.claudeCode(model, options));
  return {
    name: agent.name,
    env: options?.env ?? {},
    captureSessions: options?.captureSessions ?? true,
    sessionStorage: sessionStorage(agent),
    ...implementedBy(agent, {
      buildPrintCommand: (ask: Api.AgentCommandOptions) => unwrap(agent.buildPrintCommand(ask)),
      buildInteractiveArgs: (ask: Api.AgentCommandOptions) =>
        unwrap(agent.buildInteractiveArgs(ask)),
      parseStreamLine: (line: string) => agent.parseStreamLine(line),
      parseSessionUsage: (session: string) => agent.parseSessionUsage(session),
    }),
  };
};

const claudeSessions = (hostProjectsDir: string | undefined): Api.AgentSessionStorage =>
  claudeCode("", { sessionStorage: { hostProjectsDir } }).sessionStorage;

export const claudeHostSessionPath: typeof Api.claudeHostSessionPath = (cwd, id, projectsDir) =>
  claudeSessions(projectsDir).hostSessionFilePath(cwd, id) as string;

export const findClaudeSessionOnHost: typeof Api.findClaudeSessionOnHost = async (
  id,
  projectsDir,
) => claudeSessions(projectsDir).findByIdOnHost(id);

export const encodeProjectPath: typeof Api.encodeProjectPath = binding.encodeProjectPath;

export const claudeSandboxSessionPath: typeof Api.claudeSandboxSessionPath =
  binding.claudeSandboxSessionPath;

export const transferClaudeSession: typeof Api.transferClaudeSession = binding.rewriteSessionCwd;
