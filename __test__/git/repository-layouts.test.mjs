import assert from "node:assert/strict";
import { rmSync, symlinkSync } from "node:fs";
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
    // The test image has Debian's git, which may be too old to read one.
    only: "host",
  },
};

for (const { where, needs, sandbox } of hostAndDocker) {
  for (const [name, { make, sees = ["README.md"], keeps, ...rest }] of Object.entries(layouts)) {
    if (rest.only && rest.only !== where) continue;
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
