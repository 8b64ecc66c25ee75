// The interface of agent providers, and the built-in agents.
import type { ContextWindow, IterationUsage } from "../generated.js";
import type { BindMountSandboxHandle } from "./sandboxes.js";

export interface AgentCommandOptions {
  readonly prompt: string;
  /** Whether to turn off permission prompts. False only for an interactive session on the host. */
  readonly dangerouslySkipPermissions: boolean;
  /** The id of the session to continue. */
  readonly resumeSession?: string;
  /** Whether to continue `resumeSession` under a new id. */
  readonly forkSession?: boolean;
  /** What is left of the run's `budget.usd`, for a CLI that can stop itself. */
  readonly maxBudgetUsd?: number;
}

export interface PrintCommand {
  /** A shell command, which runs in the sandbox's worktree. */
  readonly command: string;
  /** Written to the command's stdin, which is then closed. */
  readonly stdin?: string;
}

/**
 * What a line of the agent's output means. `text` and `tool_call` events accumulate. Of each other
 * type the last one counts, except that `totalUsage` sums every `usage`. An `error` fails the run,
 * unless a later `result` has `recovered`.
 */
export type ParsedStreamEvent =
  | { type: "text"; text: string }
  | { type: "tool_call"; name: string; args: string }
  | { type: "result"; result: string; recovered?: boolean }
  | { type: "session_id"; sessionId: string }
  | { type: "usage"; usage: IterationUsage }
  | { type: "context_window"; contextWindow: ContextWindow }
  | { type: "error"; message: string };

/** How to drive one agent CLI. A plain object: write your own, or spread a built-in one. */
export interface AgentProvider {
  /** Shown in logs and errors. */
  readonly name: string;
  /** Environment variables for the agent. No name may also be in the sandbox provider's `env`. */
  readonly env: Record<string, string>;
  /** Whether to copy the session out of the sandbox after each iteration. */
  readonly captureSessions: boolean;
  /** Needed for resume, fork and output retries. */
  readonly sessionStorage?: AgentSessionStorage;
  /** The command for one unattended turn. */
  buildPrintCommand(options: AgentCommandOptions): PrintCommand;
  /** The argv of the agent's own interface. Needed for `interactive()`. */
  buildInteractiveArgs?(options: AgentCommandOptions): string[];
  /** Called with each line of stdout, in order. */
  parseStreamLine(line: string): ParsedStreamEvent[];
  /** Reads the usage from a captured session. It overrides the stream's `usage`. */
  parseSessionUsage?(content: string): IterationUsage | undefined;
  /** Reads the context window from a captured session. It overrides the stream's. */
  parseSessionContextWindow?(content: string): ContextWindow | undefined;
}

export interface SessionTransfer {
  /** The folder that the session belongs to on the host. */
  hostCwd: string;
  /** The agent's working directory in the sandbox. */
  sandboxCwd: string;
  sessionId: string;
  handle: BindMountSandboxHandle;
  /** Set when the session is copied in to be forked. */
  forkSession?: boolean;
}

export interface HostSessionLookup {
  /** The session's file, or undefined if there is no such session. */
  readonly path: string | undefined;
  /** The folder that was searched. */
  readonly searchedRoot: string;
}

/** Where an agent keeps its sessions, and how they move in and out of a sandbox. */
export interface AgentSessionStorage {
  /** Copies a session from the sandbox to the host. */
  captureToHost(transfer: SessionTransfer): Promise<void>;
  /** Copies a session from the host into the sandbox. */
  resumeIntoSandbox(transfer: SessionTransfer): Promise<void>;
  /** The text of a session that was started in `cwd`, or undefined if there is none. */
  readHostSession(cwd: string, sessionId: string): Promise<string | undefined>;
  existsOnHost(cwd: string, sessionId: string): Promise<boolean>;
  hostSessionFilePath(cwd: string, sessionId: string): string | undefined;
  /** Finds a session, whichever folder it was started in. */
  findByIdOnHost(sessionId: string): Promise<HostSessionLookup>;
  /** Whether the agent can fork a session. Default true. */
  readonly canFork?: boolean;
}

/** Any string, with `Known` offered as completions. */
export type OpenString<Known extends string> = Known | (string & {});

/** An agent whose sessions can be resumed. */
export type ResumableAgent = AgentProvider & { readonly sessionStorage: AgentSessionStorage };

/** The options of every built-in agent. */
export interface AgentOptions {
  /** More arguments for the agent's command, one argv entry each. `interactive()` gets them too. */
  readonly extraArgs?: readonly string[];
  /** Environment variables for the agent. No name may also be in the sandbox provider's `env`. */
  readonly env?: Record<string, string>;
  /** Copies the session to the host after each iteration, for `resume`. Default true. */
  readonly captureSessions?: boolean;
}

export interface ClaudeCodeOptions extends AgentOptions {
  /** The reasoning effort, passed to the CLI unchecked. Default: the CLI's own. */
  readonly effort?: OpenString<"low" | "medium" | "high" | "xhigh" | "max">;
  /** Passed to the CLI unchecked, in place of the default `--dangerously-skip-permissions`. */
  readonly permissionMode?: OpenString<
    "default" | "acceptEdits" | "plan" | "auto" | "dontAsk" | "bypassPermissions"
  >;
  /** Where the host and the sandbox each keep sessions. Default `~/.claude/projects`. */
  readonly sessionStorage?: Readonly<{ hostProjectsDir?: string; sandboxProjectsDir?: string }>;
}

/** Claude Code. The `claude` command must be on the sandbox's `PATH`. */
export declare const claudeCode: (model: string, options?: ClaudeCodeOptions) => ResumableAgent;

