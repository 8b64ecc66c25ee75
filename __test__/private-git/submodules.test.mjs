// Submodules and Git LFS in a private git folder.
import assert from "node:assert/strict";
import { assertIncludes, lines } from "../support/assertions.mjs";
import { mergeToHead, onBranch } from "../support/jobs.mjs";
import {
  addBranch,
  addSubmodule,
  assertSound,
  FROM_FILES,
  openShell,
  runSteps,
} from "../support/private-git.mjs";
import { needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsProgram, test } from "../support/test.mjs";

const SUBMODULE = `git ${FROM_FILES.join(" ")} submodule -q`;
const INIT = `${SUBMODULE} update --init`;
const BUMP = [`(cd lib && ${commit("inner")})`, "git commit -qam bump"];

function assertBumped(s, checkout) {
  const git = (...args) => s.git("-C", checkout, ...args);
  assert.equal(
    git("-C", "lib", "log", "--format=%s", git("rev-parse", "HEAD:lib")),
    "inner\ninitial",
  );
  assert.equal(git("status", "--porcelain"), "");
  assertSound(s, `${checkout}/lib`);
}

test("head: a commit in the user's submodule comes home", withEngine, async (s) => {
  addSubmodule(s);
  const config = s.read(".git/modules/lib/config");
  await runSteps(s, [INIT, "git -C lib config a.b c", ...BUMP], { sandbox: container(s) });
  assertBumped(s, s.repo);
  assert.deepEqual([s.read(".git/modules/lib/config"), s.leftovers()], [config, NO_LEFTOVERS]);
});

for (const [who, first, options] of [
  ["the host", [], { submodules: true }],
  ["the agent", [INIT], {}],
]) {
  test(
    `a commit in a submodule that ${who} filled in is in the kept worktree`,
    withBwrap,
    async (s) => {
      addSubmodule(s);
      const done = await runSteps(s, [...first, ...BUMP], { ...onBranch("work"), ...options });
      assert.deepEqual(s.worktrees(), [done.preservedWorktreePath]);
      assertBumped(s, done.preservedWorktreePath);
      const again = await runSteps(s, ["git -C lib log -1 --format=%s"], onBranch("work"));
      assert.equal(again.stdout, "inner");
    },
  );
}

test("a submodule that a hook fills in doesn't keep the worktree", withEngine, async (s) => {
  addSubmodule(s);
  const hooks = { sandbox: { onSandboxReady: [{ command: INIT }] } };
  const options = { ...mergeToHead, hooks, sandbox: container(s) };
  const done = await runSteps(s, ["cat lib/README.md", commit("a")], options);
  assert.deepEqual([done.stdout, s.log().at(-1), s.leftovers()], ["readme", "a", NO_LEFTOVERS]);
});

test("head: a submodule that the agent adds works on the host", withBwrap, async (s) => {
  const origin = s.init(s.file("library"));
  await runSteps(s, [`${SUBMODULE} add ${origin} lib`, "git commit -qm lib"]);
  assert.deepEqual([s.git("-C", "lib", "log", "--format=%s"), s.status()], ["initial", []]);
});

test("head: the agent fills in a submodule that the user had emptied", withBwrap, async (s) => {
  addSubmodule(s);
  s.git("submodule", "deinit", "-q", "lib");
  await runSteps(s, [INIT, ...BUMP]);
  assertBumped(s, s.repo);
});

test(
  "head: a submodule that the agent clones can't make the user's git run a program",
  withBwrap,
  async (s) => {
    const [origin, ran] = [s.init(s.file("library")), s.file("ran")];
    const plant = `git -C lib config core.fsmonitor 'touch ${ran}; false'`;
    await runSteps(s, [`${SUBMODULE} add ${origin} lib`, "git commit -qm lib", plant]);
    assert.deepEqual([s.status(), s.exists(ran)], [[], false]);
  },
);

test("LFS: the host's objects can be read, not removed, and new ones come home", {
  needs: [needsBwrap, needsProgram("git-lfs")],
}, async (s) => {
  s.git("lfs", "install");
  s.commit(".gitattributes", "*.bin filter=lfs -text\n");
  addBranch(s, "old.bin");
  const remove = `find "$(git rev-parse --git-common-dir)/" ${s.repo}/.git -type f \
    -name "$(echo old.bin | sha256sum | cut -c 1-64)" -delete; true`;
  const script = ["git cat-file --filters old.bin:old.bin", commit("new.bin"), remove];
  assert.deepEqual(lines((await runSteps(s, script, mergeToHead)).stdout), ["old.bin"]);
  assertIncludes(s.git("cat-file", "blob", "main:new.bin"), "oid sha256:");
  const contents = ["main:new.bin", "old.bin:old.bin"].map((it) =>
    s.git("cat-file", "--filters", it),
  );
  assert.deepEqual(contents, ["new.bin", "old.bin"]);
});

test("LFS: a push from inside sends the host's unpushed objects", {
  needs: [needsBwrap, needsProgram("git-lfs")],
}, async (s) => {
  const remote = s.file("remote.git");
  s.git("clone", "-q", "--bare", ".", remote);
  s.git("remote", "add", "origin", `file://${remote}`);
  s.git("lfs", "install");
  s.commit(".gitattributes", "*.bin filter=lfs -text\n");
  s.commit("old.bin");
  // A file in the checkout would put its object into the sandbox's own store.
  s.git("rm", "-q", "old.bin");
  s.git("commit", "-qm", "remove");
  await runSteps(s, [commit("new.bin"), "git push -q origin HEAD"], onBranch("work"));
  const pushed = ["work~2:old.bin", "work:new.bin"].map((file) => {
    const [, oid] = s.git("-C", remote, "cat-file", "blob", file).match(/sha256:(\w+)/);
    return s.read(remote, "lfs/objects", oid.slice(0, 2), oid.slice(2, 4), oid);
  });
  assert.deepEqual(pushed, ["old.bin\n", "new.bin\n"]);
});

test("a submodule that the host adds works in an open sandbox", withBwrap, async (s) => {
  const [origin, { box, sh }] = [s.init(s.file("library")), await openShell(s)];
  await sh("true");
  s.git("-C", box.worktreePath, ...FROM_FILES, "submodule", "add", "-q", origin, "lib");
  s.git("-C", box.worktreePath, "commit", "-qm", "lib");
  assert.equal(await sh("git status --porcelain", "git -C lib log --format=%s"), "initial");
  await sh(...BUMP);
  assertBumped(s, box.worktreePath);
  await box.close();
  assertBumped(s, box.worktreePath);
});
