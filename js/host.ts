// What the addon knows of this process: its working directory, environment and console.
import { fileURLToPath, pathToFileURL } from "node:url";
import { fs, require } from "./addon.js";
import { binding, type HostSnapshot, type NodeThread } from "./binding.js";
import { stopAtExit } from "./shutdown.js";

let thread: NodeThread | undefined;
let last: { cwd: string; names: string[]; values: unknown[]; host: HostSnapshot } | undefined;
stopAtExit(() => thread?.shutDown() ?? []);

/** A snapshot of the working directory and environment, reused until either changes. */
export function currentHost(): HostSnapshot {
  const { env } = process;
  const cwd = process.cwd();
  // `Object.keys` is slower: it looks each name up again, to see whether it is enumerable.
  const names = Object.getOwnPropertyNames(env);
  const values = names.map((name) => env[name]);
  if (last?.cwd !== cwd || !isSame(last.names, names) || !isSame(last.values, values)) {
    const variables = Object.entries(env).map(encode).join("");
    const sweeper = fileURLToPath(new URL("sweeper.js", import.meta.url));
    thread ??= new binding.NodeThread([process.execPath, ...pnpFlags(), sweeper], variables, write);
    last = { cwd, names, values, host: new binding.HostSnapshot(thread, cwd, variables) };
  }
  return last.host;
}

const isSame = (one: unknown[], other: unknown[]): boolean =>
  one.length === other.length && one.every((item, at) => item === other[at]);

/** The name and the value, each ended by a NUL: one string crosses far quicker than an object. */
function encode([name, value]: [string, unknown]): string {
  // A script that replaces `process.env` may put anything in it.
  const isValid = value !== undefined && !`${name}${String(value)}`.includes("\0");
  return isValid ? `${name}\0${String(value)}\0` : "";
}

/** Under Yarn Plug'n'Play the sweeper needs flags to find the addon's package. */
function pnpFlags(): string[] {
  if (!process.versions.pnp) return [];
  const runtime = require.resolve("pnpapi");
  const loader = runtime.replace(/\.c?js$/, ".loader.mjs");
  const esm = fs.existsSync(loader) ? ["--experimental-loader", pathToFileURL(loader).href] : [];
  return ["--require", runtime, ...esm];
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
    // A closed stdout or stderr must not stop an agent.
  }
}
