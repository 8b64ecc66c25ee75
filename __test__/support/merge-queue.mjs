// Runs that wait in the merge queue until a test lets their checks end.
import { run } from "@ai-hero/sandcastle";
import { lines, until } from "./assertions.mjs";
import { job, verified } from "./jobs.mjs";
import { commit } from "./shell-agent.mjs";

/** A check that lists the work that it sees, waits for its gate, and fails on the file `bad`. */
export function gatedCheck(s, name, { concurrency = 8, also = ":", ...more } = {}) {
  const [gate, log] = [s.gate(name), s.file(`${name}.checks`)];
  const command = `ls | grep -v README | xargs >>${log}; ${also}; ${gate.wait}; test ! -e bad`;
  return {
    ...gate,
    options: verified(command, { concurrency, ...more }),
    checks: () => (s.exists(log) ? lines(s.read(log)) : []),
  };
}

/** Starts a run that commits the file `name`, and waits until it has joined the queue. */
export async function enqueue(
  s,
  name,
  { script = commit(name), check, until: phrase, ...options } = {},
) {
  const [gated, events] = [gatedCheck(s, name, check), []];
  const onEvent = (event) => events.push(event);
  const done = run(job(script, { ...gated.options, onEvent, ...options }));
  done.catch(() => {});
  const said = (text) =>
    until(`${name} to say ${text}`, () => JSON.stringify(events).includes(text));
  await (phrase ? said(phrase) : gated.reached(done));
  const verdicts = () => events.filter(({ type }) => type === "checked").map((it) => it.passed);
  return { ...gated, done, said, verdicts };
}

export const WAITING = "Waiting for the runs ahead";

export const filesOf = (s, ref) =>
  lines(s.git("ls-tree", "--name-only", ref)).filter((name) => name !== "README.md");
