// Podman over ssh, as on macOS and Windows: the real client, sshd and service, with no VM between.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import net from "node:net";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import {
  needsPodman,
  podmanContainers,
  podmanHome,
  podmanSandbox,
  startPodmanService,
} from "../support/sandboxes/podman.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

function newKey(s, name) {
  const key = join(s.root, name);
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
  return key;
}

/** Starts an sshd on loopback that accepts `key` for root, with accounts in a private mount namespace. */
async function startSshd(s, key) {
  const passwd = s.write(s.file("passwd"), "root:*:0:0::/:/bin/false\nsshd:*:1:1::/:/bin/false\n");
  const shadow = s.write(s.file("shadow"), "root:*:::::::\n");
  const config = s.write(
    s.file("sshd_config"),
    `HostKey ${newKey(s, "host")}\nAuthorizedKeysFile ${key}.pub\nStrictModes no\nPasswordAuthentication no\n`,
  );
  const script = `mount --bind ${passwd} /etc/passwd; mount --bind ${shadow} /etc/shadow
    mount -t tmpfs run /run; mkdir -m 755 /run/sshd; exec ${podmanHome}/sshd -i -f ${config}`;
  const server = net.createServer({ pauseOnConnect: true, noDelay: true }, (socket) => {
    spawn("unshare", ["--mount", "sh", "-ec", script], { stdio: [socket, socket, "ignore"] });
    socket.destroy();
  });
  await once(server.listen({ host: "127.0.0.1", port: 0 }), "listening");
  s.defer(() => server.close());
  return server.address().port;
}

test("a connection's own key is used, and a machine's host key is not checked", {
  needs: [needsPodman],
  timeout: 120_000,
}, async (s) => {
  const [sandbox, key, other] = [podmanSandbox(s), newKey(s, "key"), newKey(s, "other")];
  const port = await startSshd(s, key);
  const uri = `ssh://root@127.0.0.1:${port}${await startPodmanService(s)}`;
  const connection = (name, identity, more = "") =>
    `[engine.service_destinations.${name}]\nuri = "${uri}"\nidentity = "${identity}"\n${more}\n`;
  process.env.CONTAINERS_CONF = s.write(
    s.file("remote.conf"),
    `[engine]\nremote = true\nactive_service = "machine"\n${connection("machine", key, "is_machine = true")}${connection("server", key)}${connection("locked", other)}`,
  );

  // A stale host key, as after the machine is recreated.
  const stale = `[127.0.0.1]:${port} ${s.read(`${other}.pub`)}`;
  const knownHosts = s.write(join(s.home, ".ssh/known_hosts"), stale);
  await run(job(`${commit("a", "$(cat)")}`, { sandbox, ...mergeToHead }));
  assert.deepEqual([s.read("a"), s.read(knownHosts)], ["work\n", stale]);

  s.write(knownHosts, "");
  process.env.CONTAINER_CONNECTION = "server";
  await run(job(commit("b"), { sandbox }));
  assert.deepEqual([s.log(), podmanContainers(s)], [["initial", "a", "b"], []]);

  process.env.CONTAINER_CONNECTION = "locked";
  await fails(
    run(job("true", { sandbox })),
    "WorktreeError",
    "Cannot reach Podman",
    "authenticate",
  );
});
