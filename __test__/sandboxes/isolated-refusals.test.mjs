// What a sync out refuses, and how the work is saved anyway.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, sandboxJob } from "../support/jobs.mjs";
import { isolatedJob, isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const COMMIT_ALL = "git add -A && git commit -qm all";

for (const [what, script, path] of [
  ["an absolute link", `ln -s /etc link; ${COMMIT_ALL}`, "link"],
  ["an uncommitted link to the parent", "mkdir d; ln -s ../../x d/link", "d/link"],
  ["a link into .git", "ln -s .git/hooks link", "link"],
  ["a link that escapes through another", "ln -s . here; ln -s here/.. link", "link"],
  [
    "a link that a later commit removes",
    `ln -s /etc link; ${COMMIT_ALL}; rm link; ${COMMIT_ALL}`,
    "link",
  ],
  [
    "a path that Windows reads as .git",
    "git config core.protectNTFS false; mkdir '.GIT.'; touch '.GIT./config'",
    ".GIT./config",
  ],
]) {
  test(`${what} is refused, and the commits are saved`, async (s) => {
    const error = await fails(run(isolatedJob(`${commit("a")}; ${script}`)), "SyncOutPathError");
    assert.equal(error.path, path);
    const saved = /saved on branch '([^']+)'/.exec(error.message)[1];
    assert.deepEqual(
      [s.log(), s.log(saved).slice(0, 2), s.worktrees()],
      [["initial"], ["initial", "a"], []],
    );
  });
}

test("an existing symlink out of the worktree is not refused", async (s) => {
  fs.symlinkSync("/etc", join(s.repo, "theirs"));
  s.git("add", "theirs");
  s.git("commit", "-qm", "link");
  await run(isolatedJob(commit("a")));
  assert.deepEqual(s.log(), ["initial", "link", "a"]);
});

test("nothing is written through a link in the host's worktree", async (s) => {
  const open = await openSandbox(s, isolatedProvider().provider);
  fs.symlinkSync(s.bin, join(open.worktreePath, "out"));
  await fails(open.run(sandboxJob("mkdir out; touch out/file")), "SyncOutPathError", "out/file");
  assert.deepEqual(fs.readdirSync(s.bin), []);
});

test("a clash with the user's edit fails, keeps both, and gives commands that work", async (s) => {
  const open = await openSandbox(s, isolatedProvider().provider);
  s.commit("unrelated");
  s.write(join(open.worktreePath, "README.md"), "the user's\n");
  const script = `${commit("README.md", "theirs")}; ${commit("gone")}; rm gone; echo x >.hidden`;
  const error = await fails(open.run(sandboxJob(script)), "SyncError");
  assert.equal(s.read(open.worktreePath, "README.md"), "the user's\n");

  execSync(error.message.match(/^ {2}git .*$/gm).join(" && "), { cwd: "/", stdio: "pipe" });
  const recovered = s.worktrees().find((path) => path.includes("rescued"));
  assert.equal(s.read(recovered, "README.md"), "theirs\n");
  assert.equal(s.git("-C", recovered, "status", "-s"), " D gone\n?? .hidden");
});

