// Custom bind-mount providers: one that ignores `mounts`, and one that applies them.
import { spawn } from "node:child_process";
import { copyFile, mkdir, mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { createBindMountSandboxProvider } from "@ai-hero/sandcastle";
import { watchChild } from "../child-output.mjs";

function shell(command, env, { cwd, stdin, onLine, signal }, prefix = []) {
  const [file, ...args] = [...prefix, "sh", "-c", command];
  const child = spawn(file, args, { cwd, env, signal, killSignal: "SIGKILL" });
  const { ended } = watchChild(child);
  if (onLine) createInterface(child.stdout).on("line", onLine);
  child.stdin.on("error", () => {}).end(stdin);
  return ended.then(({ code, stdout, stderr }) => ({ stdout, stderr, exitCode: code ?? 137 }));
}

async function copy(from, to) {
  await mkdir(dirname(to), { recursive: true });
  await copyFile(from, to);
}

/**
 * A bind-mount provider as a user would write one: the host's shell with a fresh home each time.
 * `calls` records what it was asked; `customise` returns fields to replace on each handle.
 */
export function bindMountProvider(customise = () => ({})) {
  const calls = { create: [], exec: [], closed: 0 };
  const provider = createBindMountSandboxProvider({
    name: "fresh-home",
    async create(options) {
      calls.create.push(options);
      const home = await mkdtemp(join(tmpdir(), "home-"));
      const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: "1", ...options.env, HOME: home };
      const handle = {
        worktreePath: options.worktreePath,
        sandboxHomedir: home,
        exec(command, execOptions) {
          calls.exec.push({ command, ...execOptions, signal: execOptions?.signal });
          const cwd = execOptions?.cwd ?? options.worktreePath;
          return shell(command, env, { ...execOptions, cwd, signal: execOptions?.signal });
        },
        copyFileIn: copy,
        copyFileOut: copy,
        async close() {
          calls.closed += 1;
        },
      };
      return { ...handle, ...(await customise(handle)) };
    },
  });
  return { provider, calls };
}

/**
 * A provider that shows a command its `mounts`, the `shared` folder and the system's programs.
 * `volumes` has its own mounts: a host folder for each path in the workspace.
 */
export const mountingProvider = (shared, volumes = {}) =>
  createBindMountSandboxProvider({
    name: "mounting",
    async create({ mounts, worktreePath, env }) {
      const home = await mkdtemp(join(tmpdir(), "home-"));
      const system = ["/usr", "/bin", "/lib", "/lib64", "/etc"];
      const inside = mounts.find(({ hostPath }) => hostPath === worktreePath).sandboxPath;
      const flags = [
        ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"],
        ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"],
        ...system.map((path) => ["--ro-bind-try", path, path]),
        ["--bind", home, "/home/agent", "--bind", shared, shared],
        ...mounts.map((it) => [it.readonly ? "--ro-bind" : "--bind", it.hostPath, it.sandboxPath]),
        ...Object.entries(volumes).map(([path, from]) => ["--bind", from, `${inside}/${path}`]),
      ].flat();
      const variables = { PATH: "/usr/bin:/bin", ...env, HOME: "/home/agent" };
      return {
        worktreePath: inside,
        exec(command, options) {
          const prefix = ["bwrap", ...flags, "--chdir", options?.cwd ?? inside];
          return shell(
            command,
            variables,
            { ...options, cwd: "/", signal: options?.signal },
            prefix,
          );
        },
        async close() {},
      };
    },
  });
