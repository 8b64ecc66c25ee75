// Every entry point, and every provider that mounts, has a private git folder.
import assert from "node:assert/strict";
import { entryPoints } from "../support/entry-points.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { addUsersWork, privateFolders, runSteps, steps } from "../support/private-git.mjs";
import { bindMountProvider, mountingProvider } from "../support/sandboxes/bind-mount.mjs";
import { bwrapOptions, bwrapSandbox, needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine } from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanSandbox } from "../support/sandboxes/podman.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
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
