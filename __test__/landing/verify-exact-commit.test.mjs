// A check sees exactly the commit plus ignored files, and nothing lands unchecked.
import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, verified } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsByteNames, test } from "../support/test.mjs";
import { prefix, unprivileged } from "../support/unprivileged.mjs";

for (const [flag, tag] of [
  ["--skip-worktree", "S"],
  ["--assume-unchanged", "h"],
]) {
  test(`edits under ${flag} are hidden from the check, and come back`, async (s) => {
    s.commit("gone");
    const hide = `git update-index ${flag} README.md gone; echo edit >README.md; rm gone`;
    const options = verified("grep readme README.md && test -f gone");
    const done = await runWhile(s, `${commit("mine")}; ${hide}`, () => s.commit("theirs"), options);

    const kept = done.preservedWorktreePath;
    assert.deepEqual([s.read(kept, "README.md"), s.exists(kept, "gone")], ["edit\n", false]);
    assert.deepEqual(lines(s.git("-C", kept, "ls-files", "-v", "README.md", "gone")), [
      `${tag} README.md`,
      `${tag} gone`,
    ]);
    assert.deepEqual(s.branches("sandcastle/rescued-*"), []);
  });
}

test("an agent can't hide a file from the check with a sparse checkout", async (s) => {
  s.commit("tests/failing");
  const script = `${commit("mine")}; git sparse-checkout set --cone src`;
  await fails(run(job(script, verified("test ! -e tests/failing"))), "VerificationError");
});

test("a nested repository and an empty folder are hidden from the check, and come back", async (s) => {
  s.commit(".gitignore", "cache/\n");
  const mess =
    "sleep 0.05; git init -q lib/nested; echo x >lib/nested/x; mkdir -p out/deep cache/empty";
  const hooks = { host: { onWorktreeReady: [{ command: "mkdir set-up" }] } };
  const check = "test ! -e lib -a ! -e out -a -d cache/empty -a -d set-up";
  const done = await run(job(`${commit("mine")}; ${mess}`, { ...verified(check), hooks }));

  const kept = done.preservedWorktreePath;
  assert.deepEqual([s.read(kept, "lib/nested/x"), s.exists(kept, "out/deep")], ["x\n", true]);
});

test("files whose names are not UTF-8 are stashed, cleaned up and restored", {
  needs: [needsByteNames],
}, async (s) => {
  const [old, loose, litter] = ["old", "loose", "litter"].map(
    (name) => `"$(printf '${name}\\351')"`,
  );
  const script = `echo one >${old}; git add .; git commit -qm mine; echo two >${old}; : >${loose}`;
  const check = `grep one ${old} && test ! -e ${loose} && : >${litter}`;
  const done = await runWhile(s, script, () => s.commit("theirs"), verified(check));
  assert.deepEqual(lines(s.git("-C", done.preservedWorktreePath, "status", "-s")), [
    ' M "old\\351"',
    '?? "loose\\351"',
  ]);
});

test("a mode that core.fileMode hides is hidden from the check, and comes back", async (s) => {
  s.git("config", "core.fileMode", "false");
  const done = await run(job(`${commit("tool")}; chmod +x tool`, verified("test ! -x tool")));
  assert.ok(statSync(join(done.preservedWorktreePath, "tool")).mode & 0o100);
});

test("the check sees copies, but not what the agent changed or added among them", async (s) => {
  for (const name of ["data/copied", "edited"]) s.write(name, "copied\n");
  const script = `${commit("mine")}; echo new >data/forgotten; echo new >edited`;
  const check = "test -f data/copied -a ! -e data/forgotten && ! grep -s new edited";
  const done = await run(job(script, { ...verified(check), copyToWorktree: ["data", "edited"] }));
  for (const name of ["data/forgotten", "edited"]) {
    assert.equal(s.read(done.preservedWorktreePath, name), "new\n");
  }
});

test("set-up files and ignored files are replaced by those that the target has committed since", async (s) => {
  s.commit(".gitignore", "out/\n");
  const hooks = { host: { onWorktreeReady: [{ command: "echo set-up >lock" }] } };
  const logging = { type: "file", path: s.file("log") };
  const script = `${commit("mine")}; mkdir out; echo built | tee out/a >out/b`;
  const gain = () => ["lock", "out/a"].map((name) => s.commit(name, "theirs\n"));
  const check = "grep theirs lock && grep theirs out/a && grep built out/b";
  await runWhile(s, script, gain, { ...verified(check), hooks, logging });

  const [, saved] = s.read(logging.path).match(/commit (\w+) holds: lock/);
  assert.deepEqual([s.git("show", `${saved}:out/a`), s.leftovers()], ["built", NO_LEFTOVERS]);
});

