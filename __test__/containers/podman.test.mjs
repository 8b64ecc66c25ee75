// `podman()`: a container's options, user and lifetime, and finding the service.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, rmSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { podman } from "@ai-hero/sandcastle/sandboxes/podman";
import { assertExcludes, fails, lines, pick, rejection, until } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { sandboxContract } from "../support/sandboxes/contract.mjs";
import {
  isRootless,
  needsPodman,
  podmanCli,
  podmanContainers,
  podmanOptions,
  podmanProcesses,
  podmanSandbox,
} from "../support/sandboxes/podman.mjs";
import { database, POSTGRES, sql, testServices } from "../support/sandboxes/services.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsTmux, startInTerminal } from "../support/terminal.mjs";
import { test } from "../support/test.mjs";

const withPodman = { needs: [needsPodman] };
const entryPoint = import.meta.resolve("@ai-hero/sandcastle/sandboxes/podman");

// sandboxes/contract.test.mjs covers rootful Podman.
if (isRootless)
  sandboxContract({ name: "rootless podman", ...withPodman, provider: podmanSandbox });

testServices({
  name: "podman",
  ...withPodman,
  provider: podmanSandbox,
  left: podmanContainers,
  parallel: 2,
});

const open = (s, options) => openSandbox(s, podmanSandbox(s, options));

const inspect = (name) => JSON.parse(podmanCli("inspect", name))[0];

const socketFolder = (s) =>
  dirname(
    podmanProcesses(s)
      .join(" ")
      .match(/unix:\/\/(\S+)/)[1],
  );

async function assertNothingLeft(s) {
  assert.deepEqual(podmanContainers(s), []);
  await until(
    () => `these to end: ${podmanProcesses(s)}`,
    () => podmanProcesses(s).length === 0,
  );
}

/** Calls `run` or `interactive` in a script. */
async function calling(tools, { entryPoint, call, script, options }) {
  const sandbox = (await import(entryPoint)).podman(options);
  return (await tools[call](tools.job(script, { sandbox, ...tools.mergeToHead }))).exitCode;
}

test("with default ids an agent commits, and its files are the user's", withPodman, async (s) => {
  process.env.HOST_ONLY = "leaked";
  const sandbox = podmanSandbox(s, { env: { OWN: "a\nb", HOME: "/elsewhere" } });
  const script = `pwd; id -u; printenv HOME HOST_ONLY OWN; ${commit("a")}`;
  const done = await run(job(script, { sandbox }));

  const uid = isRootless ? "1000" : "0";
  assert.deepEqual(lines(done.stdout), ["/home/agent/workspace", uid, "/home/agent", "a", "b"]);
  assert.equal(s.git("log", "-1", "--format=%s by %an"), "a by Repo User");
  assert.equal(statSync(join(s.repo, "a")).uid, process.getuid());
  await assertNothingLeft(s);
});

test("the options take effect, and no secret is in a command line", withPodman, async (s) => {
  const odd = dirname(s.write(s.file("a:b,c/file"), "odd\n"));
  const { sandboxId, exec, close } = await open(s, {
    ...(isRootless ? { containerUid: 4321, containerGid: 4322 } : { cpus: 0.5 }),
    capDrop: ["CHOWN"],
    groups: [4242],
    devices: ["/dev/null:/dev/extra:rw"],
    env: { TOKEN: "hunter2" },
    mounts: [{ hostPath: odd, sandboxPath: "/data", readonly: true }],
  });
  const script = `id -G; test -c /dev/extra && cat /data/file; touch /data/file || echo denied
    git config a.b set && git config a.b; grep Seccomp: /proc/self/status`;
  assert.deepEqual(lines((await exec(script)).stdout), [
    `${isRootless ? 4322 : 0} 4242`,
    "odd",
    "denied",
    "set",
    "Seccomp:\t2",
  ]);
  const asRoot = await exec(": >/tmp/f; id -u; chown 1 /tmp/f || echo denied", { sudo: true });
  assert.equal(asRoot.stdout, "0\ndenied\n");
  const lost = await exec("true", { cwd: "/missing" });
  assert.notEqual(lost.exitCode, 0);
  assert.match(lost.stderr, /missing/);
  assert.deepEqual(pick(inspect(sandboxId).HostConfig, "NanoCpus", "NetworkMode"), {
    NanoCpus: isRootless ? 0 : 500_000_000,
    NetworkMode: "none",
  });
  assert.match(podmanProcesses(s).join(), /conmon/);
  assertExcludes(podmanProcesses(s).join(), "hunter2");

  const folder = socketFolder(s);
  assert.equal(statSync(folder).mode & 0o777, 0o700);
  await close();
  assert.equal(existsSync(folder), false);
  await assertNothingLeft(s);
});

