// This process, as the addon is shown it.
import { fileURLToPath } from "node:url";
import { binding, type Host, type NodeThread } from "./binding.js";
import { loaderFlags } from "./pnp.js";
import { stopAtExit } from "./shutdown.js";

let thread: NodeThread | undefined;
let last: { cwd: string; names: string[]; values: unknown[]; host: Host } | undefined;
stopAtExit(() => thread?.shutDown() ?? []);

/** Calls share a snapshot for as long as nothing in it changes. */
export function currentHost(): Host {
  const { env } = process;
  const cwd = process.cwd();
  // `Object.keys` would look each one up a second time, to leave out the hidden ones.
  const names = Object.getOwnPropertyNames(env);
  const values = names.map((name) => env[name]);
  if (last?.cwd !== cwd || !isSame(last.names, names) || !isSame(last.values, values)) {
    const variables = Object.entries(env).map(encode).join("");
    const sweeper = fileURLToPath(new URL("sweeper.js", import.meta.url));
    thread ??= new binding.NodeThread(
      [process.execPath, ...loaderFlags(), sweeper],
      variables,
      write,
    );
    last = { cwd, names, values, host: new binding.Host(thread, cwd, variables) };
  }
  return last.host;
}

const isSame = (one: unknown[], other: unknown[]): boolean =>
  one.length === other.length && one.every((item, at) => item === other[at]);

/** The name and the value, each ended by a NUL: one string crosses far quicker than an object. */
function encode([name, value]: [string, unknown]): string {
  // A script that replaces `process.env` may put anything in it.
  const isFit = value !== undefined && !`${name}${String(value)}`.includes("\0");
  return isFit ? `${name}\0${String(value)}\0` : "";
}

export function hasColour(): boolean {
  const { NO_COLOR, FORCE_COLOR, TERM } = process.env;
  if (FORCE_COLOR !== undefined) return !["0", "false"].includes(FORCE_COLOR);
  return !NO_COLOR && TERM !== "dumb" && process.stdout.isTTY === true;
}

/** Messages go through `console`, which a script may have silenced or sent to a logger. */
async function write([stream, text]: ["stdout" | "stderr" | "log", string]): Promise<void> {
  try {
    if (stream === "log") console.log(text);
    else if (stream === "stderr" && text.endsWith("\n")) console.error(text.slice(0, -1));
    else if (text) process[stream].write(text);
  } catch {
    // Nobody is reading, which is no reason to stop an agent.
  }
}
