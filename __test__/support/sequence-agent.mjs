// An agent that does something different on each turn.
import { emit, shellAgent } from "./shell-agent.mjs";

/**
 * An agent that runs the next of `scripts` each time it is started, in a session `s<n>` that it
 * keeps when resumed. `requests` records the arguments of each `buildPrintCommand`.
 */
export function sequenceAgent(scripts, { canResume = true } = {}) {
  const requests = [];
  const nothing = async () => {};
  const agent = shellAgent("", {
    buildPrintCommand(request) {
      const script = scripts[requests.push(request) - 1] ?? "echo 'no script is left' >&2; exit 9";
      const sessionId = (!request.forkSession && request.resumeSession) || `s${requests.length}`;
      return { command: `${emit({ type: "session_id", sessionId })}; ${script}` };
    },
    sessionStorage: canResume ? { captureToHost: nothing, resumeIntoSandbox: nothing } : undefined,
  });
  return { agent, requests };
}
