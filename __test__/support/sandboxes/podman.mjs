// The tests' Podman storage and service.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { podman } from "@ai-hero/sandcastle/sandboxes/podman";
import { lines } from "../assertions.mjs";
import { commandOf, ourPids } from "../proc.mjs";
import { outerEnv } from "../scratch.mjs";
import { optionsFor } from "./docker.mjs";

/** The folder that scripts/test-podman set up. */
export const podmanHome = outerEnv.SANDCASTLE_TEST_PODMAN;

/** podman-rootless.test.mjs runs the tests again as an ordinary user. */
export const isRootless = process.getuid?.() !== 0;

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

/** The command lines of the Podman processes that this test started. */
export const podmanProcesses = (s) =>
  ourPids(s)
    .map(commandOf)
    .filter((command) => /system service|dial-stdio|conmon/.test(command));

export const podmanOptions = optionsFor({
  env: podmanEnv,
  image: () => outerEnv.SANDCASTLE_TEST_IMAGE,
  containers: podmanContainers,
  cli: podmanCli,
});

export const podmanSandbox = (s, options) => podman(podmanOptions(s, options));

/** A Podman service on the tests' storage, until the test ends. Returns its socket. */
export async function startPodmanService(s) {
  const socket = join(s.root, "service.sock");
  const service = spawn("podman", ["system", "service", "--time=0", `unix://${socket}`], {
    env: { PATH: outerEnv.PATH, HOME: s.home, ...podmanEnv() },
    stdio: "ignore",
  });
  const ended = once(service, "exit");
  s.defer(() => service.kill() && ended);
  await s.appears(socket);
  return socket;
}
