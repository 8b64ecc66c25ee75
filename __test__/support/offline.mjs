import { readFileSync } from "node:fs";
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

/** Starts the scripted model, and returns with it the variables that point the real CLI at it. */
export async function startOfflineModel(commands) {
  if (hasDefaultRoute()) {
    throw new Error("Refusing to start the real CLI: this network namespace has a default route");
  }
  const server = await startModelServer(commands);
  const env = {
    ANTHROPIC_BASE_URL: server.url,
    ANTHROPIC_API_KEY: "dummy",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    // Without it the CLI won't skip permission prompts as root.
    IS_SANDBOX: "1",
  };
  return { ...server, env };
}
