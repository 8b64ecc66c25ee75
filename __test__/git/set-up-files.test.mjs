// What `copyToWorktree` and hooks write is not work, until someone changes it.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { createSandbox, createWorktree, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { fails } from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { job, mergeToHead, onBranch, verified } from "../support/jobs.mjs";
import { isolatedJob } from "../support/sandboxes/isolated.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const hook = (command) => [{ command }];

/** Makes a copy, a link, a file from each kind of hook, and an edit to a tracked file. */
function setUp(s) {
  s.write("local/settings", "mine\n");
  const hooks = {
    host: { onWorktreeReady: hook(`ln -sfn ${s.shared} link`), onSandboxReady: hook(": >host") },
    sandbox: { onSandboxReady: hook("cp README.md copy; echo locked >README.md") },
  };
  return { copyToWorktree: ["local"], hooks };
}

test("files from copyToWorktree and hooks keep no worktree, in a run or in either handle", async (s) => {
  await run(job(commit("a"), { ...mergeToHead, ...setUp(s), maxIterations: 1 }));
  assert.deepEqual(s.worktrees(), []);

  const sandbox = await createSandbox({ branch: "box", sandbox: noSandbox(), ...setUp(s) });
  await sandbox.close();
  const worktree = await createWorktree({ ...onBranch("tree"), ...setUp(s) });
  for (const name of ["b", "c"]) await worktree.run(job(commit(name), { hooks: setUp(s).hooks }));
  await worktree.close();
  assert.deepEqual([s.worktrees(), s.exists(s.shared, "bin")], [[], true]);
});

test("set-up files keep no worktree with an isolated sandbox, unless the agent edits one", async (s) => {
  s.write("local/settings", "mine\n");
  const hooks = { sandbox: { onSandboxReady: hook("ln -s README.md link") } };
  const options = { ...mergeToHead, copyToWorktree: ["local"], hooks };
  await run(isolatedJob(commit("a"), options));
  assert.deepEqual(s.worktrees(), []);
  const done = await run(isolatedJob("echo edit >local/settings", options));
  assert.equal(s.read(done.preservedWorktreePath, "local/settings"), "edit\n");
});

test("any change to a set-up file counts as work", async (s) => {
  const changes = [
    "echo MINE >local/settings",
    "chmod +x copy",
    "touch local/new",
    "ln -sfn elsewhere link",
    "echo more >>README.md",
    "git add copy",
  ];
  const results = changes.map((change) => run(job(change, { ...mergeToHead, ...setUp(s) })));
  const kept = (await Promise.all(results)).map((done) => Boolean(done.preservedWorktreePath));
  assert.deepEqual(kept, Array(changes.length).fill(true));
});

test("a later set-up does not mark existing work as set-up files", async (s) => {
  await run(job("echo work >draft", onBranch("work")));
  const hooks = { host: { onWorktreeReady: hook("echo hook >>draft") } };
  const done = await run(job("true", { ...onBranch("work"), hooks }));
  assert.equal(s.read(done.preservedWorktreePath, "draft"), "work\nhook\n");
});

test("work that a hook moves is not marked as set-up files", async (s) => {
  await run(job("echo work >draft", onBranch("work")));
  const hooks = { sandbox: { onSandboxReady: hook("mv draft draft.old") } };
  const done = await run(job("true", { ...onBranch("work"), hooks }));
  assert.equal(s.read(done.preservedWorktreePath, "draft.old"), "work\n");
});

test("files that another run's agent writes during set-up are not marked as set-up files", async (s) => {
  const [before, after, inHook] = ["before", "after", "hook"].map((name) => s.gate(name));
  const running = run(job(`${before.wait}; echo work >draft; ${after.wait}`, onBranch("work")));
  await before.reached(running);
  const hooks = { host: { onWorktreeReady: hook(inHook.wait) } };
  const opening = createWorktree({ ...onBranch("work"), hooks });
  await inHook.reached(opening);
  before.open();
  await after.reached(running);
  inHook.open();
  await (await opening).close();
  after.open();
  assert.equal(s.read((await running).preservedWorktreePath, "draft"), "work\n");
});

test("an edited copy is saved on a branch before it is copied over", async (s) => {
  s.write("notes", "mine\n");
  const options = { ...onBranch("work"), copyToWorktree: ["notes"] };
  await run(job("echo edit >notes", options));
  assert.equal((await run(job("cat notes", options))).stdout, "mine");
  const [branch] = s.branches("sandcastle/rescued-*");
  assert.deepEqual([s.git("show", `${branch}:notes`), s.worktrees()], ["edit", []]);
});

test("a check sees a hook's link, but not one that the agent has changed", async (s) => {
  const hooks = { host: { onWorktreeReady: hook(`ln -s ${s.shared} link`) } };
  const options = { ...verified("test -L link"), hooks };
  await run(job(commit("a"), options));
  assert.deepEqual([s.log().at(-1), s.worktrees()], ["a", []]);
  await fails(run(job(`${commit("b")}; ln -sfn other link`, options)), "VerificationError");
});

test("copied files alone keep no worktree after a failed hook", async (s) => {
  const options = {
    ...mergeToHead,
    ...setUp(s),
    hooks: { host: { onWorktreeReady: hook("false") } },
  };
  await fails(run(job("true", options)), "ExecError");
  assert.deepEqual(s.worktrees(), []);
});

test("clean does not count set-up files as work, ignored or not", async (s) => {
  s.commit(".gitignore", "deps/\n");
  s.write("deps/a/index.js", "");
  const leave = async (branch, script) => {
    const [gate, stop] = [s.gate(branch), new AbortController()];
    const options = { ...setUp(s), copyToWorktree: ["local", "deps"], signal: stop.signal };
    const running = run(job(`${script}; ${gate.wait}`, { ...onBranch(branch), ...options }));
    await gate.reached(running);
    stop.abort();
    await assert.rejects(running);
  };
  await leave("untouched", "true");
  await leave("touched", "sleep 0.05; echo edit >deps/a/index.js");
  const output = await cliSucceeds(s, ["clean"]);
  assert.match(
    output,
    /^Removed worktree .*\/untouched\n.*\/touched: it has ignored files: deps\//,
  );
});

test("an ignored copy that is made again is still a set-up file, unless it was added to", async (s) => {
  s.commit(".gitignore", "deps/\n");
  s.write("deps/index.js", "");
  const scripts = { untouched: "true", touched: "sleep 0.05; touch deps/mine" };
  for (const [branch, script] of Object.entries(scripts)) {
    const options = { ...onBranch(branch), copyToWorktree: ["deps"] };
    await run(job(`${script}; touch draft`, options));
    const { preservedWorktreePath } = await run(job("true", options));
    rmSync(join(preservedWorktreePath, "draft"));
  }
  await cliSucceeds(s, ["clean"]);
  assert.deepEqual(s.worktrees(), [join(s.repo, ".sandcastle/worktrees/touched")]);
});
