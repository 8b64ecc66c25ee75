// This process, as the addon is shown it.
import { fileURLToPath } from "node:url";
import { binding, type Host, type Realm } from "./binding.js";
import { stopAtExit } from "./shutdown.js";

let realm: Realm | undefined;
let last: { cwd: string; variables: string; host: Host } | undefined;
stopAtExit(() => realm?.shutDown() ?? []);

/** Calls share a snapshot for as long as nothing in it changes. */
export function currentHost(): Host {
  const [cwd, variables] = [process.cwd(), currentVariables()];
  if (last?.cwd !== cwd || last.variables !== variables) {
    const sweeper = fileURLToPath(new URL("sweeper.js", import.meta.url));
    realm ??= new binding.Realm([process.execPath, sweeper], variables, write);
    last = { cwd, variables, host: new binding.Host(realm, cwd, variables) };
  }
  return last.host;
}

/** Names and values, each ended by a NUL: one string crosses far quicker than an object. */
function currentVariables(): string {
  const { env } = process;
  let text = "";
  // `Object.keys` would look each one up a second time.
  for (const name of Object.getOwnPropertyNames(env)) {
    // A script that replaces `process.env` may put anything in it.
    const value: unknown = env[name];
    if (value === undefined || name.includes("\0") || String(value).includes("\0")) continue;
    text += `${name}\0${String(value)}\0`;
  }
  return text;
}

export function hasColour(): boolean {
  const { NO_COLOR, FORCE_COLOR, TERM } = process.env;
  if (FORCE_COLOR !== undefined) return !["0", "false"].includes(FORCE_COLOR);
  return !NO_COLOR && TERM !== "dumb" && process.stdout.isTTY === true;
}

async function write([stream, text]: ["stdout" | "stderr", string]): Promise<void> {
  try {
    if (text) process[stream].write(text);
  } catch {
    // Nobody is reading, which is no reason to stop an agent.
  }
}
