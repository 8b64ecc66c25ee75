import assert from "node:assert/strict";
import { readlinkSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertIncludes, fails } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch, sandboxJob } from "../support/jobs.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsReftable, test } from "../support/test.mjs";

const folder = (s, name) => join(s.repo, ".sandcastle/worktrees", name);
const openOn = (s, branch) => openSandbox(s, noSandbox(), { branch });

test("a named branch starts at baseBranch, and later runs continue it", async (s) => {
  s.git("branch", "base");
  s.commit("later");
  await run(job(commit("a"), onBranch("work", "base")));
  const done = await run(job(commit("b"), onBranch("work", "main")));
  assert.deepEqual([done.branch, s.subjects(done.commits)], ["work", ["b"]]);
  assert.deepEqual(s.log("work"), ["initial", "a", "b"]);
  assert.deepEqual(s.leftovers(), { ...NO_LEFTOVERS, branches: ["base", "main", "work"] });
});

test("a branch is picked up from the remote, and a clean worktree follows it", async (s) => {
  const origin = join(s.root, "origin");
  const commitThere = (subject) =>
    s.git("-C", origin, "commit", "-q", "--allow-empty", "-m", subject);
  s.init(origin);
  s.git("-C", origin, "switch", "-qc", "work");
  commitThere("pushed");
  s.git("remote", "add", "origin", origin);
  s.git("fetch", "-q");
  await openWorktree(s);
  assert.deepEqual(s.log("work"), ["initial", "pushed"]);
  commitThere("pushed again");
  assert.equal((await run(job("git log -1 --format=%s", onBranch("work")))).stdout, "pushed again");
});

test("the branch that the user has checked out is refused", async () => {
  await fails(run(job("true", onBranch("main"))), "WorktreeError", "already checked out");
});

test("a dirty worktree is kept out of the user's status, announced and reused", async (s) => {
  const { value, stderr } = await runScript(s, ({ run, job, onBranch }) =>
    run(job("echo unsaved >draft", onBranch("a/b"))),
  );
  assert.equal(value.preservedWorktreePath, folder(s, "a-b"));
  assertIncludes(stderr, "uncommitted changes", folder(s, "a-b"));
  assert.deepEqual(s.status(), []);
  assert.equal((await run(job("cat draft && rm draft", onBranch("a/b")))).stdout, "unsaved");
  assert.deepEqual(s.worktrees(), []);
});

test("new files count as changes whatever status.showUntrackedFiles says", async (s) => {
  s.git("config", "status.showUntrackedFiles", "no");
  const done = await run(job("touch draft", onBranch("work")));
  assert.equal(done.preservedWorktreePath, folder(s, "work"));
  assert.ok(s.exists(folder(s, "work"), "draft"));
});

test("ignored files don't count as changes", async (s) => {
  s.commit(".gitignore", "*.tmp\n");
  const done = await run(job("touch a.tmp", mergeToHead));
  assert.deepEqual([done.preservedWorktreePath, s.leftovers()], [undefined, NO_LEFTOVERS]);
});

test("a worktree whose status can't be read is kept", async (s) => {
  const script = 'touch draft; echo garbage >"$(git rev-parse --git-path index)"';
  const done = await run(job(script, onBranch("work")));
  assert.equal(done.preservedWorktreePath, folder(s, "work"));
  assert.ok(s.exists(folder(s, "work"), "draft"));
});

test("a worktree that the user deleted by hand is made again", async (s) => {
  await run(job("touch draft", onBranch("work")));
  rmSync(folder(s, "work"), { recursive: true });
  assert.equal((await run(job("ls", onBranch("work")))).stdout, "README.md");
});

