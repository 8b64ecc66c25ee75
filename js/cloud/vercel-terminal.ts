// Connects the user's terminal to a Vercel PTY. The SDK gives only a WebSocket's address. Binary
// messages are keys and output; text messages are JSON that starts, resizes or ends the program.
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import type { ReadStream, WriteStream } from "node:tty";
import type { Session } from "@vercel/sandbox";
import type * as Api from "../../index.js";

/** The PTY's server may still be starting when its address is given out. */
const CONNECT_DELAYS_MS = [100, 300, 1000, 2000];

const END_OF_INPUT = Buffer.from([4]);

export type SocketClass = typeof WebSocket;
type Pty = Pick<Session, "openInteractive">;

/** Node has a WebSocket from version 22. Older versions use the one in the SDK's undici. */
export function findWebSocket(sdkPath: string): SocketClass | undefined {
  try {
    return globalThis.WebSocket ?? createRequire(sdkPath)("undici").WebSocket;
  } catch {
    return undefined;
  }
}

async function connect(Socket: SocketClass, pty: Pty, signal?: AbortSignal): Promise<WebSocket> {
  const { url, token } = await pty.openInteractive({ signal });
  const address = new URL(url);
  address.searchParams.set("token", token);
  for (const delay of [0, ...CONNECT_DELAYS_MS]) {
    await sleep(delay, undefined, { signal });
    const socket = new Socket(address);
    socket.binaryType = "arraybuffer";
    signal?.addEventListener("abort", () => socket.close());
    const isOpen = await new Promise((resolve) => {
      socket.onopen = () => resolve(true);
      socket.onerror = () => resolve(false);
    });
    if (isOpen) return socket;
  }
  throw new Error(`could not connect to the sandbox's terminal at ${address.host}`);
}

export async function runOnTerminal(
  Socket: SocketClass,
  pty: Pty,
  [command, ...args]: string[],
  env: Record<string, string>,
  { stdin, stdout, signal }: Api.InteractiveExecOptions,
): Promise<void> {
  const socket = await connect(Socket, pty, signal);
  signal?.throwIfAborted();
  const screen = stdout as Partial<WriteStream>;
  const send = (data: string | Buffer): void => {
    if (socket.readyState === socket.OPEN) socket.send(data);
  };
  const sendWithSize = (message: object): void =>
    send(JSON.stringify({ ...message, cols: screen.columns || 80, rows: screen.rows || 24 }));
  const resize = (): void => sendWithSize({ type: "resize" });

  const variables = Object.entries({ TERM: process.env.TERM ?? "xterm-256color", ...env });
  sendWithSize({ type: "start", command, args, cwd: "/", env: variables.map((v) => v.join("=")) });
  stdout.on("resize", resize);
  const restoreStdin = forwardKeys(stdin as ReadStream, send);
  await new Promise<void>((resolve) => {
    // Called directly on exit and abort, since `onclose` waits for the server.
    const end = (): void => {
      socket.onmessage = socket.onclose = socket.onerror = null;
      signal?.removeEventListener("abort", end);
      stdout.off("resize", resize);
      restoreStdin();
      socket.close();
      resolve();
    };
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") stdout.write(Buffer.from(data));
      else if (/"type"\s*:\s*"exit"/.test(data)) end();
    };
    socket.onclose = socket.onerror = end;
    signal?.addEventListener("abort", end);
  });
}

/** Sends keys as they are typed. Returns a function that leaves `stdin` as it was found. */
function forwardKeys(stdin: ReadStream, send: (keys: Buffer) => void): () => void {
  const { isRaw, readableFlowing } = stdin;
  let isMidLine = false;
  const onData = (chunk: Buffer | string): void => {
    const keys = Buffer.from(chunk);
    isMidLine = keys.at(-1) !== 0x0a;
    send(keys);
  };
  // A PTY can't be half closed. In the middle of a line, the first Ctrl-D only sends that line.
  const onEnd = (): void => {
    if (isMidLine) send(END_OF_INPUT);
    send(END_OF_INPUT);
  };
  // `setRawMode` emits `error` if the terminal has hung up.
  const ignore = (): void => {};

  stdin.on("error", ignore).on("data", onData).on("end", onEnd);
  if (stdin.isTTY) stdin.setRawMode(true);
  if (stdin.readableEnded) onEnd();
  stdin.resume();
  return () => {
    if (stdin.isTTY) stdin.setRawMode(isRaw);
    stdin.off("error", ignore).off("data", onData).off("end", onEnd);
    if (readableFlowing) return;
    stdin.pause();
    // Undo the explicit pause, so that a later `data` listener still starts the stream.
    Object.assign(stdin, { readableFlowing });
  };
}
