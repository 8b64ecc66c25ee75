// Loads the addon, and describes its exports. `src/` is the other side.
import type * as Api from "../index.js";
import type { ErrorKind, HandleInfo, NativeRunResult } from "../types/generated.js";
import { loadAddon } from "./addon.js";

/** What every export that can fail returns. The addon throws nothing. */
export type Outcome<T> = ({ value: T } | Failure) & { warnings?: string[] };
export interface Failure {
  error: ErrorKind & Api.PartialRun & { message: string };
  /** The value that a user's callback threw. */
  cause?: unknown;
}
export type Pending<T> = Promise<Outcome<T>>;

/** A function for Rust to call. It takes its arguments as one list, and never throws. */
export type Callback<Args> = (args: Args) => Promise<unknown>;

export type NodeThread = { shutDown(): string[] };

/** A snapshot of the working directory and the environment. */
export type HostSnapshot = object;

export type Call = { abort(): void };

export type Terminal = { takeUnread(): Buffer };

export interface ExecChannel {
  readonly wantsLines: boolean;
  line(line: string): void;
  watch(): Promise<boolean>;
}

export interface Handle {
  readonly info: HandleInfo;
  run(call: Call, options: unknown): Pending<NativeRunResult>;
  interactive(call: Call, options: unknown, terminal: Terminal): Pending<Api.InteractiveResult>;
  close(call: Call): Pending<string | undefined>;
}

export interface Executor {
  exec(call: Call, command: string, options: unknown): Pending<Api.ExecResult>;
}

export interface WorktreeHandle extends Handle {
  createSandbox(call: Call, options: unknown): Pending<Handle & Executor>;
}

/** A run's pending call of a user's `create`. */
export type Launch = object;

export interface BuiltInProvider {
  readonly info: { tag: Api.StartableProvider["tag"]; name: string; sandboxHomedir?: string };
  create(call: Call, options: unknown, launch: Launch | undefined): Pending<RunningSandbox>;
}

type OptionalInfo = "sandboxId" | "sandboxHomedir" | "sandboxTmpdir";

export interface RunningSandbox extends Executor {
  readonly info: Pick<Api.BindMountSandboxHandle, "worktreePath" | OptionalInfo>;
  interactiveExec(call: Call, args: string[], cwd: unknown, terminal: Terminal): Pending<number>;
  copyFileIn(call: Call, from: string, to: string): Pending<void>;
  copyFileOut(call: Call, from: string, to: string): Pending<void>;
  close(call: Call): Pending<void>;
}

export interface BuiltInAgent {
  readonly info: {
    name: string;
    captureSessions: boolean;
    canFork: boolean;
    sessionParsers: ("parseSessionUsage" | "parseSessionContextWindow")[];
  };
  buildPrintCommand(options: unknown): Outcome<Api.PrintCommand>;
  buildInteractiveArgs(options: unknown): Outcome<string[]>;
  parseStreamLine(line: string): Api.ParsedStreamEvent[];
  parseSessionUsage(session: string): Api.IterationUsage | undefined;
  parseSessionContextWindow(session: string): Api.ContextWindow | undefined;
  hostSessionFilePath(call: Call, cwd: string, id: string): string | undefined;
  existsOnHost(call: Call, cwd: string, id: string): Pending<boolean>;
  readHostSession(call: Call, cwd: string, id: string): Pending<string | undefined>;
  findByIdOnHost(call: Call, id: string): Pending<Api.HostSessionLookup>;
  transfer(call: Call, transfer: unknown, toHost: boolean): Pending<void>;
}

type Write = Callback<["stdout" | "stderr" | "log", string]>;

interface Binding {
  NodeThread: new (sweeper: string[], variables: string, write: Write) => NodeThread;
  HostSnapshot: new (thread: NodeThread, cwd: string, variables: string) => HostSnapshot;
  Call: new (host: HostSnapshot, hasColour: boolean) => Call;
  openTerminal(call: Call, streams: unknown, typedAhead: Buffer): Outcome<Terminal>;
  sweep(call: Call, records: string): Pending<void>;
  checkOptionNames(callee: string, options: unknown, known: string[]): Outcome<void>;
  hideSecrets(text: string): string;
  cli(call: Call, argv: string[], readDashboardFile: Callback<[string]>): Pending<number>;

  run: Handle["run"];
  interactive: Handle["interactive"];
  createSandbox: WorktreeHandle["createSandbox"];
  createWorktree(call: Call, options: unknown): Pending<WorktreeHandle>;

  builtInProvider(call: Call, factory: string, options: unknown): Outcome<BuiltInProvider>;
  defaultImageName(repoDir: string): string;

  builtInAgent(factory: string, model: unknown, options: unknown): Outcome<BuiltInAgent>;
  acpAgent(options: unknown): Outcome<BuiltInAgent>;
  encodeProjectPath(cwd: string): string;
  claudeSandboxSessionPath(cwd: string, id: string, projectsDir: string): string;
  rewriteSessionCwd(jsonl: string, from: string, to: string): string;
}

export const binding: Binding = loadAddon();
