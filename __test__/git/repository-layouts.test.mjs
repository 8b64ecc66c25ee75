// Repositories of every layout and format, and a `cwd` anywhere in them.
import assert from "node:assert/strict";
import { mkdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsReftable, test } from "../support/test.mjs";

/** Replaces the scratch repository with a new one, at `name` if that is given. */
function remake(s, { name = "repo", flags = [] }) {
  rmSync(join(s.repo, ".git"), { recursive: true });
  s.repo = join(s.root, name);
  s.init(s.repo, ...flags);
}

/** Replaces the scratch repository with a clone of one that has some history and two folders. */
function clone(s, ...flags) {
  for (const name of ["in/file", "out/file"]) s.commit(name);
  s.git("config", "uploadpack.allowFilter", "true");
  const path = join(s.root, "clone");
  const identity = ["-c", "user.name=Repo User", "-c", "user.email=user@example.com"];
  s.git("clone", "-q", "--template=", ...identity, ...flags, `file://${s.repo}`, path);
  s.repo = path;
}

const whole = ["README.md", "in", "out"];

/** `make` may return the `cwd` to use. `sees` is what the agent should find there. */
const layouts = {
  "a path with spaces, colons, commas, quotes and Unicode": {
    make: (s) => remake(s, { name: `my repo: a,b=c "é" 城🏰's` }),
  },
  "a symlink to a subfolder": {
    make(s) {
      s.commit("my app/file");
      symlinkSync(join(s.repo, "my app"), join(s.root, "link"));
      return join(s.root, "link");
    },
    sees: ["file"],
  },
  "a separate git dir": {
    make: (s) => remake(s, { flags: ["--separate-git-dir", join(s.root, "git: dir")] }),
  },
  "a shallow clone": {
    make: (s) => clone(s, "--depth=1"),
    sees: whole,
    keeps: ["rev-parse", "--is-shallow-repository"],
  },
  "a partial clone": {
    make: (s) => clone(s, "--filter=blob:none"),
    sees: whole,
    keeps: ["config", "remote.origin.promisor"],
  },
  "a sparse clone with a sparse index": {
    make(s) {
      clone(s, "--sparse");
      s.git("sparse-checkout", "set", "--sparse-index", "in");
    },
    sees: ["README.md", "in"],
    keeps: ["config", "index.sparse"],
  },
  "a SHA-256 repository": { make: (s) => remake(s, { flags: ["--object-format=sha256"] }) },
  "a reftable repository": {
    make: (s) => remake(s, { flags: ["--ref-format=reftable"] }),
    needs: [needsReftable],
  },
};

for (const { where, needs, sandbox } of hostAndDocker) {
  for (const [name, { make, sees = ["README.md"], keeps, ...rest }] of Object.entries(layouts)) {
    const all = [...needs, ...(rest.needs ?? [])];
    test(`${where}: work is merged in ${name}`, { needs: all }, async (s) => {
      const cwd = make(s) ?? s.repo;
      const before = s.log();
      const script = `ls; git status --porcelain; ${commit("a")}`;
      // A true merge asks more of the repository than a fast-forward does.
      const done = await runWhile(s, script, () => s.commit("host"), { cwd, sandbox: sandbox(s) });

      assert.deepEqual([lines(done.stdout).sort(), s.subjects(done.commits)], [sees, ["a"]]);
      assert.deepEqual(s.log().sort(), [...before, "a", "host"].sort());
      assert.deepEqual([s.read(cwd, "a"), s.leftovers()], ["a\n", NO_LEFTOVERS]);
      if (keeps) assert.equal(s.git(...keeps), "true");
    });
  }
}

test("a repository with no commits says so, and is left as it was", async (s) => {
  rmSync(join(s.repo, ".git"), { recursive: true });
  s.git("init", "-q", "-b", "main");
  for (const strategy of [{}, mergeToHead, onBranch("work")]) {
    const error = await fails(run(job("touch ran", strategy)), "WorktreeError");
    assert.match(error.message, /no commits/);
  }
  assert.deepEqual(s.leftovers(), { branches: [], worktrees: [], status: ["?? README.md"] });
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

test("a cwd that has no usable working tree is explained", async (s) => {
  const at = (name) => join(s.root, name);
  const refused = (cwd, phrase) => fails(run(job("true", { cwd })), "WorktreeError", phrase);
  mkdirSync(at("plain"));
  await refused(at("plain"), "Set cwd to your checkout");
  s.git("clone", "-q", "--bare", ".", at("bare"));
  await refused(at("bare"), "is a bare repository");
  await refused(join(s.repo, ".git"), "has no files to work on");
  s.git("-C", at("bare"), "worktree", "add", "-q", at("linked"), "main");
  renameSync(at("bare"), at("moved"));
  await refused(at("linked"), "git worktree repair");
  await refused(s.init(at("line\nbreak")), "has a line break");
  process.env.GIT_TEST_ASSUME_DIFFERENT_OWNER = "1";
  await refused(s.repo, "belongs to another user");
  process.env.GIT_TEST_ASSUME_DIFFERENT_OWNER = "0";
  s.git("config", "core.repositoryFormatVersion", "1");
  s.git("config", "extensions.future", "true");
  await refused(s.repo, "Upgrade git");
});

test("work lands in a worktree of a bare repository", async (s) => {
  const [bare, cwd] = ["bare", "linked"].map((name) => join(s.root, name));
  s.git("clone", "-q", "--bare", "-c", "user.name=U", "-c", "user.email=u@example.com", ".", bare);
  s.git("-C", bare, "worktree", "add", "-q", cwd, "main");
  await run(job(commit("a"), { ...mergeToHead, cwd }));
  assert.equal(s.read(cwd, "a"), "a\n");
});
