// The built-in agents, as plain objects.
import type * as Api from "../index.js";
import { type BuiltInAgent, binding, type Outcome } from "./binding.js";
import { invoke, newCall } from "./call.js";
import { implementedBy } from "./methods.js";
import { unwrap } from "./outcome.js";
import { toBorrowedHandle } from "./sandbox-handle.js";

function sessionStorage(agent: BuiltInAgent): Api.AgentSessionStorage {
  const lent = (transfer: Api.SessionTransfer): unknown => ({
    ...transfer,
    handle: toBorrowedHandle(transfer.handle),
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

interface Traits {
  /** The figures that its session files hold. */
  reads?: ("parseSessionUsage" | "parseSessionContextWindow")[];
  canFork?: false;
}

function factory(
  make: (model: unknown, options: unknown) => Outcome<BuiltInAgent>,
  { reads = [], ...storageTraits }: Traits = {},
): (model: string, options?: Api.AgentOptions) => Api.ResumableAgent {
  return (model, options) => {
    const agent = unwrap(make(model, options));
    const readers = reads.map((name) => [name, (session: string) => agent[name](session)] as const);
    return {
      name: agent.name,
      env: options?.env ?? {},
      captureSessions: options?.captureSessions ?? true,
      sessionStorage: { ...sessionStorage(agent), ...storageTraits },
      ...implementedBy(agent, {
        buildPrintCommand: (ask: Api.AgentCommandOptions) => unwrap(agent.buildPrintCommand(ask)),
        buildInteractiveArgs: (ask: Api.AgentCommandOptions) =>
          unwrap(agent.buildInteractiveArgs(ask)),
        parseStreamLine: (line: string) => agent.parseStreamLine(line),
        ...Object.fromEntries(readers),
      }),
    };
  };
}

export const claudeCode: typeof Api.claudeCode = factory(binding.claudeCode, {
  reads: ["parseSessionUsage"],
});
export const codex: typeof Api.codex = factory(binding.codex, {
  reads: ["parseSessionUsage", "parseSessionContextWindow"],
});
export const pi: typeof Api.pi = factory(binding.pi);
export const cursor: typeof Api.cursor = factory(binding.cursor, { canFork: false });
export const opencode: typeof Api.opencode = factory(binding.opencode);
export const copilot: typeof Api.copilot = factory(binding.copilot, {
  reads: ["parseSessionContextWindow"],
  canFork: false,
});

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
