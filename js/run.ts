// run() and interactive(), on the addon itself or on a handle.
import type * as Api from "../index.js";
import { binding, type Handle } from "./binding.js";
import { invokeTopLevel } from "./call.js";
import { toNativeOptions } from "./options.js";
import { OutputReader } from "./output.js";
import { withTerminal } from "./terminal.js";

type Options = Partial<Api.RunInput>;

/** Which kind of object a run is made on, which decides the fields of its result. */
type Level = "top" | "worktree" | "sandbox";

export async function runOn(
  target: Pick<Handle, "run">,
  level: Level,
  options: Options | undefined,
): Promise<Api.AgentRunResult> {
  const reader = new OutputReader(options?.output);
  const { tags, branch, preservedWorktreePath, ...result } = await invokeTopLevel(
    (call) => target.run(call, toNativeOptions(options, { output: reader.toNative() })),
    options?.signal,
  ).catch((error: unknown) => {
    throw reader.addCause(error);
  });

  const { sessionId: resumeSession, fallback } = result.iterations.at(-1) ?? {};
  // The session belongs to the agent that finished.
  const agent = fallback === undefined ? options?.agent : options?.retry?.fallback?.[fallback];
  const { promptFile: _file, promptArgs: _args, output: _output, ...inherited } = options ?? {};
  const continuation = (verb: "resume" | "fork") => async (prompt: string, overrides?: Options) => {
    if (!resumeSession) throw new Error(`Cannot ${verb}: no sessionId was captured by this run`);
    const fixed = { prompt, resumeSession, forkSession: verb === "fork", maxIterations: 1 };
    return runOn(target, level, { ...inherited, agent, ...overrides, ...fixed });
  };
  const canContinue = level === "top" || (resumeSession && agent?.sessionStorage);
  return {
    ...result,
    ...(level !== "sandbox" && { branch }),
    ...(level === "top" && { preservedWorktreePath }),
    ...(canContinue && { resume: continuation("resume"), fork: continuation("fork") }),
    ...reader.fields(tags),
  };
}

export function interactiveOn(
  target: Pick<Handle, "interactive">,
  options: Partial<Api.AgentCallOptions> | undefined,
): Promise<Api.InteractiveResult> {
  return invokeTopLevel(
    (call) => withTerminal(call, (tty) => target.interactive(call, toNativeOptions(options), tty)),
    options?.signal,
  );
}

export const run = ((options: Options) => runOn(binding, "top", options)) as typeof Api.run;

export const interactive: typeof Api.interactive = (options) => interactiveOn(binding, options);
