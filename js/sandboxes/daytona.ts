// `daytona()`: the adapter for `@daytona/sdk`.
import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Process, Sandbox } from "@daytona/sdk";
import type * as Api from "../../types/sandboxes/daytona.js";
import type { Machine, RunOptions, Stream } from "../cloud/provider.js";
import { binding, cloudProvider, locateSdk, noTerminal, statusOf } from "../cloud/provider.js";
import { unwrap } from "../outcome.js";

/** Just under a provider's 120 s to start. The SDK's default of 60 s is short for building an image. */
const START_SECONDS = 110;

const LABEL = "sandcastle-id";

export const daytona: typeof Api.daytona = (options) => {
  unwrap(binding.checkDaytonaOptions(options));
  return cloudProvider({
    name: "daytona",
    options,
    secrets: () => [
      options?.apiKey,
      process.env.DAYTONA_API_KEY,
      process.env.DAYTONA_JWT_TOKEN,
      ...Object.values(options?.create?.envVars ?? {}),
    ],
    async prepare({ env, interactive }) {
      if (interactive) throw noTerminal("daytona", "Use run(), or another provider.");
      locateSdk("daytona", "@daytona/sdk");
      const { Daytona, Process } = await import("@daytona/sdk");
      const { apiKey, apiUrl, target, create } = options ?? {};
      const client = new Daytona({ apiKey, apiUrl, target });
      const id = randomUUID();
      const params = {
        ...create,
        name: create?.name || `sandcastle-${id}`,
        labels: { ...create?.labels, [LABEL]: id },
        envVars: { ...env, ...create?.envVars },
      };
      return {
        streamsStdin: Boolean(Process?.prototype.sendSessionCommandInput),
        create: async () => machine(await client.create(params, { timeout: START_SECONDS })),
        async find() {
          const found = await client.get(params.name);
          // A name that the user chose may have been refused because another sandbox has it.
          return found.labels?.[LABEL] === id ? machine(found) : undefined;
        },
        disconnect: async () => client[Symbol.asyncDispose]?.(),
      };
    },
  });
};

function machine(sandbox: Sandbox): Machine {
  return {
    id: sandbox.id,
    async workspace() {
      const base = (await sandbox.getWorkDir()) || (await sandbox.getUserHomeDir());
      return posix.join(base || "/home/daytona", "workspace");
    },
    run: (options) => runInSession(sandbox.process, options),
    upload: (path, content) => sandbox.fs.uploadFile(content, path),
    download: (path) => sandbox.fs.downloadFile(path),
    destroy: () => sandbox.delete(),
  };
}

/** Each check also counts as activity, without which Daytona stops a sandbox. */
const CHECK_EVERY_MS = 15_000;
const FIRST_CHECK_MS = 2000;

/** The delays before reconnecting to the log. New output resets them. */
const RECONNECT_DELAYS_MS = [100, 500, 2000, 5000];

const quote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

/** Runs a program in a session, since the plain `executeCommand` merges stdout and stderr. */
async function runInSession(api: Process, options: RunOptions): Promise<void> {
  const { argv, sudo, hasStdin, signal, feedStdin } = options;
  const session = `sandcastle-${randomUUID()}`;
  await api.createSession(session);
  try {
    signal.throwIfAborted();
    const pidFile = `/tmp/.${session}.pid`;
    const program = `${sudo ? "sudo " : ""}${argv.map(quote).join(" ")}`;
    const command = `echo $$ >${pidFile}; ${program}${hasStdin ? "" : " </dev/null"}; rm -f ${pidFile}`;
    const request = { command, runAsync: true, ...(hasStdin && { suppressInputEcho: true }) };
    const { cmdId = "" } = await api.executeSessionCommand(session, request);
    const hasEnded = async (): Promise<boolean> => {
      try {
        return (await api.getSessionCommand(session, cmdId)).exitCode != null;
      } catch (error) {
        // The session or the sandbox is gone. Any other failure may be transient.
        if ([400, 404, 410].includes(statusOf(error))) throw error;
        return false;
      }
    };
    const read: ReadLog = (out, err) => api.getSessionCommandLogs(session, cmdId, out, err);
    await Promise.race([
      followLog(read, hasEnded, options),
      watchShell(api, pidFile, hasEnded, signal),
      feedStdin((line) => api.sendSessionCommandInput(session, cmdId, line)),
    ]);
  } finally {
    // Deleting the session is the only way to close the log's socket.
    api.deleteSession(session).catch(() => {});
  }
}

type HasEnded = () => Promise<boolean>;
type OnText = (text: string) => void;
type ReadLog = (onStdout: OnText, onStderr: OnText) => Promise<void>;

/** Reads the log. The SDK mistakes a dropped connection for its end, and reconnecting replays it. */
async function followLog(read: ReadLog, hasEnded: HasEnded, options: RunOptions): Promise<void> {
  const delivered: Record<Stream, number> = { stdout: 0, stderr: 0 };
  let [attempts, hadEnded] = [0, false];
  const reader = (stream: Stream): OnText => {
    let [seen, pending] = [0, ""];
    return (chunk) => {
      // Only whole lines count, since a dropped connection can cut a character in two.
      const end = chunk.lastIndexOf("\n") + 1;
      const text = end > 0 ? pending + chunk.slice(0, end) : "";
      pending = end > 0 ? chunk.slice(end) : pending + chunk;
      const fresh = text.slice(Math.max(0, delivered[stream] - seen));
      seen += text.length;
      if (!fresh) return;
      [delivered[stream], attempts] = [seen, 0];
      options.onOutput(stream, fresh);
    };
  };
  for (;;) {
    try {
      await read(reader("stdout"), reader("stderr"));
      if (hadEnded) return;
    } catch (error) {
      if (attempts >= RECONNECT_DELAYS_MS.length) throw error;
    }
    const delay = RECONNECT_DELAYS_MS[attempts++] ?? CHECK_EVERY_MS;
    await sleep(delay, undefined, { signal: options.signal });
    hadEnded = await hasEnded();
  }
}

/** Rejects if the session's shell is killed, after which Daytona reports the command as running. */
async function watchShell(
  api: Process,
  pidFile: string,
  hasEnded: HasEnded,
  signal: AbortSignal,
): Promise<never> {
  // A zombie's command line is empty.
  const probe = `read pid <${pidFile} && { grep -qs . /proc/$pid/cmdline || echo session-dead; }`;
  for (let delay = FIRST_CHECK_MS; ; delay = CHECK_EVERY_MS) {
    await sleep(delay, undefined, { signal });
    const reply = await api.executeCommand(`sh -c ${quote(probe)}`).catch(() => undefined);
    if (!(await hasEnded()) && reply?.result.includes("session-dead")) {
      throw new Error("the session's shell was killed, so the command is without an exit code");
    }
  }
}