test("branches whose folder names collide get distinct folders", async (s) => {
  const first = await openOn(s, "a/b");
  const second = await openOn(s, "a-b");
  assert.equal(first.worktreePath, folder(s, "a-b"));
  assert.notEqual(second.worktreePath, first.worktreePath);
  await first.run(sandboxJob(commit("slash")));
  await second.run(sandboxJob(commit("dash")));
  assert.deepEqual([s.log("a/b").at(-1), s.log("a-b").at(-1)], ["slash", "dash"]);
});

test("an open sandbox locks its branch until it closes", async (s) => {
  const holder = await openOn(s, "work");
  await fails(run(job(commit("no"), onBranch("work"))), "WorktreeError", "is in use by");
  await fails(openOn(s, "work"), "WorktreeError", "is in use by");
  assert.equal((await holder.exec("ls")).stdout, "README.md\n");
  await holder.close();
  await run(job(commit("yes"), onBranch("work")));
  assert.deepEqual(s.log("work"), ["initial", "yes"]);
});

test("another process's agent locks its branch, until that process dies", async (s) => {
  const gate = s.gate();
  const holder = startScript(
    s,
    ({ run, job, onBranch }, { wait }) => run(job(wait, onBranch("work"))),
    gate,
  );
  await gate.reached(holder.succeeded);
  const second = () => run(job("echo mine", onBranch("work")));
  await fails(second(), "WorktreeError", "is in use by", `${holder.child.pid}`);
  holder.child.kill("SIGKILL");
  gate.open();
  await holder.ended;
  assert.equal((await second()).stdout, "mine");
});

test("runs under the head strategy lock no branch", async (s) => {
  const gate = s.gate();
  const first = run(job(`${gate.wait}; echo first`));
  await gate.reached(first);
  const second = await run(job("echo second"));
  gate.open();
  assert.deepEqual([(await first).stdout, second.stdout], ["first", "second"]);
});

test("an idle worktree handle locks no branch, and the folder stays until its last user closes", async (s) => {
  const first = await openWorktree(s);
  const second = await openWorktree(s);
  await run(job(commit("a"), onBranch("work")));
  await first.close();
  assert.deepEqual([s.worktrees(), s.read(second.worktreePath, "a")], [[folder(s, "work")], "a\n"]);
  await second.close();
  assert.deepEqual(s.worktrees(), []);
});

for (const { where, needs, sandbox } of hostAndDocker) {
  test(`${where}: with cwd in a subfolder, the agent works in that subfolder`, {
    needs,
  }, async (s) => {
    s.commit("packages/app/index.js");
    const script = `git rev-parse --show-prefix; ${commit("a")}`;
    const done = await run(
      job(script, { cwd: "packages/app", sandbox: sandbox(s), ...mergeToHead }),
    );
    assert.deepEqual([done.stdout, s.read("packages/app/a")], ["packages/app/", "a\n"]);
    assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
  });

  test(`${where}: the repository may be a submodule`, { needs }, async (s) => {
    const library = s.init(join(s.root, "library"));
    s.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib");
    s.git("-C", "lib", "config", "user.name", "Repo User");
    s.git("-C", "lib", "config", "user.email", "user@example.com");
    const done = await run(job(commit("a"), { cwd: "lib", sandbox: sandbox(s), ...mergeToHead }));
    assert.deepEqual(done.commits, [{ sha: s.git("-C", "lib", "rev-parse", "HEAD") }]);
    await run(job(commit("b"), { cwd: "lib", sandbox: sandbox(s) }));
    assert.equal(s.git("-C", "lib", "log", "--format=%s"), "b\na\ninitial");
  });

  test(`${where}: the repository may be the user's own linked worktree`, { needs }, async (s) => {
    const cwd = join(s.root, "linked é $x");
    s.git("worktree", "add", "-q", "-b", "feature", cwd);
    const done = await run(job(commit("a"), { cwd, sandbox: sandbox(s), ...mergeToHead }));
    assert.deepEqual([done.branch, s.log("feature")], ["feature", ["initial", "a"]]);
    assert.deepEqual([s.log("main"), s.worktrees()], [["initial"], [cwd]]);
  });
}

