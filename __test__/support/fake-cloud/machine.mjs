// The machines on which the fake clouds run commands.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { dirname, join } from "node:path";

const OWN_FOLDERS = ["home", "tmp", "vercel"];

export const CLOUD_HOME = "/home/cloud";

/** Spawns the programs that it is sent. It runs inside the machine, from its source text alone. */
async function guest() {
  const { spawn } = await import("node:child_process");
  const children = new Map();
  process.on("message", ({ id, argv, env, input }) => {
    if (!argv) return input ? children.get(id).stdin.write(input) : children.get(id).stdin.end();
    const child = spawn(argv[0], argv.slice(1), { env, cwd: "/", detached: true });
    children.set(id, child);
    child.stdin.on("error", () => {});
    for (const stream of ["stdout", "stderr"]) {
      child[stream].on("data", (data) => process.send({ id, stream, data }));
    }
    child.on("close", (code) => process.send({ id, code: code ?? 137 }));
  });
  process.send({});
}

/**
 * A fake cloud's machine: Bubblewrap with no network, its own processes, and the host's programs.
 * It can write only to folders of its own and to `s.shared`.
 */
export function startMachine(s, variables) {
  const root = join(s.root, `machine-${randomUUID()}`);
  for (const folder of [...OWN_FOLDERS, CLOUD_HOME]) {
    fs.mkdirSync(join(root, folder), { recursive: true });
  }
  const system = ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr", dirname(process.execPath)];
  const box = spawn(
    "bwrap",
    [
      ...["--unshare-all", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"],
      ...OWN_FOLDERS.flatMap((folder) => ["--bind", join(root, folder), `/${folder}`]),
      ...system.flatMap((path) => ["--ro-bind-try", path, path]),
      ...["--bind", s.shared, s.shared, process.execPath, "-e", `(${guest})()`],
    ],
    { stdio: ["ignore", "ignore", "inherit", "ipc"], serialization: "advanced" },
  );
  const base = { PATH: process.env.PATH, HOME: CLOUD_HOME, LANG: "C.UTF-8", ...variables };
  const listeners = new Map();
  box.on("message", (message) => listeners.get(message.id)?.(message));
  const stopped = new Promise((resolve) => box.on("close", resolve));
  const ready = new Promise((resolve) => box.once("message", resolve));

  /** `exited` resolves once the output closes, with no code if the machine stops first. */
  function start(argv, onOutput, env) {
    const id = randomUUID();
    const send = (message) => box.send({ id, ...message }, () => {});
    const exited = new Promise((resolve) => {
      listeners.set(id, ({ stream, data, code }) =>
        stream ? onOutput(stream, data) : resolve(code),
      );
      stopped.then(() => resolve());
    });
    send({ argv, env: { ...base, ...env } });
    return { exited, write: (input) => send({ input }), end: () => send({}) };
  }

  return {
    start,
    stopped,
    /** Returns stdout, or nothing on failure. */
    async run(argv, input) {
      const chunks = [];
      const program = start(argv, (stream, data) => stream === "stdout" && chunks.push(data));
      if (input) program.write(input);
      program.end();
      return (await program.exited) === 0 ? Buffer.concat(chunks) : undefined;
    },
    async stop() {
      // If killed sooner, Bubblewrap may not yet have set up --die-with-parent.
      await Promise.race([ready, stopped]);
      box.kill("SIGKILL");
      return stopped;
    },
  };
}

/** A command's output, which any number of readers can follow from its start. */
export function commandLog() {
  const [entries, readers] = [[], new Set()];
  return {
    add(entry) {
      entries.push(entry);
      for (const read of readers) read(entry);
    },
    follow(read) {
      for (const entry of entries) read(entry);
      readers.add(read);
    },
  };
}
