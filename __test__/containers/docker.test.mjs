// `docker()`: a container's options, mounts, user and lifetime.
import assert from "node:assert/strict";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { defaultImageName, docker } from "@ai-hero/sandcastle/sandboxes/docker";
import {
  assertExcludes,
  assertIncludes,
  fails,
  lines,
  pick,
  rejection,
  until,
} from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, sandboxJob } from "../support/jobs.mjs";
import {
  container,
  containers,
  dockerCli,
  inspectContainer,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const open = (s, options) => openSandbox(s, container(s, options));

/** A container straight from the provider, so that it may run as a user who can't use the repo. */
function create(s, options) {
  const mounts = [{ hostPath: s.repo, sandboxPath: "/home/agent/workspace" }];
  const request = { worktreePath: s.repo, hostRepoPath: s.repo, mounts, env: {} };
  return s.open(container(s, options).create(request));
}

test("an agent commits in a container that has only the declared env", withEngine, async (s) => {
  Object.assign(process.env, { HOST_ONLY: "leaked", PASSED: "passed" });
  s.write(".sandcastle/.env", "PASSED=\n");
  const sandbox = container(s, { env: { OWN: "a\nb", HOME: "/elsewhere" } });
  const script = `pwd; printenv HOME HOST_ONLY PASSED OWN; ${commit("a")}`;
  const done = await run(job(script, { sandbox }));

  assert.deepEqual(lines(done.stdout), [
    "/home/agent/workspace",
    "/home/agent",
    "passed",
    "a",
    "b",
  ]);
  assert.deepEqual([s.subjects(done.commits), containers(s)], [["a"], []]);
});

test("each iteration gets a fresh container", withEngine, async (s) => {
  const script = "[ -e /tmp/mark ] && printf used || printf fresh; : >/tmp/mark";
  const done = await run(job(script, { sandbox: container(s), maxIterations: 2, ...mergeToHead }));
  assert.deepEqual([done.stdout, containers(s), s.leftovers()], ["freshfresh", [], NO_LEFTOVERS]);
});

test("the options reach the engine, and the container is labelled", withEngine, async (s) => {
  const { sandboxId, close } = await open(s, {
    cpus: 0.5,
    capDrop: ["NET_RAW"],
    groups: [4242],
    devices: ["/dev/null:/dev/extra:rw", "/dev/zero"],
    selinuxLabel: false,
  });
  const { Config, HostConfig } = inspectContainer(sandboxId);

  assert.match(sandboxId, /^sandcastle-[0-9a-f-]{36}$/);
  assert.ok(Config.Labels["sandcastle.owner"]);
  assert.equal(Config.User, `${process.getuid()}:${process.getgid()}`);
  assert.match(HostConfig.CapDrop.join(), /^(CAP_)?NET_RAW$/);
  assert.deepEqual(pick(HostConfig, "NanoCpus", "GroupAdd", "NetworkMode", "Devices"), {
    NanoCpus: 500_000_000,
    GroupAdd: ["4242"],
    NetworkMode: "none",
    Devices: [
      { PathOnHost: "/dev/null", PathInContainer: "/dev/extra", CgroupPermissions: "rw" },
      { PathOnHost: "/dev/zero", PathInContainer: "/dev/zero", CgroupPermissions: "rwm" },
    ],
  });
  await close();
  assert.deepEqual(containers(s), []);
});

test("a container joins several networks", withEngine, async (s) => {
  const network = ["a", "b"].map((suffix) => `sandcastle-test-${process.pid}-${suffix}`);
  for (const name of network) {
    dockerCli("network", "create", "--internal", name);
    s.defer(() => dockerCli("network", "rm", name));
  }
  const { sandboxId } = await create(s, { network });
  assert.deepEqual(Object.keys(inspectContainer(sandboxId).NetworkSettings.Networks), network);
});

test("mounts take ~ and relative paths, and may be read-only", withEngine, async (s) => {
  s.write(join(s.home, "cache/file"), "cached\n");
  s.write("../data/file", "data\n");
  const mounts = [
    { hostPath: "~/cache", sandboxPath: "~/cache" },
    { hostPath: "../data", sandboxPath: "data", readonly: true },
  ];
  const { exec } = await open(s, { mounts });
  const script =
    "cat ~/cache/file data/file; echo new >~/cache/file; touch data/file || echo denied";
  assert.deepEqual(lines((await exec(script)).stdout), ["cached", "data", "denied"]);
  assert.equal(s.read(s.home, "cache/file"), "new\n");
});

test("a bad mount is refused by the factory", (s) => {
  const mounting = (hostPath, sandboxPath) => () => docker({ mounts: [{ hostPath, sandboxPath }] });
  assert.throws(mounting("missing", "/data"), /Mount hostPath does not exist/);
  assert.throws(mounting(join(s.repo, "README.md"), "/etc/deep/file"), /Cannot mount file to/);
});

test("the user owns a file mount's parents and whatever is copied in", withEngine, async (s) => {
  const secret = s.write(s.file("secret"), "secret\n", 0o600);
  const { exec, copyFileIn, copyFileOut } = await create(s, {
    containerUid: 4321,
    containerGid: 4322,
    mounts: [{ hostPath: secret, sandboxPath: "~/a/b/c/file" }],
  });
  await copyFileIn(secret, "/tmp/copy");
  const script = "id -u; id -g; stat -c %u ~/a ~/a/b ~/a/b/c; cat /tmp/copy; echo é >/tmp/out";
  assert.deepEqual(lines((await exec(script)).stdout), [
    "4321",
    "4322",
    "4321",
    "4321",
    "4321",
    "secret",
  ]);
  assert.equal((await exec("id -u", { sudo: true })).stdout, "0\n");
  await copyFileOut("/tmp/out", s.file("out"));
  assert.equal(s.read(s.file("out")), "é\n");
  await assert.rejects(copyFileOut("/tmp/missing", s.file("out")), /cp \(out\) failed/);
});

test("a container that fails to start is removed, and its env not shown", withEngine, async (s) => {
  const sandbox = container(s, { devices: [s.file("no-device")], env: { TOKEN: "hunter2" } });
  const error = await fails(
    run(job("true", { sandbox, ...mergeToHead })),
    "WorktreeError",
    "no-device",
  );
  assertExcludes(error.message, "hunter2");
  assert.deepEqual([containers(s), s.leftovers()], [[], NO_LEFTOVERS]);
});

test("a container removed under the agent fails the run", withEngine, async (s) => {
  const gate = s.gate();
  const running = run(job(gate.wait, { sandbox: container(s) }));
  await gate.reached(running);
  dockerCli("rm", "-f", ...containers(s));
  assert.match((await rejection(running))._tag, /^(Agent|Exec)Error$/);
});

test("an abort while the container starts leaves none behind", withEngine, async (s) => {
  const controller = new AbortController();
  const running = run(job(s.gate().wait, { sandbox: container(s), signal: controller.signal }));
  const outcome = rejection(running);
  await until("the container", () => containers(s).length > 0);
  controller.abort();
  assert.equal(await outcome, controller.signal.reason);
  assert.deepEqual(containers(s), []);
});

test("a repository with a relative gitdir works from any process folder", withEngine, async (s) => {
  const cwd = join(s.root, "deep/linked");
  s.git("worktree", "add", "-q", "-b", "feature", cwd);
  s.write(join(cwd, ".git"), "gitdir: ../../repo/.git/worktrees/linked\n");
  await run(job(commit("a"), { cwd, sandbox: container(s) }));
  assert.deepEqual(s.log("feature"), ["initial", "a"]);
});

test("the default image name is a valid tag for any folder", () => {
  assert.equal(defaultImageName("/src/My App_1.0"), "sandcastle:my-app_1.0");
  for (const folder of [".dotfiles", "-x", "é", "x".repeat(200)]) {
    assert.match(defaultImageName(`/src/${folder}`), /^sandcastle:\w[\w.-]{0,127}$/);
  }
});

test(
  "a handle copies folders and into folders, but never copies a symlink out",
  withEngine,
  async (s) => {
    const options = { worktreePath: s.repo, hostRepoPath: s.repo, mounts: [], env: {} };
    const handle = await s.open(container(s, { containerUid: 1000 }).create(options));
    const tool = s.write(`${s.root}/from/deep/tool`, "true\n", 0o755);
    await handle.copyFileIn(`${s.root}/from`, "/tmp/copy");
    await handle.copyFileIn(tool, "/tmp/");
    const used = await handle.exec("cd /tmp && ./tool && copy/deep/tool && ln -s /etc copy/link", {
      cwd: "/",
    });
    assert.equal(used.exitCode, 0, used.stderr);
    await handle.copyFileOut("/tmp/copy", `${s.root}/to`);
    await handle.copyFileOut("/tmp/tool", s.bin);
    assert.deepEqual(
      [s.read(s.root, "to/deep/tool"), s.exists(s.root, "to/link")],
      ["true\n", false],
    );
    assert.equal((await run(job("tool && echo ran"))).stdout, "ran");
  },
);

test("a container removed from outside is named, and its work kept", withEngine, async (s) => {
  const open = await openSandbox(s, container(s));
  const gate = s.gate();
  const outcome = rejection(open.run(sandboxJob(`${commit("a")}; touch draft; ${gate.wait}`)));
  await gate.reached();
  const [name] = containers(s);
  dockerCli("rm", "-f", name);

  for (const error of [await outcome, await rejection(open.exec("true"))]) {
    assertIncludes(error.message, name, "removed from outside");
  }
  assert.deepEqual(await open.close(), { preservedWorktreePath: open.worktreePath });
  assert.deepEqual([s.log("work"), s.exists(open.worktreePath, "draft")], [["initial", "a"], true]);
});
