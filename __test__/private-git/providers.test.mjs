// Every entry point, and every provider that mounts, has a private git folder.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, until } from "../support/assertions.mjs";
import { entryPoints } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import {
  addUsersWork,
  captureWarnings,
  privateFolders,
  runSteps,
  steps,
} from "../support/private-git.mjs";
import { hasSweeper } from "../support/proc.mjs";
import { bindMountProvider, mountingProvider } from "../support/sandboxes/bind-mount.mjs";
import { bwrapOptions, bwrapSandbox, needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine } from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanSandbox } from "../support/sandboxes/podman.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** The commit is made only if the rest worked inside. */
const damageAndCommit = (name) =>
  steps("git branch -q -D unpushed", "git stash clear", "git config a.b c", commit(name));

const strategies = Object.entries({ a: {}, b: mergeToHead });

for (const [name, start] of Object.entries(entryPoints)) {
  test(`${name}: the commit comes home, and the damage doesn't`, withBwrap, async (s) => {
    const assertUnharmed = addUsersWork(s);
    const done = await start(s, job(damageAndCommit("a"), { sandbox: bwrapSandbox(s) }));
    assert.deepEqual([s.subjects(done.commits), s.log("work")], [["a"], ["initial", "a"]]);
    assertUnharmed();
  });
}

test("interactive: the commit comes home, and the damage doesn't", withBwrap, async (s) => {
  const assertUnharmed = addUsersWork(s);
  const main = async ({ interactive, job }, { from, options, script }) =>
    interactive(job(script, { sandbox: (await import(from)).bwrap(options) }));
  const from = import.meta.resolve("@ai-hero/sandcastle/sandboxes/bwrap");
  const data = { from, options: bwrapOptions(s), script: damageAndCommit("a") };
  const { value } = await runScript(s, main, data);
  assert.deepEqual([s.subjects(value.commits), s.log(), s.status()], [["a"], ["initial", "a"], []]);
  assertUnharmed();
});

for (const [name, needs, sandbox] of [
  ["docker", needsEngine, container],
  ["podman", needsPodman, podmanSandbox],
  ["a custom provider", needsBwrap, (s) => mountingProvider(s.shared)],
  [
    "a wrapped provider",
    needsBwrap,
    (s) => ({ ...bwrapSandbox(s), create: (options) => bwrapSandbox(s).create(options) }),
  ],
]) {
  test(`${name}: commits come home, and the damage doesn't`, { needs: [needs] }, async (s) => {
    const assertUnharmed = addUsersWork(s);
    for (const [file, strategy] of strategies) {
      await runSteps(s, [damageAndCommit(file)], { ...strategy, sandbox: sandbox(s) });
    }
    assert.deepEqual([s.log(), s.status(), privateFolders(s)], [["initial", "a", "b"], [], []]);
    assertUnharmed();
  });
}

test("a provider that ignores mounts commits in the host's git folder, and nothing is undone", async (s) => {
  for (const [file, strategy] of strategies) {
    const options = { ...strategy, sandbox: bindMountProvider().provider };
    const done = await runSteps(s, [commit(file), `git tag tag-${file}`], options);
    assert.deepEqual(s.subjects(done.commits), [file]);
  }
  assert.deepEqual([s.log(), s.git("tag")], [["initial", "a", "b"], "tag-a\ntag-b"]);
  assert.deepEqual([s.leftovers(), privateFolders(s)], [NO_LEFTOVERS, []]);
});

function readSetAside(s, name) {
  const folder = join(s.repo, ".git/sandcastle/set-aside");
  return s.read(folder, readdirSync(folder)[0], `1-${name}`);
}

for (const [name, strategy] of Object.entries({ head: {}, "merge-to-head": mergeToHead })) {
  for (const [file, plant, content] of [
    ["commondir", () => "echo /nowhere >", "/nowhere\n"],
    ["FETCH_HEAD", (s) => `ln -s ${s.write(s.file("victim"), "mine\n")}`, "mine\n"],
  ]) {
    test(`${name}: a .git/${file} that such a provider's agent plants is set aside`, async (s) => {
      const warnings = captureWarnings(s);
      const script = [commit("a"), `${plant(s)} ${s.repo}/.git/${file}`];
      await runSteps(s, script, { ...strategy, sandbox: bindMountProvider().provider });
      assert.deepEqual([s.exists(".git", file), readSetAside(s, file)], [false, content]);
      assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
      assertIncludes(warnings(), "set aside", `.git/${file}`);
    });
  }
}

test("a planted commondir is set aside after a SIGKILL of Node too", async (s) => {
  const gate = s.gate();
  const main = ({ run, job, bindMountProvider }, { script }) =>
    run(job(script, { sandbox: bindMountProvider().provider }));
  const node = startScript(s, main, { script: `echo /nowhere >.git/commondir; ${gate.wait}` });
  await gate.reached(node.succeeded);
  node.child.kill("SIGKILL");
  await until("the sweeper", () => !s.exists(".git/commondir") && !hasSweeper(s));
  assert.deepEqual([s.log(), readSetAside(s, "commondir")], [["initial"], "/nowhere\n"]);
});

test("branches made while a sandbox starts reach it without a command", withBwrap, async (s) => {
  s.git("branch", "moved");
  const [inner, commands] = [mountingProvider(s.shared), []];
  const create = async (options) => {
    const handle = await inner.create(options);
    s.commit("later");
    for (const name of ["new/branch", "moved"]) s.git("branch", "-f", name);
    const exec = (command, more) => commands.push(command) && handle.exec(command, more);
    return { ...handle, exec };
  };
  const script = "git log --no-walk --format=%s new/branch moved main && git fsck";
  const done = await run(job(script, { sandbox: { ...inner, create }, ...onBranch("work") }));
  assert.deepEqual(
    [done.stdout.trim(), s.branches()],
    ["later", ["main", "moved", "new/branch", "work"]],
  );
  assertExcludes(commands.join(), "sandcastle-update");
});
