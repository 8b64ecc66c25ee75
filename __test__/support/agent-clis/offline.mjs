// Starts a real CLI's provider against the scripted model, only where there is no network.
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { quote } from "../shell-agent.mjs";
import { allClis } from "./catalog.mjs";
import { startModelServer } from "./model-server.mjs";

const table = (name) =>
  readFileSync(`/proc/self/net/${name}`, "utf8")
    .split("\n")
    .map((row) => row.trim().split(/\s+/));

function hasDefaultRoute() {
  if (table("route").some((row) => row[1] === "00000000" && row[7] === "00000000")) return true;
  try {
    // The kernel lists a rejecting default route on lo in every namespace.
    return table("ipv6_route").some((row) => row[1] === "00" && row[9] !== "lo");
  } catch (error) {
    if (error.code === "ENOENT") return false;
    throw error;
  }
}

/** Starts the scripted model, and returns with it an `agent` and the `hooks` that configure it. */
export async function startOfflineAgent(name, script, options = {}) {
  if (hasDefaultRoute()) {
    throw new Error("Refusing to start the real CLI: this network namespace has a default route");
  }
  const server = await startModelServer(script);
  const { factory, model, env, files } = allClis[name];
  const onSandboxReady = Object.entries(files?.(server.url) ?? {}).map(([path, text]) => ({
    command: `mkdir -p ~/${dirname(path)} && echo ${quote(text)} >~/${path}`,
  }));
  const agent = factory(model, { ...options, env: { ...env(server.url), ...options.env } });
  return { ...server, agent, hooks: { sandbox: { onSandboxReady } } };
}