test("a pack that is a link, or damaged, fails the run and leaves the repository sound", async (s) => {
  const runWith = (methods) =>
    run(job(commit("a"), { sandbox: isolatedProvider(methods).provider }));
  const linked = () => ({ copyFileOut: (from, to) => fs.promises.symlink(from, to) });
  await fails(runWith(linked), "SyncOutPathError", "not a regular file");
  const cut = () => ({
    copyFileOut: (from, to) => fs.promises.writeFile(to, fs.readFileSync(from).subarray(0, -30)),
  });
  await fails(runWith(cut), "SyncError");
  s.git("fsck", "--no-dangling");
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

/** A provider whose commands, and then their stdout, go through `edit`. */
const editing = (edit, more) =>
  isolatedProvider(({ exec }) => ({
    async exec(command, options) {
      const output = await exec(edit(command), options);
      return { ...output, stdout: edit(output.stdout) };
    },
    ...more,
  })).provider;

test("a pack with a changed byte puts nothing in the object store", async (s) => {
  const { provider } = isolatedProvider(() => ({
    async copyFileOut(from, to) {
      const pack = fs.readFileSync(from);
      pack[pack.length - 25] ^= 1;
      fs.writeFileSync(to, pack);
    },
  }));
  await fails(run(job(commit("a"), { sandbox: provider })), "SyncError", "refused its objects");
  assert.doesNotMatch(s.git("cat-file", "--batch-all-objects", "--batch"), /100644 a\0/);
  assert.deepEqual(fs.readdirSync(join(s.repo, ".git/objects/pack")), []);
  s.git("fsck", "--no-dangling");
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("a malformed commit is refused, and its pack is kept with commands that work", async (s) => {
  const script = `${commit("a")}; echo draft >draft
    bad=$(git cat-file commit HEAD | sed '/^author/s/[<>]//g' |
      git hash-object -w -t commit --literally --stdin)
    echo $bad >".git/$(git symbolic-ref HEAD)"`;
  const error = await fails(run(isolatedJob(script)), "SyncError", "missingEmail");
  s.git("fsck", "--no-dangling");
  assert.deepEqual([s.log(), s.leftovers()], [["initial"], NO_LEFTOVERS]);

  const cwd = join(s.root, "spare");
  s.git("clone", "-q", s.repo, cwd);
  execSync(error.message.match(/^ {2}git .*$/gm).join(" && "), { cwd, stdio: "pipe" });
  assert.deepEqual([s.read(cwd, "a"), s.read(cwd, "draft")], ["a\n", "draft\n"]);
});

test("a commit that the pack lacks is refused", async (s) => {
  const sandbox = editing((text) => text.replace(/ commit=\w{40}/, ` commit=${"1".repeat(40)}`));
  await fails(run(job(commit("a"), { sandbox })), "SyncError", "refused its objects");
  assert.deepEqual([s.log(), s.leftovers()], [["initial"], NO_LEFTOVERS]);
});

test("a huge pack is refused before it is downloaded, or after if its size was false", async (s) => {
  const huge = 5 * 2 ** 30;
  const honest = editing((text) => text.replace(/bytes=\d+/, `bytes=${huge}`), {
    copyFileOut: () => assert.fail("downloaded"),
  });
  const lying = editing((text) => text, {
    async copyFileOut(_, to) {
      fs.writeFileSync(to, "");
      fs.truncateSync(to, huge);
    },
  });
  for (const sandbox of [honest, lying]) {
    await fails(run(job(commit("a"), { sandbox })), "SyncError", "5120 MiB", "limit is 4096 MiB");
  }
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("an uncommitted file that is too large doesn't hold the rest back", async (s) => {
  const sandbox = editing((text) => text.replace(String(4 * 2 ** 30), "64000"));
  const script = `${commit("a")}; echo draft >draft; head -c 100000 /dev/urandom >'data é'`;
  const error = await fails(run(job(script, { sandbox })), "SyncError", "too large", "data ");
  assert.deepEqual(s.log(error.branch), ["initial", "a"]);
  assert.equal(s.git("-C", error.preservedWorktreePath, "status", "-s"), "?? draft");
});

test("the names of the sandbox's refs never reach the host", async (s) => {
  const script = `for name in heads/--force heads/main/x tags/HEAD; do
    git update-ref "refs/$name" "$(git commit-tree -p HEAD -m "$name" 'HEAD^{tree}')"; done`;
  await run(isolatedJob(script));
  const refs = s.git("for-each-ref", "--format=%(refname)").replaceAll(/rescued-.*/g, "rescued");
  assert.equal(refs, `refs/heads/main${"\nrefs/heads/sandcastle/rescued".repeat(3)}`);
});

test("a sandbox whose sync in fails is closed", async (s) => {
  const { provider, calls } = isolatedProvider(() => ({
    copyIn: () => Promise.reject(new Error("full")),
  }));
  await fails(run(job("true", { sandbox: provider })), "SyncError", "full");
  assert.deepEqual([calls.closed, s.leftovers()], [1, NO_LEFTOVERS]);
});