export interface CodexOptions extends AgentOptions {
  /** The reasoning effort, unchecked. Default: the CLI's own. `interactive()` ignores it. */
  readonly effort?: OpenString<"low" | "medium" | "high" | "xhigh">;
  /**
   * With `auto_review`, Codex's reviewing agent answers requests for approval. With `user`, the
   * default, an unattended run asks for none.
   */
  readonly approvalsReviewer?: "user" | "auto_review";
  /** Where the host and the sandbox each keep sessions. Default `~/.codex/sessions`. */
  readonly sessionStorage?: Readonly<{ hostSessionsDir?: string; sandboxSessionsDir?: string }>;
}

/** OpenAI Codex. The `codex` command must be on the sandbox's `PATH`. */
export declare const codex: (model: string, options?: CodexOptions) => ResumableAgent;

export interface PiOptions extends AgentOptions {
  /** The reasoning effort, unchecked. Default: the CLI's own. `interactive()` ignores it. */
  readonly thinking?: OpenString<"off" | "minimal" | "low" | "medium" | "high" | "xhigh">;
  /** Where the host and the sandbox each keep sessions. Default `~/.pi/agent/sessions`. */
  readonly sessionStorage?: Readonly<{ hostSessionsDir?: string; sandboxSessionsDir?: string }>;
}

/** The pi coding agent. The `pi` command must be on the sandbox's `PATH`. */
export declare const pi: (model: string, options?: PiOptions) => ResumableAgent;

export interface CursorOptions extends AgentOptions {
  /** Where the host and the sandbox each keep sessions. Default `~/.cursor/chats`. */
  readonly sessionStorage?: Readonly<{ hostChatsDir?: string; sandboxChatsDir?: string }>;
}

/** Cursor, which can't fork a session. Its `agent` command must be on the sandbox's `PATH`. */
export declare const cursor: (model: string, options?: CursorOptions) => ResumableAgent;

export interface OpenCodeOptions extends AgentOptions {
  /** The model's variant, such as a level of effort. `interactive()` ignores it. */
  readonly variant?: string;
  /** Which of OpenCode's own agents to use, such as `plan`. */
  readonly agent?: string;
  readonly sessionStorage?: {
    /** Where exported sessions are kept. Default `~/.local/share/opencode/sandcastle-sessions`. */
    readonly hostSessionsDir?: string;
    /** Where a session is exported in the sandbox. Default: the sandbox's temporary folder. */
    readonly sandboxExportDir?: string;
  };
}

/** OpenCode. `model` is `provider/model`. `opencode` must be on the sandbox's `PATH`. */
export declare const opencode: (model: string, options?: OpenCodeOptions) => ResumableAgent;

export interface CopilotOptions extends AgentOptions {
  /** The reasoning effort, unchecked. Default: the CLI's own. `interactive()` ignores it. */
  readonly effort?: OpenString<"low" | "medium" | "high">;
  /** Where the host and the sandbox each keep sessions. Default `~/.copilot/session-state`. */
  readonly sessionStorage?: Readonly<{ hostSessionsDir?: string; sandboxSessionsDir?: string }>;
}

/** GitHub Copilot, which can't fork a session. `copilot` must be on the sandbox's `PATH`. */
export declare const copilot: (model: string, options?: CopilotOptions) => ResumableAgent;

export interface AcpOptions extends Omit<AgentOptions, "extraArgs"> {
  /** Shown in logs and errors. Use the agent's own, such as `gemini`: see `sessionDirs`. */
  readonly name: string;
  /** The shell command that starts the agent in its ACP mode, such as `gemini --acp`. */
  readonly command: string;
  /** The id of a method to `authenticate` with, for an agent that doesn't find its key by itself. */
  readonly authMethod?: string;
  /**
   * The folders, below the sandbox's home, in which the agent keeps its sessions. Default: `.<name>`,
   * and `<name>` in `.local/share`, `.local/state` and `.config`.
   */
  readonly sessionDirs?: readonly string[];
}

/** Any agent that speaks the Agent Client Protocol. It can't be used with `interactive()`. */
export declare const acp: (options: AcpOptions) => ResumableAgent;

/** The name of the folder in which Claude Code keeps the sessions started in `cwd`. */
export declare const encodeProjectPath: (cwd: string) => string;

/** Where a session's file belongs on the host. `projectsDir` defaults to `~/.claude/projects`. */
export declare const claudeHostSessionPath: (
  cwd: string,
  id: string,
  projectsDir?: string,
) => string;

/** Where a session's file belongs in a sandbox, with `/` separators on any host. */
export declare const claudeSandboxSessionPath: (
  cwd: string,
  id: string,
  projectsDir: string,
) => string;

/** Looks for a session in every project folder. `projectsDir` defaults to `~/.claude/projects`. */
export declare const findClaudeSessionOnHost: (
  id: string,
  projectsDir?: string,
) => Promise<HostSessionLookup>;

/** A session's text, with each `cwd` field that is exactly `fromCwd` changed to `toCwd`. */
export declare const transferClaudeSession: (
  jsonl: string,
  fromCwd: string,
  toCwd: string,
) => string;

/** Looks for a session in every date's folder. `sessionsDir` defaults to `~/.codex/sessions`. */
export declare const findCodexSessionOnHost: (
  id: string,
  sessionsDir?: string,
) => Promise<HostSessionLookup>;

/** A session's text, with each `cwd` field that is exactly `fromCwd` changed to `toCwd`. */
export declare const transferCodexSession: (
  jsonl: string,
  fromCwd: string,
  toCwd: string,
) => string;
