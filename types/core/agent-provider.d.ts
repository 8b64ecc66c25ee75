// What an agent provider is.
import type { ContextWindow, IterationUsage } from "./results.js";
import type { BindMountSandboxHandle } from "./sandbox-provider.js";

export interface AgentCommandOptions {
  readonly prompt: string;
  /** True but for an interactive session on the host. */
  readonly dangerouslySkipPermissions: boolean;
  readonly resumeSession?: string;
  /** Means nothing without `resumeSession`. */
  readonly forkSession?: boolean;
  /** What is left of the run's `budget.usd`, for a CLI that can stop itself. */
  readonly maxBudgetUsd?: number;
}

export interface PrintCommand {
  /** Run by a shell in the sandbox's worktree. */
  readonly command: string;
  readonly stdin?: string;
}

/**
 * Of each kind but `text` and `tool_call`, the last one wins, though `totalUsage` sums each
 * `usage`. An `error` fails the run, unless a later `result` has `recovered`.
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
  readonly name: string;
  /** May share no key with the sandbox provider's `env`. */
  readonly env: Record<string, string>;
  /** Whether to copy the session out of the sandbox after each iteration. */
  readonly captureSessions: boolean;
  /** Needed for resume, fork and output retries. */
  readonly sessionStorage?: AgentSessionStorage;
  /** The command for one unattended iteration. */
  buildPrintCommand(options: AgentCommandOptions): PrintCommand;
  /** The argv of the agent's own interface. Needed for `interactive()`. */
  buildInteractiveArgs?(options: AgentCommandOptions): string[];
  /** Called with each line of stdout, in order. */
  parseStreamLine(line: string): ParsedStreamEvent[];
  /** Reads a captured session. What it returns wins over the stream's value. */
  parseSessionUsage?(content: string): IterationUsage | undefined;
  /** Reads a captured session. What it returns wins over the stream's value. */
  parseSessionContextWindow?(content: string): ContextWindow | undefined;
}

export interface SessionTransfer {
  hostCwd: string;
  sandboxCwd: string;
  sessionId: string;
  handle: BindMountSandboxHandle;
  /** Set when the session goes in to be forked. */
  forkSession?: boolean;
}

export interface HostSessionLookup {
  /** Undefined if there is no such session. */
  readonly path: string | undefined;
  readonly searchedRoot: string;
}

/** Where an agent keeps its sessions, and how they move in and out of a sandbox. */
export interface AgentSessionStorage {
  captureToHost(transfer: SessionTransfer): Promise<void>;
  resumeIntoSandbox(transfer: SessionTransfer): Promise<void>;
  readHostSession(cwd: string, sessionId: string): Promise<string | undefined>;
  existsOnHost(cwd: string, sessionId: string): Promise<boolean>;
  hostSessionFilePath(cwd: string, sessionId: string): string | undefined;
  /** Looks for the session whatever folder it was started in. */
  findByIdOnHost(sessionId: string): Promise<HostSessionLookup>;
  /** Default true. */
  readonly canFork?: boolean;
}
