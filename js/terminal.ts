// Lending the script's standard streams to an interactive session.
import { require } from "./addon.js";
import { binding, type Call, type Terminal } from "./binding.js";
import { unwrap } from "./outcome.js";

const STANDARD = { stdin: { fd: 0 }, stdout: { fd: 1 }, stderr: { fd: 2 } };

/** Node stops reading stdin for the session, and afterwards gets the keys that went unused. */
export async function withTerminal<T>(
  call: Call,
  session: (terminal: Terminal) => Promise<T>,
  streams: { stdin: unknown } = STANDARD,
): Promise<T> {
  const { isMainThread }: typeof import("node:worker_threads") = require("node:worker_threads");
  const isOwn = isMainThread && (streams === STANDARD || streams.stdin === process.stdin);
  const stdin = isOwn ? process.stdin : undefined;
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

/** Keys that Node has read and the script has not, such as those left by an earlier session. */
function takeTypedAhead(stdin: NodeJS.ReadStream | undefined): Buffer {
  if (!stdin?.isTTY || stdin.readableLength === 0) return Buffer.alloc(0);
  const keys = Buffer.from(stdin.read() ?? "");
  // Emptying the buffer sets Node reading again, and only a change to paused stops that.
  stdin.resume().pause();
  return keys;
}
