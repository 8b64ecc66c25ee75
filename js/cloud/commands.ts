// Running commands on a cloud machine, and killing those that are given up on.
import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import type * as Api from "../../index.js";
import { onAbort } from "../call.js";
import { signalOf } from "../sandbox-handle.js";
import { Capture } from "./capture.js";
import { within } from "./limit.js";
import type { Machine } from "./machine.js";
import { commandArgv, fileOf, type Job, killCommand, quote, terminalArgv } from "./shell.js";

/** How long a rejection waits for the kill, since the cloud may have stopped answering. */
const KILL_PATIENCE_MS = 15_000;

type Options = Omit<Api.ExecOptions, "stdin"> & { stdin?: string | Buffer };

export class Commands {
  /** Private, since stdin passes through it and may hold secrets. */
  readonly folder = `/tmp/sandcastle-${randomUUID()}`;
  readonly #closing = new AbortController();

  constructor(
    readonly machine: Machine,
    readonly workspace: string,
    readonly tailChars: number,
  ) {}

  /** Rejects what is running, and all that comes later. */
  close(): void {
    this.#closing.abort(new Error("the sandbox is closed"));
  }

  newJob(): Job {
    return { folder: this.folder, mark: randomUUID() };
  }

  resolve(path = "."): string {
    return posix.resolve(this.workspace, path);
  }

  exec(command: string, options: Options): Promise<Api.ExecResult> {
    return this.#supervise(options, (job, signal) => this.#run(job, command, options, signal));
  }

  /** Runs a command of our own, and returns its stdout. A failure starts with `Could not <what>`. */
  async require(what: string, command: string, stdin?: Buffer): Promise<string> {
    const { stdout, stderr, exitCode } = await this.exec(command, { cwd: "/", stdin });
    if (exitCode !== 0) throw new Error(`Could not ${what} (exit ${exitCode}): ${stderr.trim()}`);
    return stdout;
  }

  interactive(args: string[], options: Api.InteractiveExecOptions): Promise<{ exitCode: number }> {
    return this.#supervise(options, async (job, signal) => {
      const argv = terminalArgv(job, args, this.resolve(options.cwd));
      await this.machine.attach?.(argv, { ...options, signal });
      signal.throwIfAborted();
      const { stdout } = await this.exec(`cat ${quote(fileOf(job, "out"))}`, { cwd: "/" });
      if (!/^\d+\n$/.test(stdout)) throw new Error("the terminal closed without an exit code");
      return { exitCode: Number(stdout) };
    });
  }

  /** Runs `work` until it ends, `signal` is aborted or the sandbox closes, and then aborts its own. */
  async unlessStopped<T>(
    signal: AbortSignal | undefined,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const stoppers = [this.#closing.signal, ...(signal ? [signal] : [])];
    for (const stopper of stoppers) stopper.throwIfAborted();
    const over = new AbortController();
    let forgets: (() => void)[] = [];
    try {
      return await new Promise<T>((resolve, reject) => {
        forgets = stoppers.map((stopper) => onAbort(stopper, () => reject(stopper.reason)));
        work(over.signal).then(resolve, reject);
      });
    } finally {
      for (const forget of forgets) forget();
      over.abort();
    }
  }

  /** However `work` fails, its processes are killed first. */
  async #supervise<T>(
    options: Pick<Options, "signal" | "sudo">,
    work: (job: Job, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const [signal, sudo] = [signalOf(options), options.sudo];
    signal?.throwIfAborted();
    const job = this.newJob();
    try {
      return await this.unlessStopped(signal, (over) => work(job, over));
    } catch (error) {
      // If this fails too, the sandbox is closed or out of reach, and the first error says more.
      await this.unlessStopped(undefined, (over) =>
        within(
          KILL_PATIENCE_MS,
          this.#run(this.newJob(), killCommand(job), { cwd: "/", sudo }, over),
        ),
      ).catch(() => {});
      throw error;
    }
  }

  async #run(
    job: Job,
    command: string,
    { cwd, stdin, sudo, onLine }: Options,
    signal: AbortSignal,
  ): Promise<Api.ExecResult> {
    const input = typeof stdin === "string" ? Buffer.from(stdin) : stdin;
    if (input?.length) await this.machine.upload(fileOf(job, "in"), input);
    signal.throwIfAborted();
    const argv = commandArgv(job, command, {
      cwd: this.resolve(cwd),
      hasStdin: Boolean(input?.length),
      isStreamed: Boolean(onLine),
    });
    const capture = new Capture(job.mark, onLine ?? undefined, this.tailChars);
    return new Promise((resolve, reject) => {
      let hasThrown = false;
      const running = this.machine.run(argv, {
        sudo,
        signal,
        onOutput(stream, text) {
          if (signal.aborted || hasThrown) return;
          try {
            capture.write[stream](text);
            const { result } = capture;
            if (result) resolve(result);
          } catch (error) {
            hasThrown = true;
            reject(error);
          }
        },
      });
      running.then(() => {
        reject(new Error(`the command ended without an exit code. ${capture.stderr}`.trim()));
      }, reject);
    });
  }
}
