// What an adapter must offer of its cloud. The rest of a sandbox handle is built on this.
import type * as Api from "../../index.js";

export type Stream = "stdout" | "stderr";

export interface RunOptions {
  sudo?: boolean;
  /** Aborted once no more output is wanted. It doesn't stop the program. */
  signal: AbortSignal;
  onOutput(stream: Stream, text: string): void;
}

export interface Machine {
  id: string;
  workspace(): Promise<string>;
  /** Starts a program, and passes on its output until that ends. Only plain text need survive. */
  run(argv: string[], options: RunOptions): Promise<void>;
  upload(path: string, content: Buffer): Promise<void>;
  download(path: string): Promise<Buffer>;
  /** Runs a program on a PTY until it ends. */
  attach?(argv: string[], options: Api.InteractiveExecOptions): Promise<void>;
  destroy(): Promise<void>;
}

/** One attempt to get a machine. */
export interface Order {
  start(): Promise<Machine>;
  /** The machine, if `start` failed and yet made one. */
  findStray(): Promise<Machine | undefined>;
  /** Ends the SDK's own connections. */
  disconnect?(): Promise<void>;
}

/** The HTTP status behind either SDK's error. */
export function statusOf(error: unknown): number | undefined {
  const failure = error as { statusCode?: number; response?: { status?: number } } | undefined;
  return failure?.statusCode ?? failure?.response?.status;
}

export const isGone = (error: unknown): boolean => [404, 410].includes(statusOf(error) ?? 0);
