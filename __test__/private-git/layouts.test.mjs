// A private git folder for repositories of every layout and format.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { lines } from "../support/assertions.mjs";
import { mergeToHead } from "../support/jobs.mjs";
import {
  addBranch,
  assertSound,
  openShell,
  runAround,
  runSteps,
  waitFor,
} from "../support/private-git.mjs";
import { bwrapSandbox, needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine } from "../support/sandboxes/docker.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsReftable, test } from "../support/test.mjs";

function remake(s, ...flags) {
  rmSync(join(s.repo, ".git"), { recursive: true });
  s.init(s.repo, ...flags);
}

/** Replaces the scratch repository with a clone of it. */
function clone(s, url, ...flags) {
  s.git("config", "uploadpack.allowFilter", "true");
  const path = `${s.repo}-clone`;
  const identity = ["-c", "user.name=Repo User", "-c", "user.email=user@example.com"];
  s.git("clone", "-q", "--template=", ...identity, ...flags, url, path);
  s.repo = path;
}

/** `make` may return the `cwd`. `holds` is a git command that prints `true`, inside and afterwards. */
const layouts = {
  "a split index": {
    make(s) {
      s.git("config", "core.splitIndex", "true");
      s.git("update-index", "--split-index");
    },
  },
  "an index of version 4 with no checksum": {
    make(s) {
      s.git("config", "feature.manyFiles", "true");
      s.git("update-index", "--index-version", "4");
    },
    inDocker: true,
  },
  "a sparse checkout": {
    make: (s) => void s.git("sparse-checkout", "set", "--sparse-index", "in"),
    holds: ["config", "core.sparseCheckout"],
  },
  "a shallow clone": {
    make: (s) => clone(s, `file://${s.repo}`, "--depth=1"),
    holds: ["rev-parse", "--is-shallow-repository"],
  },
  "a partial clone that lacks blobs": {
    make(s) {
      clone(s, `file://${s.repo}`, "--filter=blob:none", "--sparse");
      s.git("sparse-checkout", "set", "in");
    },
    holds: ["config", "remote.origin.promisor"],
  },
  "a clone that borrows from one that borrows": {
    make(s) {
      clone(s, s.repo, "--shared");
      clone(s, s.repo, "--shared");
    },
    inDocker: true,
  },
  "a SHA-256 repository": { make: (s) => remake(s, "--object-format=sha256") },
  "a reftable repository": {
    make: (s) => remake(s, "--ref-format=reftable"),
    needs: [needsReftable],
    inDocker: true,
  },
  "a separate git dir": { make: (s) => remake(s, "--separate-git-dir", join(s.root, "git dir")) },
  "the user's linked worktree": {
    make(s) {
      s.git("worktree", "add", "-q", "-b", "feature", join(s.root, "linked"));
      s.repo = join(s.root, "linked");
    },
  },
  "a subfolder": { make: (s) => join(s.repo, "in") },
  "a detached HEAD": { make: (s) => void s.git("switch", "-q", "--detach"), onlyHead: true },
};

for (const [name, { make, holds, needs = [], inDocker, onlyHead }] of Object.entries(layouts)) {
  // The image's git may be older than the host's.
  const [need, sandbox] = inDocker ? [needsEngine, container] : [needsBwrap, bwrapSandbox];
  test(`commits come home in ${name}`, { needs: [need, ...needs] }, async (s) => {
    for (const file of ["in/file", "out/file"]) s.commit(file);
    const cwd = make(s) ?? s.repo;
    const strategies = Object.entries(onlyHead ? { a: {} } : { a: {}, b: mergeToHead });
    for (const [file, strategy] of strategies) {
      const before = s.log();
      const script = [
        "git status --porcelain",
        commit(file),
        "git log --reverse --format=%s",
        ...(holds ? [`git ${holds.join(" ")}`] : []),
      ];
      const done = await runSteps(s, script, { ...strategy, cwd, sandbox: sandbox(s) });
      assert.deepEqual(lines(done.stdout), [...before, file, ...(holds ? ["true"] : [])]);
      assert.deepEqual([s.log(), s.subjects(done.commits)], [[...before, file], [file]]);
      assert.deepEqual([s.status(), done.preservedWorktreePath], [[], undefined]);
      assert.equal(s.git("diff", "--name-status", "HEAD~").replace("in/", ""), `A\t${file}`);
    }
    if (holds) assert.equal(s.git(...holds), "true");
    assertSound(s);
  });
}

test("the host may repack and prune while a sandbox is open", withBwrap, async (s) => {
  addBranch(s, "topic");
  const { sh } = await openShell(s);
  await sh(commit("a"));
  s.git("branch", "-D", "topic");
  s.git("reflog", "expire", "--expire=now", "--all");
  s.git("gc", "-q", "--prune=now");
  await sh(commit("b"), "git gc -q", "git fsck --no-dangling");
  assert.deepEqual(
    [s.log("work"), s.branches()],
    [
      ["initial", "a", "b"],
      ["main", "work"],
    ],
  );
  assertSound(s);
});

test("what the sandbox stashed on a commit that the host prunes is kept", withBwrap, async (s) => {
  const { sh } = await openShell(s);
  await sh(commit("a"), "echo edit >a && git stash -q");
  await sh("git gc -q --prune=now", "git reset -q --hard main");
  s.git("reflog", "expire", "--expire=now", "--all");
  s.git("gc", "-q", "--prune=now");
  assert.equal(await sh("git show stash:a stash~:a"), "edit\na");
});

test(
  "the user's commit outside a sparse checkout's cone leaves it clean inside",
  withBwrap,
  async (s) => {
    for (const file of ["in/file", "out/file"]) s.commit(file);
    s.git("switch", "-q", "-c", "upstream");
    for (const file of ["out/file", "out/new"]) s.commit(file, "changed\n");
    s.git("switch", "-q", "main");
    s.git("sparse-checkout", "set", "in");
    const after = [
      waitFor("git log -1 --format=%s | grep -qx out/new"),
      waitFor("git ls-files -t out/new | grep -q ^S"),
      "git status --porcelain",
      "git ls-files -t out",
    ];
    const done = await runAround(s, [], () => s.git("merge", "-q", "upstream"), after);
    assert.deepEqual([lines(done.stdout), s.status()], [["S out/file", "S out/new"], []]);
  },
);
