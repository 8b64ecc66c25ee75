// Syncing out when downloads fail, or the sandbox's repository is in an unusual state.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { isolatedJob, isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** A provider whose first `failures` downloads fail. */
const flaky = (failures) =>
  isolatedProvider(({ copyFileOut }) => ({
    copyFileOut: (...paths) =>
      failures-- > 0 ? Promise.reject(new Error("ECONNRESET")) : copyFileOut(...paths),
  })).provider;

test("a dropped download is tried again", async (s) => {
  await run(job(commit("a"), { sandbox: flaky(1) }));
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("an ignored file that was added by force, and not committed, keeps its worktree", async (s) => {
  s.commit(".gitignore", "*.log\n");
  const result = await run(isolatedJob("echo kept >a.log; git add -f a.log; echo junk >b.log"));
  assert.equal(s.read(result.preservedWorktreePath, "a.log"), "kept\n");
  assert.equal(s.git("-C", result.preservedWorktreePath, "status", "--short"), "A  a.log");
});

test("close() fails if what exec made can't be fetched", async (s) => {
  const open = await openSandbox(s, flaky(Infinity));
  await open.exec(commit("a"));
  await fails(open.close(), "SyncError", "ECONNRESET");
});

test("an unborn HEAD doesn't lose the branch's commits", async (s) => {
  await run(isolatedJob(`${commit("a")}; git checkout -q --orphan new`));
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("detached commits, tagged ones and every stash are saved", async (s) => {
  const script = `for n in 1 2; do echo $n >README.md; git stash -qm "stash$n"; done
    git switch -q --detach; ${commit("left")}; git switch -q work
    git tag v1 "$(git commit-tree -p HEAD -m tagged 'HEAD^{tree}')"`;
  await run(isolatedJob(script, onBranch("work")));
  const saved = s.branches("sandcastle").map((branch) => s.git("log", "-1", "--format=%s", branch));
  assert.deepEqual(saved.sort(), ["On work: stash1", "On work: stash2", "left", "tagged"]);
});

test("files outside a sparse checkout come back", async (s) => {
  for (const file of ["in/a", "out/b"]) s.commit(file);
  s.git("sparse-checkout", "set", "in");
  const done = await run(isolatedJob("echo new >out/c; echo edited >out/b", onBranch("work")));
  assert.deepEqual(
    ["b", "c"].map((name) => s.read(done.preservedWorktreePath, "out", name)),
    ["edited\n", "new\n"],
  );
});

test("files written in an empty submodule come back", async (s) => {
  s.git("update-index", "--add", "--cacheinfo", `160000,${s.git("rev-parse", "HEAD")},lib`);
  s.git("commit", "-qm", "lib");
  const done = await run(isolatedJob("echo new >lib/file", onBranch("work")));
  assert.equal(s.read(done.preservedWorktreePath, "lib/file"), "new\n");
});

test("the user's own ignore rules apply inside", async (s) => {
  s.write(".git/info/exclude", "local\n");
  s.write(`${s.home}/.config/git/ignore`, "global");
  await run(isolatedJob("touch local global kept; git add -A; git commit -qm all"));
  assert.equal(s.git("ls-files"), "README.md\nkept");
});

test("a session that can't be captured doesn't keep the work from landing", async (s) => {
  const agent = fakeClaude(s, commit("a"), { sessionStorage: { sandboxProjectsDir: "/absent" } });
  const done = await run(isolatedJob("", { agent }));
  assert.deepEqual([s.log(), done.iterations[0].sessionFilePath], [["initial", "a"], undefined]);
});
