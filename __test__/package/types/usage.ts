// Type-checked by types.test.mjs, and never run.
import {
  AgentError,
  type AgentProvider,
  type BindMountSandboxHandle,
  claudeCode,
  createBindMountSandboxProvider,
  createSandbox,
  createWorktree,
  docker,
  HookTimeoutError,
  type InteractiveOptions,
  interactive,
  noSandbox,
  Output,
  type RunOptions,
  type RunResult,
  run,
  type Sandbox,
  SandcastleError,
  type StandardSchemaV1,
  StructuredOutputError,
} from "@ai-hero/sandcastle";
import * as dockerEntry from "@ai-hero/sandcastle/sandboxes/docker";
import * as noSandboxEntry from "@ai-hero/sandcastle/sandboxes/no-sandbox";

/** Unlike `satisfies`, this refuses `any` and `never`. */
type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): {
  is<Expected>(same: Same<Actual, Expected>): void;
};

interface Plan {
  steps: string[];
}
declare const schema: StandardSchemaV1<unknown, Plan>;

const agent = claudeCode("model", { effort: "a-new-level", extraArgs: ["--max-turns", "3"] });
const sandbox = docker({ capDrop: ["NET_RAW", "SYS_TIME", "SETUID"], cpus: 0.5 });
const base = { agent, sandbox, prompt: "go" };
const object = Output.object({ tag: "plan", schema });
const string = Output.string({ tag: "title", maxRetries: 1 });

export function entryPoints() {
  typeOf(dockerEntry.docker).is<typeof docker>(true);
  typeOf(noSandboxEntry.noSandbox).is<typeof noSandbox>(true);
  typeOf(dockerEntry.defaultImageName("/repo")).is<string>(true);
  // @ts-expect-error capabilities have no prefix
  docker({ capDrop: ["CAP_NET_RAW"] });
}

export async function outputOfRun() {
  typeOf((await run({ ...base, output: object })).output).is<Plan>(true);
  typeOf((await run({ ...base, output: string })).output).is<string>(true);
  const tagged = await run({ ...base, maxIterations: 3, output: { tags: ["a", "b"] } });
  typeOf(tagged.structured).is<Record<"a" | "b", string>>(true);
  // @ts-expect-error tags give `structured`
  tagged.output;

  const plain = await run(base);
  typeOf(plain).is<RunResult>(true);
  typeOf((await plain.resume?.("more", { output: object }))?.output).is<Plan | undefined>(true);
  // @ts-expect-error a continuation doesn't inherit the output
  (await tagged.resume?.("more"))?.structured;
  // @ts-expect-error a continuation keeps its agent
  await plain.fork?.("more", { agent });
}

export async function outputOfHandles() {
  await using box = await createSandbox({ branch: "b", sandbox, trustRepoGitDrivers: true });
  typeOf((await box.run({ agent, output: object })).output).is<Plan>(true);
  typeOf((await box.run({ agent, output: string })).output).is<string>(true);
  const plain = await box.run({ agent, env: { A: "1" } });
  // @ts-expect-error none was asked for
  plain.output;
  const forked = await plain.fork?.("more", { output: { tags: ["a"] } });
  typeOf(forked?.structured).is<Record<"a", string> | undefined>(true);
  await box.exec("true", { signal: AbortSignal.abort() });
  await box.interactive({ agent, env: { A: "1" } });

  await using worktree = await createWorktree({ branchStrategy: "merge-to-head" });
  const tagged = await worktree.run({ ...base, output: { tags: ["a"], maxRetries: 2 } });
  typeOf(tagged.structured).is<Record<"a", string>>(true);
  typeOf((await tagged.resume?.("more", { output: string }))?.output).is<string | undefined>(true);
  // @ts-expect-error it has no default sandbox
  await worktree.run({ agent, prompt: "go" });
}

export async function branchStrategies() {
  const result = await run({ ...base, branchStrategy: "merge-to-head", maxParallel: 4 });
  await result.fork?.("more", { branchStrategy: "head" });
  await interactive({ agent, branchStrategy: "head", timeouts: { worktreeCreateMs: 1000 } });
  // @ts-expect-error this one needs a name, so it has no short form
  await run({ ...base, branchStrategy: "branch" });
  // @ts-expect-error `head` has no worktree
  await createWorktree({ branchStrategy: "head" });
}

export function optionsStayNarrow(options: RunOptions, derived: Parameters<typeof run>[0]) {
  return [options, derived].map((each) => [each.branchStrategy?.type, each.output?.tag]);
}

export function mocksNeedNoOutput(box: Sandbox) {
  const empty = { iterations: [], stdout: "", commits: [], branch: "main" };
  const result: RunResult = { ...empty, resume: async (stdout) => ({ ...empty, stdout }) };
  const fake: Sandbox = { ...box, run: async ({ agent }) => ({ ...empty, stdout: agent.name }) };
  const wrapped: Sandbox = { ...box, run: (options) => box.run(options) };
  const session: typeof interactive = async (_: InteractiveOptions) => ({ ...empty, exitCode: 0 });
  return [result, fake, wrapped, session];
}

export async function providers(local: boolean) {
  let chosen = docker();
  if (local) chosen = noSandbox();
  const wrapped = createBindMountSandboxProvider({
    name: chosen.tag,
    create: async (options) => {
      const handle = await sandbox.create(options);
      typeOf(handle).is<BindMountSandboxHandle>(true);
      return handle;
    },
  });
  await run({ ...base, sandbox: { ...wrapped, create: (options) => wrapped.create(options) } });
  const host = await noSandbox().create({ worktreePath: ".", env: {} });
  // @ts-expect-error the host needs no copies
  host.copyFileIn;

  const custom: AgentProvider = {
    ...agent,
    // @ts-expect-error a text event needs its text
    parseStreamLine: () => [{ type: "text" }],
  };
  return custom;
}

export function errors(error: unknown) {
  if (error instanceof SandcastleError) typeOf(error.sessionId).is<string | undefined>(true);
  if (error instanceof AgentError) typeOf(error._tag).is<"AgentError">(true);
  if (error instanceof StructuredOutputError) typeOf(error.branch).is<string>(true);
  // @ts-expect-error the command is missing
  new HookTimeoutError({ message: "slow", timeoutMs: 1 });
  return new HookTimeoutError({ message: "slow", timeoutMs: 1, command: "x", cause: error });
}
