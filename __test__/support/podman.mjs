import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { podman } from "@ai-hero/sandcastle/sandboxes/podman";
import { lines } from "./checks.mjs";
import { outerEnv } from "./scratch.mjs";

/** The folder that scripts/test-podman set up. */
export const podmanHome = outerEnv.SANDCASTLE_TEST_PODMAN;

/** podman-rootless.test.mjs runs the tests again as an ordinary user. */
export const isRootless = process.getuid() !== 0;

export const needsPodman = () =>
  podmanHome ? undefined : 'no Podman; as root, run eval "$(scripts/test-podman)"';

export function podmanEnv() {
  const dir = join(podmanHome, isRootless ? "rootless" : "rootful");
  return {
    XDG_RUNTIME_DIR: join(dir, "run"),
    CONTAINERS_CONF: join(dir, "containers.conf"),
    CONTAINERS_STORAGE_CONF: join(dir, "storage.conf"),
  };
}

/** The `podman` command, on the tests' storage whatever a test has done to the environment. */
export function podmanCli(...args) {
  const env = { PATH: outerEnv.PATH, HOME: process.env.HOME, ...podmanEnv() };
  return execFileSync("podman", args, { env, encoding: "utf8", stdio: "pipe" }).trim();
}

/** Names of this test's containers, stopped ones included. */
export const podmanContainers = (s) =>
  lines(
    podmanCli("ps", "-a", "--filter", `label=sandcastle.repo=${s.repo}`, "--format={{.Names}}"),
  );

/** The command lines of the Podman processes that this test started. They have its `HOME`. */
export function podmanProcesses(s) {
  return readdirSync("/proc").flatMap((pid) => {
    try {
      const read = (name) => readFileSync(`/proc/${pid}/${name}`, "utf8").split("\0");
      const command = read("cmdline").join(" ");
      const isPodman = /system service|dial-stdio|conmon/.test(command);
      return isPodman && read("environ").includes(`HOME=${s.home}`) ? [command] : [];
    } catch {
      return [];
    }
  });
}

const prepared = new WeakSet();

/** Options for `podman()`. The first call also points the test's environment at the storage. */
export function podmanOptions(s, options = {}) {
  if (!prepared.has(s)) {
    prepared.add(s);
    Object.assign(process.env, podmanEnv());
    s.defer(() => {
      const left = podmanContainers(s);
      if (left.length > 0) podmanCli("rm", "-f", ...left);
    });
  }
  return {
    imageName: outerEnv.SANDCASTLE_TEST_IMAGE,
    network: "none",
    ...options,
    mounts: [{ hostPath: s.shared, sandboxPath: s.shared }, ...(options.mounts ?? [])],
  };
}

export const podmanSandbox = (s, options) => podman(podmanOptions(s, options));