test("without keep-id the user is 1000, and owns a file mount's parents", withPodman, async (s) => {
  const mounts = [{ hostPath: s.write(s.file("file"), ""), sandboxPath: "~/a/b/file" }];
  const { sandboxId, exec } = await open(s, { userns: false, mounts });
  const { stdout } = await exec("id -u; stat -c %u ~/a ~/a/b .");
  assert.deepEqual(lines(stdout), ["1000", "1000", "1000", "0"]);
  podmanCli("kill", sandboxId);
  await assert.rejects(exec("true"), /is not running/);
});

test("a failed start names its cause, hides the env and leaves nothing", withPodman, async (s) => {
  const failing = async (sandbox, ...phrases) => {
    const error = await fails(
      run(job("true", { sandbox, ...mergeToHead })),
      "WorktreeError",
      ...phrases,
    );
    assertExcludes(error.message, "hunter2");
  };
  const sandbox = (options) => podmanSandbox(s, { env: { TOKEN: "hunter2" }, ...options });
  await failing(
    sandbox({ imageName: "absent:1" }),
    "not found locally",
    "podman build -t absent:1",
  );
  await failing(sandbox({ groups: ["no-such-group"] }), "no-such-group");

  const hostPath = dirname(s.write(s.file("fleeting/file"), ""));
  const mounting = sandbox({ mounts: [{ hostPath, sandboxPath: "/data" }] });
  rmSync(hostPath, { recursive: true });
  await failing(mounting, "fleeting");
  assert.equal(existsSync(hostPath), false);

  process.env.CONTAINERS_CONF = s.write(s.file("broken.conf"), "[engine");
  await failing(sandbox(), "Podman could not start", "broken.conf");
  await assertNothingLeft(s);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("a missing command and a bad userns are named", async (s) => {
  assert.throws(() => podman({ userns: "auto" }), /userns.*"keep-id" or false/);
  process.env.PATH = s.bin;
  const creating = podman().create({ worktreePath: s.repo, mounts: [], env: {} });
  await assert.rejects(creating, /podman is not on PATH/);
});

test("an abort while the container starts leaves nothing", withPodman, async (s) => {
  const controller = new AbortController();
  const options = { sandbox: podmanSandbox(s), signal: controller.signal };
  const outcome = rejection(run(job(s.gate().wait, options)));
  await until("the service", () => podmanProcesses(s).length > 0);
  controller.abort();
  assert.equal(await outcome, controller.signal.reason);
  await assertNothingLeft(s);
});

for (const signal of ["SIGTERM", "SIGKILL"]) {
  test(`${signal} of Node's process group leaves nothing`, withPodman, async (s) => {
    const gate = s.gate();
    const data = { entryPoint, call: "run", script: gate.wait, options: podmanOptions(s) };
    const node = startScript(s, calling, data, { detached: true });
    await gate.reached(node.succeeded);
    const folder = socketFolder(s);
    process.kill(-node.child.pid, signal);
    await node.ended;
    if (signal === "SIGKILL") await until("the sweeper", () => podmanContainers(s).length === 0);
    await assertNothingLeft(s);
    assert.equal(existsSync(folder), false);
  });
}

test("under egress, a service is reached and has no way out", withPodman, async (s) => {
  const options = { imageName: POSTGRES, services: { db: database() }, network: undefined };
  const sandbox = await openSandbox(s, podmanSandbox(s, options), { egress: {} });
  assert.equal((await sandbox.exec(sql("select 1"))).stdout, "1\n");
  const routes = "tail -n +2 /proc/net/route; grep -o '[a-z0-9]*:' /proc/net/dev";
  assert.equal(podmanCli("exec", `${sandbox.sandboxId}-db`, "sh", "-c", routes), "lo:");
});

test("a service is removed after a SIGKILL", withPodman, async (s) => {
  const gate = s.gate();
  const options = podmanOptions(s, { imageName: POSTGRES, services: { db: database() } });
  const node = startScript(s, calling, { entryPoint, call: "run", script: gate.wait, options });
  await gate.reached(node.succeeded);
  assert.equal(podmanContainers(s).length, 2);
  node.child.kill("SIGKILL");
  await until("the sweeper", () => podmanContainers(s).length === 0);
  await assertNothingLeft(s);
});

test("a session has a TTY that follows the window and passes every key and byte", {
  needs: [needsPodman, needsTmux],
}, async (s) => {
  const gate = s.gate();
  const script = `printf '\\1'; echo "first $(stty size)."; trap 'echo "then $(stty size)."' WINCH
    echo watching; ${gate.wait}; stty raw -echo; echo armed; head -c 4 >${s.file("keys")}
    stty sane; seq 5000; echo the end; exit 5`;
  const data = { entryPoint, call: "interactive", script, options: podmanOptions(s) };
  const terminal = startInTerminal(s, calling, data);
  await terminal.shows("watching");
  assert.match(terminal.screen(), /^first 31 101\.$/m);
  terminal.resize(120, 40);
  await terminal.shows("then 40 120.");
  gate.open();
  await terminal.shows("armed");
  // Ctrl-P Ctrl-Q would detach the `podman` command.
  for (const key of ["C-p", "C-q", "C-c", "Enter"]) terminal.press(key);
  assert.deepEqual(await terminal.ended(), { code: 0, restored: true, value: 5 });
  assert.equal(s.read(s.file("keys")), "\x10\x11\x03\r");
  assert.match(terminal.screen(), /^5000\nthe end$/m);
});

test("CONTAINER_HOST, or a connection in containers.conf, is followed", withPodman, async (s) => {
  const sandbox = podmanSandbox(s);
  const socket = join(s.root, "api.sock");
  const uri = `unix://${socket}`;
  const service = spawn("podman", ["system", "service", "--time=0", uri], { stdio: "ignore" });
  const ended = once(service, "exit");
  const stop = () => service.kill() && ended;
  s.defer(stop);
  await s.appears(socket);

  // Only the service can find the image now.
  const empty = `[storage]\ndriver = "vfs"\ngraphroot = "${s.tmp}/a"\nrunroot = "${s.tmp}/b"\n`;
  process.env.CONTAINERS_STORAGE_CONF = s.write(s.file("storage.conf"), empty);
  process.env.CONTAINER_HOST = uri;
  await run(job(`cat >prompt; ${commit("a", "$(cat prompt)")}`, { sandbox }));
  assert.equal(s.read("a"), "work\n");

  delete process.env.CONTAINER_HOST;
  process.env.CONTAINERS_CONF = s.write(
    s.file("remote.conf"),
    `[engine]\nremote = true\nactive_service = "a"\n[engine.service_destinations.a]\nuri = "${uri}"\n`,
  );
  await run(job(commit("b"), { sandbox }));
  assert.deepEqual(s.log(), ["initial", "a", "b"]);

  await stop();
  await fails(run(job("true", { sandbox })), "WorktreeError", "Cannot reach Podman", "api.sock");
  await assertNothingLeft(s);
});
