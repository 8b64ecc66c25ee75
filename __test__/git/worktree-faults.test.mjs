import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, lines, rejection } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch, sandboxJob } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import {
  container,
  containers,
  dockerCli,
  hostAndDocker,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("a stale index.lock is left alone, and the error's commands finish the job", async (s) => {
  const lock = s.write(".git/index.lock", "theirs");
  const error = await fails(run(job(commit("a"), mergeToHead)), "SyncError", "index.lock");
  assert.deepEqual([s.read(lock), s.log(), s.exists("a")], ["theirs", ["initial"], false]);

  rmSync(lock);
  const commands = lines(error.message).filter((line) => line.startsWith("  git "));
  execFileSync("sh", ["-ec", commands.join("\n")], { stdio: "pipe" });
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
});

test("commits on a branch that the agent created are kept", async (s) => {
  await run(job(`${commit("a")}; git switch -qc aside; ${commit("b")}`, mergeToHead));
  assert.deepEqual(s.log("aside"), ["initial", "a", "b"]);
});

test("a dirty worktree outlives a failed merge", async (s) => {
  s.write("a", "mine\n");
  await fails(run(job(`${commit("a")}; echo unsaved >draft`, mergeToHead)), "SyncError");
  assert.deepEqual(
    s.worktrees().map((path) => s.read(path, "draft")),
    ["unsaved\n"],
  );
});

const forgetWorktrees = (s) => rmSync(join(s.repo, ".git/worktrees"), { recursive: true });

test("a dirty worktree that git no longer lists is skipped, not deleted", async (s) => {
  const { preservedWorktreePath } = await run(job("echo unsaved >draft", onBranch("work")));
  forgetWorktrees(s);
  await run(job(commit("a"), onBranch("work")));
  await run(job(commit("b"), mergeToHead));

  assert.equal(s.read(preservedWorktreePath, "draft"), "unsaved\n");
  assert.deepEqual([s.log("work").at(-1), s.log().at(-1)], ["a", "b"]);
});

test("a live worktree that git no longer lists is not deleted by other runs or its own close", async (s) => {
  const open = await openSandbox(s);
  forgetWorktrees(s);
  await run(job(commit("a"), mergeToHead));
  await open.exec("echo unsaved >draft");

  assert.deepEqual(await open.close(), { preservedWorktreePath: open.worktreePath });
  assert.deepEqual([s.read(open.worktreePath, "draft"), s.log().at(-1)], ["unsaved\n", "a"]);
});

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
