// The interface of agent providers.
import type { ContextWindow, IterationUsage } from "./results.js";
import type { BindMountSandboxHandle } from "./sandbox-provider.js";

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
