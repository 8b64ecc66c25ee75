// The built-in agents.
import type { AgentProvider, AgentSessionStorage, HostSessionLookup } from "./agent-provider.js";

/** Any string, with `Known` offered as completions. */
export type OpenString<Known extends string> = Known | (string & {});

export type ResumableAgent = AgentProvider & { readonly sessionStorage: AgentSessionStorage };

/** What every built-in agent takes. */
export interface AgentOptions {
  /** More arguments for the agent's command, one argv entry each. `interactive()` gets them too. */
  readonly extraArgs?: readonly string[];
  readonly env?: Record<string, string>;
  /** Whether to copy the session out of the sandbox after each iteration. Default true. */
  readonly captureSessions?: boolean;
}

export interface ClaudeCodeOptions extends AgentOptions {
  /** Passed on unchecked. */
  readonly effort?: OpenString<"low" | "medium" | "high" | "xhigh" | "max">;
  /** Passed on unchecked, in place of `--dangerously-skip-permissions`. */
  readonly permissionMode?: OpenString<
    "default" | "acceptEdits" | "plan" | "auto" | "dontAsk" | "bypassPermissions"
  >;
  /** Both default to `.claude/projects` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostProjectsDir?: string;
    readonly sandboxProjectsDir?: string;
  };
}

/** Claude Code. The `claude` command must be on the sandbox's `PATH`. */
export declare const claudeCode: (model: string, options?: ClaudeCodeOptions) => ResumableAgent;

export interface CodexOptions extends AgentOptions {
  /** Passed on unchecked. Not used by `interactive()`. */
  readonly effort?: OpenString<"low" | "medium" | "high" | "xhigh">;
  /**
   * With `auto_review`, Codex's reviewing agent answers requests for approval. With `user`, the
   * default, an unattended run asks for none.
   */
  readonly approvalsReviewer?: "user" | "auto_review";
  /** Both default to `.codex/sessions` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** OpenAI Codex. The `codex` command must be on the sandbox's `PATH`. */
export declare const codex: (model: string, options?: CodexOptions) => ResumableAgent;

export interface PiOptions extends AgentOptions {
  /** Passed on unchecked. Not used by `interactive()`. */
  readonly thinking?: OpenString<"off" | "minimal" | "low" | "medium" | "high" | "xhigh">;
  /** Both default to `.pi/agent/sessions` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostSessionsDir?: string;
    readonly sandboxSessionsDir?: string;
  };
}

/** The pi coding agent. The `pi` command must be on the sandbox's `PATH`. */
export declare const pi: (model: string, options?: PiOptions) => ResumableAgent;

export interface CursorOptions extends AgentOptions {
  /** Both default to `.cursor/chats` under that side's home folder. */
  readonly sessionStorage?: {
    readonly hostChatsDir?: string;
    readonly sandboxChatsDir?: string;
  };
}

/** Cursor, which can't fork a session. Its `agent` command must be on the sandbox's `PATH`. */
export declare const cursor: (model: string, options?: CursorOptions) => ResumableAgent;

export interface OpenCodeOptions extends AgentOptions {
  /** The model's variant, such as a level of effort. Not used by `interactive()`. */
  readonly variant?: string;
  /** Which of OpenCode's own agents to use, such as `plan`. */
  readonly agent?: string;
  readonly sessionStorage?: {
    /** Where exported sessions are kept. Default `~/.local/share/opencode/sandcastle-sessions`. */
    readonly hostSessionsDir?: string;
    /** Where they pass through. Default: the sandbox's temporary folder. */
    readonly sandboxExportDir?: string;
  };
}

/** OpenCode. `model` is `provider/model`. The `opencode` command must be on the sandbox's `PATH`. */
export declare const opencode: (model: string, options?: OpenCodeOptions) => ResumableAgent;

export interface CopilotOptions extends AgentOptions {
  /** Passed on unchecked. Not used by `interactive()`. */
  readonly effort?: OpenString<"low" | "medium" | "high">;
  /** Both default to `.copilot/session-state` under that side's home folder. */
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

/** Looks for a session under every date. `sessionsDir` defaults to `~/.codex/sessions`. */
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
