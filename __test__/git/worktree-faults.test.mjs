// Checkouts that fail, hang or are interrupted, and runs that are killed.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { fails, rejection } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";

/** Makes every checkout run `script`, as a filter from the user's own config. */
function filterCheckouts(s, script) {
  s.commit(".gitattributes", "README.md filter=odd\n");
  s.git("config", "--global", "filter.odd.smudge", s.program("smudge", script));
  s.git("config", "--global", "filter.odd.clean", "cat");
  s.git("config", "--global", "filter.odd.required", "true");
}

async function assertUndone(s, before = NO_LEFTOVERS) {
  const folders = readdirSync(join(s.repo, ".sandcastle/worktrees"));
  assert.deepEqual([s.leftovers(), folders.filter((name) => name !== ".gitignore")], [before, []]);
  s.git("config", "--global", "filter.odd.smudge", "cat");
  assert.equal((await run(job("cat README.md", onBranch("work")))).stdout, "readme");
}

test("a checkout that times out is killed and undone", async (s) => {
  filterCheckouts(s, "exec sleep 300");
  const options = { ...onBranch("work"), timeouts: { worktreeCreateMs: 1000 } };
  await fails(run(job("true", options)), "WorktreeTimeoutError", "timeouts.worktreeCreateMs");
  await assertUndone(s);
});

test("a failed checkout is undone, but a branch that already existed stays", async (s) => {
  filterCheckouts(s, "echo no disk >&2; exit 1");
  s.git("branch", "old");
  for (const strategy of [mergeToHead, onBranch("work"), onBranch("old")]) {
    await fails(run(job("true", strategy)), "WorktreeError", "no disk");
  }
  await assertUndone(s, { ...NO_LEFTOVERS, branches: ["main", "old"] });
});

test("aborting a checkout kills its filter's processes", async (s) => {
  const [processes, controller] = [processTree(s), new AbortController()];
  filterCheckouts(s, `exec >/dev/null\n${processes.hang}`);
  const running = run(job("true", { ...onBranch("work"), signal: controller.signal }));
  await processes.started(running);
  controller.abort("enough");
  assert.deepEqual([await rejection(running), processes.aliveOnHost()], ["enough", []]);
  await assertUndone(s);
});

for (const { where, needs, sandbox, options } of hostAndDocker) {
  test(`${where}: after SIGKILL of Node the next run picks up the work`, { needs }, async (s) => {
    const gate = s.gate();
    const node = startScript(
      s,
      ({ run, job, onBranch, sandboxFrom }, { script, options }) =>
        run(job(script, { ...onBranch("work"), sandbox: sandboxFrom(options) })),
      { script: `echo unsaved >draft; ${gate.wait}`, options: options(s) },
    );
    await gate.reached(node.succeeded);
    node.child.kill("SIGKILL");
    await node.ended;

    const script = "git add draft; git commit -qm draft";
    await run(job(script, { ...onBranch("work"), sandbox: sandbox(s) }));
    assert.deepEqual([s.git("show", "work:draft"), s.worktrees()], ["unsaved", []]);
  });
}

test("a checkout that a signal interrupted is finished, not mistaken for deletions", async (s) => {
  const gate = s.gate();
  s.commit(".gitattributes", "slow filter=slow\n");
  for (const name of ["a", "slow", "z"]) s.commit(name);
  s.git("config", "--global", "filter.slow.smudge", `${gate.wait}; cat`);
  const node = startScript(s, ({ run, job, onBranch }) => run(job("true", onBranch("work"))));
  await gate.reached(node.succeeded);
  node.child.kill("SIGINT");
  await node.ended;
  gate.open();
  const done = await run(job("git status --short; ls", onBranch("work")));
  assert.equal(done.stdout, "README.md\na\nslow\nz");
});
