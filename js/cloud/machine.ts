// The interface that each cloud's SDK adapter implements. Rust builds the sandbox on top of it.
import type * as Api from "../../index.js";

export type Stream = "stdout" | "stderr";

export interface RunOptions {
  sudo: boolean;
  hasStdin: boolean;
  /** Aborted once no more output is wanted. It doesn't kill the program. */
  signal: AbortSignal;
  /** Calls `write` with each line for stdin. It settles only if a write fails. */
  feedStdin(write: (line: string) => Promise<void>): Promise<never>;
  onOutput(stream: Stream, text: string): void;
}

export interface Machine {
  id: string;
  workspace(): Promise<string>;
  /** Starts a program, and resolves when its output ends. Only lines of text have to arrive intact. */
  run(argv: string[], options: RunOptions): Promise<void>;
  upload(path: string, content: Buffer): Promise<void>;
  download(path: string): Promise<Buffer>;
  /** Runs a program on a PTY until it ends. */
  attach?(argv: string[], options: Api.InteractiveExecOptions): Promise<void>;
  destroy(): Promise<void>;
}

/** A request for one machine, ready to send. */
export interface CreateRequest {
  /** Whether the SDK can write to a running program's stdin. */
  streamsStdin: boolean;
  create(): Promise<Machine>;
  /** Finds a machine that a failed `create` left behind. */
  find(): Promise<Machine | undefined>;
  /** Closes the SDK's own connections. */
  disconnect?(): Promise<void>;
}

/** The HTTP status of either SDK's error, or 0. */
export function statusOf(error: unknown): number {
  const failure = error as { statusCode?: number; response?: { status?: number } } | undefined;
  return failure?.statusCode ?? failure?.response?.status ?? 0;
}
