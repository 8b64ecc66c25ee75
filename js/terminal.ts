// Hands the script's stdin, stdout and stderr to an interactive session.
import { require } from "./addon.js";
import { binding, type Call, type Terminal } from "./binding.js";
import { unwrap } from "./outcome.js";

const STANDARD = { stdin: { fd: 0 }, stdout: { fd: 1 }, stderr: { fd: 2 } };

/** Pauses Node's stdin during `session`, and then gives it back the input that went unread. */
export async function withTerminal<T>(
  call: Call,
  session: (terminal: Terminal) => Promise<T>,
  streams: { stdin: unknown } = STANDARD,
): Promise<T> {
  const { isMainThread }: typeof import("node:worker_threads") = require("node:worker_threads");
  const usesProcessStdin =
    isMainThread && (streams === STANDARD || streams.stdin === process.stdin);
  const stdin = usesProcessStdin ? process.stdin : undefined;
  const wasFlowing = stdin?.readableFlowing === true;
  const terminal = unwrap(binding.openTerminal(call, streams, takeTypedAhead(stdin)));
  if (wasFlowing) stdin?.pause();
  try {
    return await session(terminal);
  } finally {
    const unread = terminal.takeUnread();
    if (unread.length > 0 && stdin?.readable) stdin.unshift(unread);
    if (wasFlowing) stdin?.resume();
  }
}

/** Input that Node has buffered and the script has not read, as an earlier session may leave. */
function takeTypedAhead(stdin: NodeJS.ReadStream | undefined): Buffer {
  if (!stdin?.isTTY || stdin.readableLength === 0) return Buffer.alloc(0);
  const keys = Buffer.from(stdin.read() ?? "");
  // Emptying the buffer makes Node read again, and only a change from flowing to paused stops it.
  stdin.resume().pause();
  return keys;
}
