// The built-in agents, as plain objects.
import type * as Api from "../index.js";
import { type BuiltInAgent, binding } from "./binding.js";
import { invoke, newCall } from "./call.js";
import { ACP, implementedBy } from "./methods.js";
import { unwrap } from "./outcome.js";
import { toBorrowedHandle } from "./sandbox-handle.js";

function sessionStorage(agent: BuiltInAgent): Api.AgentSessionStorage {
  const transfer = (it: Api.SessionTransfer, toHost: boolean): Promise<void> =>
    invoke((call) => agent.transfer(call, { ...it, handle: toBorrowedHandle(it.handle) }, toHost));
  return implementedBy<Api.AgentSessionStorage>(agent, {
    captureToHost: (options) => transfer(options, true),
    resumeIntoSandbox: (options) => transfer(options, false),
    readHostSession: (cwd, id) => invoke((call) => agent.readHostSession(call, cwd, id)),
    existsOnHost: (cwd, id) => invoke((call) => agent.existsOnHost(call, cwd, id)),
    hostSessionFilePath: (cwd, id) => agent.hostSessionFilePath(newCall(), cwd, id),
    findByIdOnHost: (id) => invoke((call) => agent.findByIdOnHost(call, id)),
  });
}

type AgentFactory = (model: string, options?: Api.AgentOptions) => Api.ResumableAgent;

function provider(agent: BuiltInAgent, env: Api.AgentOptions["env"]): Api.ResumableAgent {
  const { name, captureSessions, canFork, sessionParsers } = agent.info;
  const parsers = sessionParsers.map((key) => [key, (text: string) => agent[key](text)] as const);
  return {
    name,
    env: env ?? {},
    captureSessions,
    sessionStorage: { ...sessionStorage(agent), ...(!canFork && { canFork }) },
    ...implementedBy(agent, {
      buildPrintCommand: (request: unknown) => unwrap(agent.buildPrintCommand(request)),
      buildInteractiveArgs: (request: unknown) => unwrap(agent.buildInteractiveArgs(request)),
      parseStreamLine: (line: string) => agent.parseStreamLine(line),
      ...Object.fromEntries(parsers),
    }),
  };
}

function agentFactory(factory: string): AgentFactory {
  return (model, options) =>
    provider(unwrap(binding.builtInAgent(factory, model, options)), options?.env);
}

export const acp: typeof Api.acp = (options) => {
  const agent = unwrap(binding.acpAgent(options));
  const { buildInteractiveArgs: _none, ...unattended } = provider(agent, options.env);
  return { ...unattended, [ACP]: agent };
};

export const claudeCode: typeof Api.claudeCode = agentFactory("claudeCode");
export const codex: typeof Api.codex = agentFactory("codex");
export const pi: typeof Api.pi = agentFactory("pi");
export const cursor: typeof Api.cursor = agentFactory("cursor");
export const opencode: typeof Api.opencode = agentFactory("opencode");
export const copilot: typeof Api.copilot = agentFactory("copilot");

const claudeSessions = (hostProjectsDir: string | undefined): Api.AgentSessionStorage =>
  claudeCode("", { sessionStorage: { hostProjectsDir } }).sessionStorage;

export const claudeHostSessionPath: typeof Api.claudeHostSessionPath = (cwd, id, projectsDir) =>
  claudeSessions(projectsDir).hostSessionFilePath(cwd, id) as string;

export const findClaudeSessionOnHost: typeof Api.findClaudeSessionOnHost = async (id, dir) =>
  claudeSessions(dir).findByIdOnHost(id);

export const findCodexSessionOnHost: typeof Api.findCodexSessionOnHost = async (id, dir) =>
  codex("", { sessionStorage: { hostSessionsDir: dir } }).sessionStorage.findByIdOnHost(id);

export const encodeProjectPath: typeof Api.encodeProjectPath = binding.encodeProjectPath;
export const claudeSandboxSessionPath: typeof Api.claudeSandboxSessionPath =
  binding.claudeSandboxSessionPath;
export const transferClaudeSession: typeof Api.transferClaudeSession = binding.rewriteSessionCwd;
export const transferCodexSession: typeof Api.transferCodexSession = binding.rewriteSessionCwd;
