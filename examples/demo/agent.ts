// An agent that plays a script in Claude Code's output format, so the demo needs no key. Its words,
// tokens and costs are made up. Its commits are real.
import { type AgentProvider, claudeCode } from "@ai-hero/sandcastle";

const quote = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;
const print = (line: object) => `printf '%s\\n' ${quote(JSON.stringify(line))}`;
const message = (block: object) => print({ type: "assistant", message: { content: [block] } });

export const say = (text: string) => message({ type: "text", text: `${text}\n` });

/** Shows `command` as a tool call, and runs it. */
export const shell = (command: string) =>
  `${message({ type: "tool_use", name: "Bash", input: { command } })}; { ${command}; } >&2`;

export const write = (path: string, text: string) => `printf '%s\\n' ${quote(text)} >${path}`;

export const commit = (subject: string) => shell(`git add -A && git commit -qm ${quote(subject)}`);

export function finish(usd: number, error?: string): string {
  const usage = {
    input_tokens: Math.round(usd * 900),
    cache_creation_input_tokens: Math.round(usd * 38_000),
    cache_read_input_tokens: Math.round(usd * 710_000),
    output_tokens: Math.round(usd * 14_000),
  };
  const result = error ?? "<promise>COMPLETE</promise>";
  return print({ type: "result", is_error: Boolean(error), result, usage, total_cost_usd: usd });
}

/** Each turn plays the next list of steps, with a pause of `seconds` before each step. */
export function scriptedAgent(turns: string[][], seconds: number): AgentProvider {
  let turn = 0;
  return {
    ...claudeCode("scripted"),
    sessionStorage: undefined,
    buildPrintCommand() {
      const steps = turns[Math.min(turn++, turns.length - 1)] ?? [];
      return { command: steps.map((step) => `sleep ${seconds}\n${step}\n`).join("") };
    },
  };
}
