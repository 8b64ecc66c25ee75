// `acp()` over a fake agent.
import { copyFileSync } from "node:fs";
import { acp } from "@ai-hero/sandcastle";
import { lines } from "../assertions.mjs";

/** `prompts` maps text in a prompt to the steps that answer it. The last that matches wins. */
export function fakeAcp(s, prompts, config = {}, options = {}) {
  copyFileSync(new URL("./agent.cjs", import.meta.url), s.file("acp.cjs"));
  const env = { ACP_CONFIG: JSON.stringify({ prompts, ...config }), ACP_LOG: s.file("acp.log") };
  return acp({ name: "fake", command: `node ${s.file("acp.cjs")}`, env, ...options });
}

/** The parameters of each `method` that the agent has been sent. */
export const received = (s, method) =>
  lines(s.read(s.file("acp.log")))
    .map((line) => JSON.parse(line))
    .filter((message) => message.method === method)
    .map(({ params }) => params);
