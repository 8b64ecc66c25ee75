// The `submodules` option, and work that exists only in a submodule.
import assert from "node:assert/strict";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, lines } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const FROM_FILES = ["-c", "protocol.file.allow=always"];
const COMMIT_IN_LIB = "git -C lib -c user.name=a -c user.email=b commit -q --allow-empty -m x";
const filled = { ...mergeToHead, submodules: true };

/** Gives the repository the submodule `lib`, which has one of its own, `deep`. */
function addSubmodules(s) {
  const [lib] = ["lib", "deep"].map((name) => s.init(join(s.root, name)));
  for (const [parent, name] of [
    [lib, "deep"],
    [s.repo, "lib"],
  ]) {
    s.git("-C", parent, ...FROM_FILES, "submodule", "add", "-q", `../${name}`, name);
    s.git("-C", parent, "commit", "-qm", name);
  }
  s.git(...FROM_FILES, "submodule", "update", "-q", "--init", "--recursive");
}

test("an empty submodule gets a warning that names the option", async (s) => {
  addSubmodules(s);
  const { stderr, value } = await runScript(s, ({ run, job, mergeToHead }) =>
    run(job("ls lib", mergeToHead)),
  );
  assertIncludes(stderr, "lib", "submodules: true");
  assert.deepEqual([value.stdout, s.leftovers()], ["", NO_LEFTOVERS]);
});

test(
  "submodules are cloned from the user's copies, and git works on them in a container",
  withEngine,
  async (s) => {
    addSubmodules(s);
    const config = s.read(".git/config");
    const script = `cat lib/deep/README.md; git status --short; git -C lib remote get-url origin
    git -C lib config a.b set && git -C lib config a.b; ${commit("a")}`;
    const done = await run(job(script, { ...filled, sandbox: container(s) }));
    assert.deepEqual(lines(done.stdout), ["readme", join(s.root, "lib"), "set"]);
    assert.deepEqual(
      [s.leftovers(), s.read(".git/config"), s.read("a")],
      [NO_LEFTOVERS, config, "a\n"],
    );
  },
);

test("a submodule that the user has no copy of is cloned from its URL, if git allows that", async (s) => {
  addSubmodules(s);
  s.git("submodule", "deinit", "-q", "--force", "lib");
  await fails(run(job("true", filled)), "WorktreeError", "submodule 'lib'", "not allowed");
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
  s.git("config", "--global", "protocol.file.allow", "always");
  assert.equal((await run(job("cat lib/deep/README.md", filled))).stdout, "readme");
});

for (const [what, script] of Object.entries({
  "a tagged commit": `${COMMIT_IN_LIB} && git -C lib tag v1 && git commit -qam bump`,
  "a commit that was switched away from": `${COMMIT_IN_LIB} && git -C lib switch -q --detach HEAD^`,
  "an edit": "echo edited >lib/deep/README.md",
  "a commit": `${COMMIT_IN_LIB} && git commit -qam bump`,
})) {
  test(`${what} that exists only in a submodule keeps the worktree`, async (s) => {
    addSubmodules(s);
    const done = await run(job(script, filled));
    assert.deepEqual(s.worktrees(), [done.preservedWorktreePath]);
  });
}

test("a submodule that the agent fills in itself keeps the worktree only for its commits", async (s) => {
  addSubmodules(s);
  const init = `git ${FROM_FILES.join(" ")} submodule update -q --init`;
  assert.equal((await run(job(init, mergeToHead))).preservedWorktreePath, undefined);
  const script = `${init} && ${COMMIT_IN_LIB} && git commit -qam bump && git submodule deinit -q -f lib`;
  assert.deepEqual([(await run(job(script, mergeToHead))).preservedWorktreePath], s.worktrees());
});
