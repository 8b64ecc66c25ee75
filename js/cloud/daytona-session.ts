// Running a program in a Daytona session: its plain `executeCommand` merges the two streams.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Process } from "@daytona/sdk";
import { type RunOptions, type Stream, statusOf } from "./machine.js";
import { quote } from "./shell.js";

/** Each check also counts as activity, without which Daytona stops a sandbox. */
const CHECK_EVERY_MS = 15_000;
const FIRST_CHECK_MS = 2000;

/** Before each new attempt to follow the log. Any new output starts the list again. */
const RECONNECT_PAUSES_MS = [100, 500, 2000, 5000];

export async function runInSession(
  api: Process,
  argv: string[],
  options: RunOptions,
): Promise<void> {
  const { sudo, signal } = options;
  const session = `sandcastle-${randomUUID()}`;
  await api.createSession(session);
  try {
    signal.throwIfAborted();
    const pidFile = `/tmp/.${session}.pid`;
    const program = `${sudo ? "sudo " : ""}${argv.map(quote).join(" ")} </dev/null`;
    const command = `echo $$ >${pidFile}; ${program}; rm -f ${pidFile}`;
    const { cmdId = "" } = await api.executeSessionCommand(session, { command, runAsync: true });
    const hasEnded = async (): Promise<boolean> => {
      try {
        return (await api.getSessionCommand(session, cmdId)).exitCode != null;
      } catch (error) {
        // The session or the sandbox is gone. Any other failure may pass.
        if ([400, 404, 410].includes(statusOf(error) ?? 0)) throw error;
        return false;
      }
    };
    const read: Read = (out, err) => api.getSessionCommandLogs(session, cmdId, out, err);
    await Promise.race([follow(read, hasEnded, options), watch(api, pidFile, hasEnded, signal)]);
  } finally {
    // This is also the only way to close the log's socket.
    api.deleteSession(session).catch(() => {});
  }
}

type Read = (onStdout: (text: string) => void, onStderr: (text: string) => void) => Promise<void>;

/** The SDK takes a dropped connection for the log's end. A new one replays it from the start. */
async function follow(
  read: Read,
  hasEnded: () => Promise<boolean>,
  { signal, onOutput }: RunOptions,
): Promise<void> {
  const delivered: Record<Stream, number> = { stdout: 0, stderr: 0 };
  let [attempts, hadEnded] = [0, false];
  const reader = (stream: Stream): ((text: string) => void) => {
    let [seen, pending] = [0, ""];
    return (chunk) => {
      // Only whole lines count, since a drop can spoil the character that it cuts.
      const end = chunk.lastIndexOf("\n") + 1;
      const text = end > 0 ? pending + chunk.slice(0, end) : "";
      pending = end > 0 ? chunk.slice(end) : pending + chunk;
      const fresh = text.slice(Math.max(0, delivered[stream] - seen));
      seen += text.length;
      if (!fresh) return;
      [delivered[stream], attempts] = [seen, 0];
      onOutput(stream, fresh);
    };
  };
  for (;;) {
    try {
      await read(reader("stdout"), reader("stderr"));
      if (hadEnded) return;
    } catch (error) {
      if (attempts >= RECONNECT_PAUSES_MS.length) throw error;
    }
    const pause = RECONNECT_PAUSES_MS[attempts++] ?? CHECK_EVERY_MS;
    await sleep(pause, undefined, { signal });
    hadEnded = await hasEnded();
  }
}

/** Daytona reports a command as running for ever if its session's shell is killed. */
async function watch(
  api: Process,
  pidFile: string,
  hasEnded: () => Promise<boolean>,
  signal: AbortSignal,
): Promise<never> {
  // A zombie's command line is empty.
  const probe = `read pid <${pidFile} && { grep -qs . /proc/$pid/cmdline || echo session-dead; }`;
  for (let pause = FIRST_CHECK_MS; ; pause = CHECK_EVERY_MS) {
    await sleep(pause, undefined, { signal });
    const reply = await api.executeCommand(`sh -c ${quote(probe)}`).catch(() => undefined);
    if (!(await hasEnded()) && reply?.result.includes("session-dead")) {
      throw new Error("the session's shell was killed, so the command is without an exit code");
    }
  }
}
