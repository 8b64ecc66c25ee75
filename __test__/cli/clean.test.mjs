// `sandcastle clean`.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import fs from "node:fs";
import { hostname } from "node:os";
import { basename, join } from "node:path";
import { createSandbox, createWorktree, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertExcludes, assertIncludes, lines, pick } from "../support/assertions.mjs";
import {
  cliFails,
  cliSucceeds,
  confinedEnv,
  killWithWatcher,
  ps,
} from "../support/cli/confined.mjs";
import {
  container,
  containers,
  dockerCli,
  dockerOptions,
  engine,
  needsEngine,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanContainers, podmanOptions } from "../support/sandboxes/podman.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const temporary = (name) => `sandcastle/${name}/20260101-000000-abcdef`;

/** Creates a worktree like one that a run leaves, with a function to run git in it. */
function worktree(s, name, branch = temporary(name)) {
  const path = join(s.repo, ".sandcastle/worktrees", name);
  s.write(".sandcastle/worktrees/.gitignore", "*\n");
  s.git("worktree", "add", "-q", "-b", branch, path);
  const git = (...args) => s.git("-C", path, ...args);
  return { path, git, commit: () => git("commit", "-q", "--allow-empty", "-m", name) };
}

/** Checks that a dry run changes nothing and predicts the real one, and returns the latter's output. */
async function clean(s, { flags = [], also = () => [], ...options } = {}) {
  const state = () => ({
    ...s.leftovers(),
    own: s.exists(".git/sandcastle") ? fs.readdirSync(".git/sandcastle", { recursive: true }) : [],
    also: also(),
  });
  const before = state();
  const predicted = await cliSucceeds(s, ["clean", "--dry-run", ...flags], options);
  assert.deepEqual(state(), before);
  const done = await cliSucceeds(s, ["clean", ...flags], options);
  assert.equal(
    predicted.replace(/^Would remove/gm, "Removed").replace(/^Would keep/gm, "Kept"),
    done,
  );
  return done;
}

const removed = (output) => lines(output).filter((line) => line.startsWith("Removed"));

