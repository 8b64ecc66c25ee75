// The built-in agents.
import type { AgentProvider, AgentSessionStorage, HostSessionLookup } from "./agent-provider.js";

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
  /**
   * Where sessions are kept on the host and in the sandbox. Default `~/.claude/projects` in both.
   */
  readonly sessionStorage?: {
    readonly hostProjectsDir?: string;
    readonly sandboxProjectsDir?: string;
  };
}

/** Claude Code. The `claude` command must be on the sandbox's `PATH`. */
export declare const claudeCode: (model: string, options?: ClaudeCodeOptions) => ResumableAgent;

export interface CodexOptions extends AgentOptions {
  /**
   * The reasoning effort, passed to the CLI unchecked. Default: the CLI's own. `interactive()`
   * ignores it.
   */
  readonly effort?: OpenString<"low" | "medium" | "high" | "xhigh">;
  /**
   * With `auto_review`, Codex's reviewing agent answers requests for approval. With `user`, the
   * default, an unattended run asks for none.
   */
  readonly approvalsReviewer?: "user" | "auto_review";
  /**
   * Where sessions are kept on the host and in the sandbox. Default `~/.codex/sessions` in both.
   */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** OpenAI Codex. The `codex` command must be on the sandbox's `PATH`. */
export declare const codex: (model: string, options?: CodexOptions) => ResumableAgent;

export interface PiOptions extends AgentOptions {
  /**
   * The reasoning effort, passed to the CLI unchecked. Default: the CLI's own. `interactive()`
   * ignores it.
   */
  readonly thinking?: OpenString<"off" | "minimal" | "low" | "medium" | "high" | "xhigh">;
  /**
   * Where sessions are kept on the host and in the sandbox. Default `~/.pi/agent/sessions` in both.
   */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** The pi coding agent. The `pi` command must be on the sandbox's `PATH`. */
export declare const pi: (model: string, options?: PiOptions) => ResumableAgent;

export interface CursorOptions extends AgentOptions {
  /** Where sessions are kept on the host and in the sandbox. Default `~/.cursor/chats` in both. */
  readonly sessionStorage?: {
    readonly hostChatsDir?: string;
    readonly sandboxChatsDir?: string;
  };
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

/** OpenCode. `model` is `provider/model`. The `opencode` command must be on the sandbox's `PATH`. */
export declare const opencode: (model: string, options?: OpenCodeOptions) => ResumableAgent;

export interface CopilotOptions extends AgentOptions {
  /**
   * The reasoning effort, passed to the CLI unchecked. Default: the CLI's own. `interactive()`
   * ignores it.
   */
  readonly effort?: OpenString<"low" | "medium" | "high">;
  /**
   * Where sessions are kept on the host and in the sandbox. Default `~/.copilot/session-state` in
   * both.
   */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** GitHub Copilot, which can't fork a session. `copilot` must be on the sandbox's `PATH`. */
export declare const copilot: (model: string, options?: CopilotOptions) => ResumableAgent;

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