test("a repository reached through a symlink reuses its worktree", async (s) => {
  const cwd = join(s.root, "link");
  symlinkSync(s.repo, cwd);
  await run(job("echo unsaved >draft", { cwd, ...onBranch("work") }));
  assert.equal((await run(job("cat draft", { cwd, ...onBranch("work") }))).stdout, "unsaved");
});

for (const [flag, ...needs] of [
  ["--object-format=sha256"],
  ["--ref-format=reftable", needsReftable],
]) {
  test(`a repository made with ${flag} works`, { needs }, async (s) => {
    rmSync(join(s.repo, ".git"), { recursive: true });
    s.init(s.repo, flag);
    const done = await run(job(commit("a"), mergeToHead));
    assert.deepEqual(done.commits, [{ sha: s.git("rev-parse", "HEAD") }]);
    assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
  });
}

test("copyToWorktree merges folders, keeps modes and links, and skips what is missing", async (s) => {
  s.commit("deps/tracked");
  s.write("deps/bin/tool", "tool\n", 0o755);
  symlinkSync("bin/tool", join(s.repo, "deps/link"));
  s.write("config/local/.env", "secret\n");
  const copyToWorktree = ["deps", "missing", "config/local/.env"];
  const { worktreePath } = await s.open(createWorktree({ ...onBranch("work"), copyToWorktree }));

  assert.deepEqual(
    s.git("-C", worktreePath, "ls-files", "--cached", "--others").split("\n").sort(),
    ["README.md", "config/local/.env", "deps/bin/tool", "deps/link", "deps/tracked"],
  );
  assert.equal(statSync(join(worktreePath, "deps/bin/tool")).mode & 0o100, 0o100);
  assert.equal(readlinkSync(join(worktreePath, "deps/link")), "bin/tool");
});

test("copyToWorktree refuses a path outside the repository", async (s) => {
  s.write("../outside", "x");
  await assert.rejects(
    run(job("true", { ...mergeToHead, copyToWorktree: ["../outside"] })),
    /outside/,
  );
  assert.deepEqual([s.exists(folder(s, "outside")), s.leftovers()], [false, NO_LEFTOVERS]);
});

test("a branch that is behind its remote is fast-forwarded without a kept worktree", async (s) => {
  const origin = join(s.root, "origin");
  s.git("clone", "-q", "--bare", ".", origin);
  s.git("remote", "add", "origin", origin);
  s.git("branch", "work");
  s.git("push", "-q", origin, `${s.commit("theirs")}:refs/heads/work`);
  await run(job(commit("ours"), onBranch("work")));
  assert.deepEqual(s.log("work"), ["initial", "theirs", "ours"]);

  s.git("push", "-q", origin, `${s.commit("diverged")}:refs/heads/work`);
  await run(job("true", onBranch("work")));
  assert.deepEqual(s.log("work"), ["initial", "theirs", "ours"]);
});

test("detached commits that the agent switched away from are saved", async (s) => {
  await run(job(`git switch -q --detach; ${commit("a")}; git switch -q work`, onBranch("work")));
  assert.deepEqual(
    s.branches("sandcastle").map((branch) => s.log(branch)),
    [["initial", "a"]],
  );
});

test("an edit that is hidden from git status keeps the worktree", async (s) => {
  const script = "git update-index --assume-unchanged README.md";
  assert.equal((await run(job(script, onBranch("work")))).preservedWorktreePath, undefined);
  const done = await run(job(`${script}; echo edited >README.md`, onBranch("work")));
  assert.equal(s.read(done.preservedWorktreePath, "README.md"), "edited\n");
});

test("commits merged in from the user's branch are not listed as the run's", async (s) => {
  s.git("branch", "work");
  s.commit("theirs");
  const done = await run(job(`git merge -q main; ${commit("ours")}`, onBranch("work")));
  assert.deepEqual(s.subjects(done.commits), ["ours"]);
});
