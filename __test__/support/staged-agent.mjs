import { emit, shellAgent } from "./agents.mjs";

/**
 * An agent that runs the next of `scripts` each time it is started, in a session `s<n>` that it
 * keeps when resumed. `asks` records what it was asked.
 */
export function stagedAgent(scripts, { canResume = true } = {}) {
  const asks = [];
  const nothing = async () => {};
  const agent = shellAgent("", {
    buildPrintCommand(ask) {
      const script = scripts[asks.push(ask) - 1] ?? "echo 'no script is left' >&2; exit 9";
      const sessionId = (!ask.forkSession && ask.resumeSession) || `s${asks.length}`;
      return { command: `${emit({ type: "session_id", sessionId })}; ${script}` };
    },
    sessionStorage: canResume ? { captureToHost: nothing, resumeIntoSandbox: nothing } : undefined,
  });
  return { agent, asks };
}
