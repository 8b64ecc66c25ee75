// verify.protect: the check must also pass with the target's version of some paths.
import assert from "node:assert/strict";
import { assertIncludes, lines } from "../support/assertions.mjs";
import { on, startRun } from "../support/history.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

function project(s) {
  s.commit("value", "1\n");
  s.commit("test/value.sh", "grep -q 1 value\n");
  const command = `echo >>${s.file("checks")}; for file in test/*; do sh $file || exit 1; done`;
  return { verify: { command, protect: ["test/**"] } };
}

const checks = (s) => s.read(s.file("checks")).length;

async function assertProtects(s, options) {
  const protect = { ...project(s), ...options };
  for (const weaken of [
    commit("test/value.sh", "true"),
    `git rm -q test/value.sh; mkdir test; ${commit("test/other.sh", "true")}`,
  ]) {
    const error = await startRun(s, `${commit("value", "2")}; ${weaken}`, protect);
    assertIncludes(error.message, "Verification failed", "protected test/");
    assert.deepEqual([s.read("value"), s.worktrees()], ["1\n", []]);
    s.git("branch", "-D", error.branch);
  }
  const { commits } = await startRun(s, commit("test/new.sh", "true"), protect);
  assert.equal(commits.length, 1);
  assert.deepEqual(lines(s.git("ls-tree", "--name-only", `${commits[0].sha}:test`)), [
    "new.sh",
    "value.sh",
  ]);
  assert.deepEqual(s.worktrees(), []);
}

test("a test can be added, but not weakened or removed", (s) => assertProtects(s));
test("so it is on a named branch", (s) => assertProtects(s, on("fix")));
test("so it is in a container", withEngine, (s) => assertProtects(s, { sandbox: container(s) }));
test("so it is in an isolated sandbox", (s) =>
  assertProtects(s, { sandbox: isolatedProvider().provider }));

test("work that leaves the paths alone is checked once, and a new test must pass too", async (s) => {
  const protect = project(s);
  await startRun(s, commit("other"), protect);
  assert.deepEqual([checks(s), s.leftovers()], [1, NO_LEFTOVERS]);
  assertIncludes(
    (await startRun(s, commit("test/new.sh", "false"), protect)).message,
    "Verification failed",
  );
});

test("a pattern that can match nothing is refused, and one that doesn't is pointed out", async (s) => {
  const verify = (protect) => ({ verify: { command: "true", protect } });
  assertIncludes((await startRun(s, "true", verify("../test"))).message, "relative to cwd");
  const { logFilePath } = await startRun(s, commit("a"), verify("tset/**"));
  assertIncludes(s.read(logFilePath), '"tset/**" matches no file');
});
