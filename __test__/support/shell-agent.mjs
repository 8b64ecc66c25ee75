// An agent that is a shell script, and shell snippets for it.

export const COMPLETE = "<promise>COMPLETE</promise>";

export const quote = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/**
 * An agent that is a shell script. The prompt is its stdin, or `$1` in an interactive session.
 * A JSON line is a stream event as it stands; any other line is text.
 */
export function shellAgent(script, overrides = {}) {
  return {
    name: "shell",
    env: {},
    captureSessions: false,
    buildPrintCommand: ({ prompt }) => ({ command: script, stdin: prompt }),
    buildInteractiveArgs: ({ prompt }) => ["sh", "-c", script, "agent", prompt],
    parseStreamLine: (line) =>
      line.startsWith('{"type"') ? [JSON.parse(line)] : [{ type: "text", text: `${line}\n` }],
    ...overrides,
  };
}

/** Shell that prints stream events for {@link shellAgent}. */
export const emit = (...events) =>
  `printf '%s\\n' ${events.map((event) => quote(JSON.stringify(event))).join(" ")}`;

/** Shell that commits one file, with its name as the subject. The shell expands both arguments. */
export const commit = (name, content = name) =>
  `echo "${content}" >"${name}" && git add "${name}" && git commit -qm "${name}"`;

/** Shell that sets `$n` to the number of times it has run. */
export const count = (file) => `echo >>${file}; n=$(($(wc -l <${file})))`;
