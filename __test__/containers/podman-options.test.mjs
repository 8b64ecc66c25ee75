// Podman's limits, ports and private paths.
import { lines } from "../support/assertions.mjs";
import * as shared from "../support/sandboxes/container-options.mjs";
import {
  needsPodman,
  podmanCli,
  podmanContainers,
  podmanOptions,
  podmanSandbox,
} from "../support/sandboxes/podman.mjs";

const engine = {
  name: "podman",
  needs: [needsPodman],
  provider: podmanSandbox,
  options: podmanOptions,
  volumes: (_, repo) =>
    JSON.parse(podmanCli("inspect", ...podmanContainers({ repo })))
      .flatMap(({ Mounts }) => Mounts)
      .flatMap(({ Name }) => Name ?? []),
  hasVolume: (name) => lines(podmanCli("volume", "ls", "-q")).includes(name),
};

shared.testLimits(engine);
// In a network of its own, since Podman adds a bridge and firewall rules.
shared.testPorts(engine, ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]);
shared.testPrivatePaths(engine);