test("clean removes only what holds no work, and says why the rest stays", async (s) => {
  worktree(s, "empty");
  worktree(s, "merged", "feature").commit();
  s.git("merge", "-q", "feature");
  s.git("branch", temporary("loose"));
  s.git("branch", "sandcastle/issue-7");
  s.git("worktree", "add", "-q", "-b", temporary("users"), s.file("users"));

  s.write(join(worktree(s, "dirty").path, "draft"), "x");
  worktree(s, "ahead").commit();
  s.git("branch", temporary("twin"), temporary("ahead"));
  worktree(s, "named", "named").commit();
  worktree(s, "dialogue", "sandcastle/interactive-1");
  s.git("worktree", "lock", worktree(s, "locked", "locked").path);
  fs.rmSync(worktree(s, "deleted").path, { recursive: true });
  s.write(join(worktree(s, "redirected", "redirected").path, ".git"), `gitdir: ${s.home}`);
  const detached = worktree(s, "detached", "detached");
  detached.git("switch", "-q", "--detach");
  detached.commit();
  const reflog = worktree(s, "reflog", "reflog");
  reflog.git("switch", "-q", "--detach");
  reflog.commit();
  reflog.git("switch", "-q", "reflog");
  const occupant = spawn("sleep", ["300"], { cwd: worktree(s, "busy", "busy").path });
  s.defer(() => occupant.kill("SIGKILL"));
  const before = s.leftovers();

  const output = await clean(s);
  assert.deepEqual(removed(output), [
    "Removed worktree .sandcastle/worktrees/empty",
    "Removed worktree .sandcastle/worktrees/merged",
    `Removed branch ${temporary("empty")}`,
    `Removed branch ${temporary("loose")}`,
  ]);
  assertIncludes(
    output,
    "/dirty: it has uncommitted changes",
    "/ahead: it has unmerged commits",
    "/named: it has unmerged commits",
    "/detached: it has unmerged commits",
    "/reflog: only its reflog has the commit",
    "/dialogue: it belongs to a dialogue",
    "/locked: it is locked",
    "/deleted: its folder is gone",
    "/redirected: Refusing to run git",
    `/busy: process ${occupant.pid} is at work in it`,
    `${temporary("twin")}: it has unmerged commits`,
    `${temporary("users")}: a worktree is using it`,
  );
  assert.deepEqual(s.leftovers(), {
    branches: before.branches.filter((name) => !/\/(empty|loose)\//.test(name)),
    worktrees: before.worktrees.filter((path) => !["empty", "merged"].includes(basename(path))),
    status: [],
  });
});

test("clean deletes a symbolic temporary branch, and not the branch that it points at", async (s) => {
  s.git("symbolic-ref", `refs/heads/${temporary("alias")}`, "refs/heads/main");
  await clean(s);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("ignored files keep a worktree without --ignored, and so does running clean inside it", async (s) => {
  s.commit(".gitignore", "*.db\nnode_modules\n");
  const { path } = worktree(s, "a");
  for (const file of ["results.db", "node_modules/x/y"]) s.write(join(path, file), "x");
  assertIncludes(await clean(s), "it has ignored files: node_modules/, results.db; --ignored");
  assertIncludes(await clean(s, { flags: ["--ignored"], cwd: path }), "you are in it");
  assert.ok(s.exists(path, "results.db"));
  await clean(s, { flags: ["--ignored"] });
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("clean leaves a live run and open handles alone", async (s) => {
  const gate = s.gate();
  const agent = shellAgent(gate.wait);
  const call = run({ agent, sandbox: noSandbox(), prompt: "go", branchStrategy: "merge-to-head" });
  await gate.reached(call);
  const handles = [
    await s.open(createWorktree({ branchStrategy: { type: "merge-to-head" } })),
    await s.open(createSandbox({ branch: "held", sandbox: noSandbox() })),
  ];
  const before = s.leftovers();
  const output = await clean(s);
  assert.equal(output.match(/^Kept worktree .*: it is in use/gm).length, 3, output);
  assert.deepEqual([removed(output), s.leftovers()], [[], before]);
  assert.deepEqual(
    (await ps(s)).worktrees.map(({ inUse }) => inUse),
    [true, true],
  );

  gate.open();
  await Promise.all([call, ...handles.map((handle) => handle.close())]);
  assert.deepEqual(s.leftovers(), { ...NO_LEFTOVERS, branches: ["held", "main"] });
});

test("a kept worktree stays while a run has it as its checkout", async (s) => {
  const { path } = worktree(s, "a");
  const gate = s.gate();
  // Neither the agent nor this process has it as its working directory.
  const agent = shellAgent(`cd /; ${gate.wait}`);
  const logging = { type: "file", path: s.file("log") };
  const call = run({ agent, sandbox: noSandbox(), prompt: "go", cwd: path, logging });
  await gate.reached(call);
  assertIncludes(await clean(s), "/a: an agent may still be running in it");
  gate.open();
  await call;
});

test("clean looks for ignored files in submodules too", async (s) => {
  const library = s.init(s.file("library"));
  s.write(join(library, ".gitignore"), "*.db\n");
  s.git("-C", library, "add", ".");
  s.git("-C", library, "commit", "-qm", "ignore");
  const submodule = ["-c", "protocol.file.allow=always", "submodule", "-q"];
  s.git(...submodule, "add", library, "lib");
  s.git("commit", "-qm", "lib");
  const { path, git } = worktree(s, "a");
  git(...submodule, "update", "--init");
  s.write(join(path, "lib/results.db"), "x");
  assertIncludes(await clean(s), "it has ignored files: lib/results.db");
});

/** Leaves a running container that nothing will clean up. */
async function orphan(s, kind, options) {
  const gate = s.gate();
  const main = async ({ run, shellAgent }, { url, kind, options, wait }) => {
    const sandbox = (await import(url))[kind](options);
    const agent = shellAgent(wait);
    await run({ agent, sandbox, prompt: "go", name: "lost", branchStrategy: "merge-to-head" });
  };
  const url = import.meta.resolve(`@ai-hero/sandcastle/sandboxes/${kind}`);
  const script = startScript(s, main, { url, kind, options, wait: gate.wait });
  await gate.reached(script.succeeded);
  await killWithWatcher(script);
}

for (const [kind, need, options, list] of [
  ["docker", needsEngine, dockerOptions, containers],
  ["podman", needsPodman, podmanOptions, podmanContainers],
]) {
  test(`clean removes all that a killed run left in ${kind}`, { needs: [need] }, async (s) => {
    await orphan(s, kind, options(s));
    const env = kind === "podman" ? { PATH: process.env.PATH } : {};
    const [id] = list(s);
    const { runs, dead, sandboxes } = await ps(s, { env });
    assert.deepEqual([runs, dead.map(({ name }) => name)], [[], ["lost"]]);
    assert.deepEqual(
      sandboxes.map((it) => pick(it, "id", "state")),
      [{ id, state: "dead" }],
    );
    assertIncludes(await cliFails(s, ["stop", "lost"]), "has died");

    const unreachable = { ...confinedEnv(s), DOCKER_HOST: `unix://${s.file("off.sock")}` };
    assertIncludes(
      await cliSucceeds(s, ["clean", "--dry-run"], { env: unreachable }),
      `Would keep what dead runs left in ${kind}`,
      "an agent may still be running in it",
    );

    const output = await clean(s, { env, also: () => list(s) });
    assertIncludes(output, `Removed container ${id}`, `dead run ${dead[0].id} (lost)`);
    assertExcludes(output, "Kept");
    assert.deepEqual([list(s), s.leftovers()], [[], NO_LEFTOVERS]);
    assert.deepEqual(fs.readdirSync(".git/sandcastle/runs"), []);
    assert.deepEqual(
      fs.readdirSync(".git/sandcastle/locks").filter((n) => /^(run|sandbox)-/.test(n)),
      [],
    );
  });
}

test("clean keeps a container whose owner is alive or unknown", withEngine, async (s) => {
  const open = await s.open(createSandbox({ branch: "open", sandbox: container(s) }));
  const plant = (name, owner, repo) => {
    const labels = [`owner=${owner}`, `repo=${repo}`, "process=0123"];
    const id = `${basename(s.root)}-${name}`;
    const flags = [...labels.map((label) => `--label=sandcastle.${label}`), `-v${s.shared}:/s`];
    dockerCli("create", "--name", id, ...flags, engine().image);
    return id;
  };
  // No process has this pid here, but one in another pid namespace might.
  const doubtful = plant("doubtful", `${hostname()}:99999999`, s.repo);
  const foreign = plant("foreign", `${hostname()}:99999999`, s.init(join(s.repo, "inner")));

  const output = await clean(s);
  assertIncludes(output, `:${process.pid}, is alive`, `if not: docker rm -f ${doubtful}`);
  assertExcludes(output, foreign, "Removed");
  assert.equal(containers(s).length, 3);
  assert.equal((await open.exec("echo fine")).stdout, "fine\n");
});

test(
  "an unlocked lease from another machine is not taken for a dead owner",
  withEngine,
  async (s) => {
    await orphan(s, "docker", dockerOptions(s));
    const locks = ".git/sandcastle/locks";
    const lease = join(
      locks,
      fs.readdirSync(locks).find((name) => name.startsWith("sandbox-")),
    );
    s.write(lease, JSON.stringify({ ...JSON.parse(s.read(lease)), host: "elsewhere" }));
    assertIncludes(
      await clean(s),
      "can't be told from here",
      "an agent may still be running in it",
    );
    assert.deepEqual([containers(s).length, s.worktrees().length], [1, 1]);
  },
);
