// Where a real CLI may run: an empty environment, and a network namespace with no way out.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, realpathSync, symlinkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { rootCertificates } from "node:tls";
import { dockerOptions, engine, needsEngine } from "../sandboxes/docker.mjs";
import { outerEnv } from "../scratch.mjs";
import { needsProgram } from "../test.mjs";
import { allClis as clis } from "./catalog.mjs";

/** For a script to import, once it is inside the namespace. */
export const offline = import.meta.resolve("./offline.mjs");

const { SANDCASTLE_TEST_CLIS: installed, SANDCASTLE_TEST_NETNS: engineNetns } = outerEnv;
const modules = `${installed}/node_modules`;
const unshare = ["unshare", "--net", ...(process.getuid() === 0 ? [] : ["--map-root-user"])];
const nsenter = ["nsenter", `--net=${engineNetns}`];

const needsClis = () =>
  existsSync(modules) ? undefined : "the agent CLIs are not installed: use `npm run test:agents`";

const needsToRun = (command, reason) => () =>
  spawnSync(command[0], [...command.slice(1), "true"]).status === 0 ? undefined : reason;

const onlyEnv = (s, extra = {}) => [
  "env",
  "-i",
  ...Object.entries({
    PATH: process.env.PATH,
    HOME: s.home,
    TMPDIR: s.tmp,
    TERM: "xterm-256color",
    LANG: "C.UTF-8",
    GIT_CONFIG_NOSYSTEM: "1",
    ...extra,
  }).map(([key, value]) => `${key}=${value}`),
];

function onHost(s, name) {
  const path = join(modules, clis[name].program);
  symlinkSync(realpathSync(path), join(s.bin, basename(path)));
  // In Docker, the `.bin` folder on PATH has this Node already.
  if (["pi", "qwen"].includes(name))
    symlinkSync(realpathSync(join(modules, ".bin/node")), join(s.bin, "node"));
  const withLoopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  return { prefix: [...unshare, ...onlyEnv(s), ...withLoopback], options: null };
}

/** The shared libraries that the CLIs need and the image may lack. */
function libraries() {
  const programs = [clis.claudeCode, clis.copilot].map(({ program }) => join(modules, program));
  const [libc] = execFileSync("ldd", programs, { encoding: "utf8" }).match(/\/\S+\/libc\.so\.6/);
  return ["librt.so.1", "libutil.so.1"].map((name) => join(dirname(libc), name));
}

function inDocker(s, name) {
  const mount = (path, sandboxPath) => ({
    hostPath: realpathSync(path),
    sandboxPath,
    readonly: true,
  });
  const options = dockerOptions(s, {
    network: "host",
    env: {
      PATH: `/opt/node_modules/${dirname(clis[name].program)}:/usr/local/bin:/usr/bin:/bin`,
      LD_LIBRARY_PATH: "/home/agent/lib",
      // Copilot needs root certificates even for plain HTTP.
      SSL_CERT_FILE: s.write(s.file("roots.pem"), rootCertificates.join("\n")),
    },
    mounts: [
      mount(modules, "/opt/node_modules"),
      ...libraries().map((path) => mount(path, `~/lib/${basename(path)}`)),
    ],
  });
  return { prefix: [...nsenter, ...onlyEnv(s, engine().env)], options };
}

/** `isolate` gives the `prefix` for a script, and the `options` for its `sandboxFrom()`. */
export const [host, docker] = [
  {
    where: "host",
    isolate: onHost,
    needs: [needsClis, needsProgram("ip"), needsToRun(unshare, "can't make a network namespace")],
  },
  {
    where: "docker",
    isolate: inDocker,
    needs: [
      needsClis,
      needsEngine,
      needsToRun(nsenter, "SANDCASTLE_TEST_NETNS does not name the engine's network namespace"),
    ],
  },
];