test("a check that leaves read-only and unreadable files passes", unprivileged, async (s) => {
  const check = "mkdir -p mod/a; touch mod/a/f closed; chmod 555 mod/a mod; chmod 0 closed";
  const main = ({ run, job }, { script, options }) => run(job(script, options));
  await runScript(s, main, { script: commit("mine"), options: verified(check) }, { prefix });
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "mine"], NO_LEFTOVERS]);
});

function addSubmodule(s) {
  const lib = s.init(join(s.root, "lib"));
  s.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", lib, "lib");
  s.git("commit", "-qm", "lib");
  s.git("config", "--global", "user.name", "User");
  s.git("config", "--global", "user.email", "user@example.com");
}

test("a submodule's changes and unrecorded commits are hidden, and come back", async (s) => {
  addSubmodule(s);
  const mess = `cd lib; git switch -qc topic; ${commit("unrecorded")}; echo edit >README.md; : >new`;
  const check =
    "grep readme lib/README.md && test ! -e lib/new -a ! -e lib/unrecorded && : >lib/litter";
  const options = { ...verified(check), submodules: true };
  const done = await run(job(`${commit("mine")}; ${mess}`, options));

  const status = s.git("-C", join(done.preservedWorktreePath, "lib"), "status", "-sb");
  assert.deepEqual(lines(status), ["## topic", " M README.md", "?? new"]);
  assert.ok(s.exists(done.preservedWorktreePath, "lib/unrecorded"));
});

test("a submodule that the target has moved on is checked at its new commit", async (s) => {
  addSubmodule(s);
  const bump = () => {
    s.write("lib/newer", "");
    s.git("-C", "lib", "add", ".");
    s.git("-C", "lib", "commit", "-qm", "newer");
    s.git("commit", "-qam", "bump");
  };
  await runWhile(s, commit("mine"), bump, { ...verified("test -f lib/newer"), submodules: true });
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("a submodule that the agent emptied is filled in for the check", async (s) => {
  addSubmodule(s);
  const options = { ...verified("test -f lib/README.md"), submodules: true };
  await run(job(`${commit("mine")}; rm -r lib`, options));
  assert.equal(s.log().at(-1), "mine");
});

test("a file that is copied into a submodule is there for the check", async (s) => {
  addSubmodule(s);
  s.write("lib/local", "");
  const options = { submodules: true, copyToWorktree: ["lib/local"] };
  await run(job(commit("mine"), { ...verified("test -f lib/local"), ...options }));
  assert.equal(s.log().at(-1), "mine");
});

test("files in a submodule that is not filled in are hidden from the check", async (s) => {
  addSubmodule(s);
  const running = run(job(`${commit("mine")}; echo x >lib/x`, verified("test -f lib/x")));
  const error = await fails(running, "VerificationError", "uncommitted changes to lib");
  assert.equal(s.read(error.preservedWorktreePath, "lib/x"), "x\n");
});

const MOVE_TARGET = "git update-ref refs/heads/main HEAD";

for (const [when, script] of [
  ["last", `${commit("a")}; ${MOVE_TARGET}`],
  ["on the way", `${commit("a")}; ${MOVE_TARGET}; ${commit("b")}`],
]) {
  test(`an agent that moves the target ${when} does not get past the check`, async (s) => {
    const error = await fails(
      run(job(script, verified("false"))),
      "VerificationError",
      "untouched",
    );
    assert.deepEqual([s.log(), s.status(), s.log(error.branch)[1]], [["initial"], [], "a"]);

    await run(job(script, verified("true")));
    assert.deepEqual([s.log()[1], s.status()], ["a", []]);
  });
}

test("work that was merged by hand is still checked, and the error says where it is", async (s) => {
  const merge = () => s.git("merge", "-q", s.branches("sandcastle")[0]);
  await fails(
    runWhile(s, commit("a"), merge, verified("false")),
    "VerificationError",
    "is on 'main'",
  );
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("an agent that only catches up with the target has nothing to check", async (s) => {
  const gate = s.gate();
  const running = run(job(`${gate.wait}; git merge -q main`, verified("false")));
  await gate.reached(running);
  s.commit("theirs");
  gate.open();
  assert.deepEqual([(await running).commits, s.leftovers()], [[], NO_LEFTOVERS]);
});

test("the log distinguishes a failed check from a passed one", async (s) => {
  const logging = { type: "file", path: s.file("log") };
  await fails(run(job(commit("a"), { ...verified("false"), logging })), "VerificationError");
  await run(job(commit("a"), { ...verified("true"), logging }));
  assertIncludes(s.read(logging.path), "Verifying: false failed", "Verifying: true done");
});
