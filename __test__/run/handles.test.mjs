// The handles of `createSandbox()` and `createWorktree()`.
import assert from "node:assert/strict";
import { createWorktree } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertExcludes, fails, lines, rejection } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch, sandboxJob } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("one sandbox serves many runs, each with its own commits", async (s) => {
  const { provider, calls } = bindMountProvider();
  const hooks = { sandbox: { onSandboxReady: [{ command: "echo ran >>~/hook" }] } };
  const sandbox = await openSandbox(s, provider, { hooks });
  const first = await sandbox.run(sandboxJob(commit("a")));
  await fails(sandbox.run(sandboxJob("exit 1")), "AgentError");
  const second = await sandbox.run(sandboxJob(`${commit("b")}; cat ~/hook`));

  assert.deepEqual([s.subjects(first.commits), s.subjects(second.commits)], [["a"], ["b"]]);
  assert.equal(second.stdout, "ran\n");
  assert.deepEqual(await sandbox.close(), { preservedWorktreePath: undefined });
  assert.deepEqual([calls.create.length, calls.closed], [1, 1]);
  assert.deepEqual(s.leftovers(), { ...NO_LEFTOVERS, branches: ["main", "work"] });
});

const handles = { sandbox: openSandbox, worktree: openWorktree };

for (const [name, open] of Object.entries(handles)) {
  test(`a dirty ${name} is kept by the first close, and a second does nothing`, async (s) => {
    const { worktreePath, close } = await open(s);
    s.write(`${worktreePath}/draft`, "");
    assert.deepEqual(
      [await close(), await close()],
      [{ preservedWorktreePath: worktreePath }, { preservedWorktreePath: undefined }],
    );
    assert.deepEqual(s.worktrees(), [worktreePath]);
  });

  test(`a ${name} is a plain, disposable object that refuses work once closed`, async (s) => {
    const copy = { ...(await open(s)) };
    assert.equal(copy.branch, "work");
    assert.equal((await copy.run(job("echo ok"))).stdout, "ok");
    await copy[Symbol.asyncDispose]();
    assert.deepEqual(s.worktrees(), []);
    await assert.rejects(copy.run(job(`touch ${s.file("ran")}`)), /closed/);
    assert.equal(s.exists(s.file("ran")), false);
  });
}

for (const { where, needs, sandbox } of hostAndDocker) {
  test(`${where}: an agent's env lasts one run and stays out of argv`, { needs }, async (s) => {
    const open = await openSandbox(s, sandbox(s));
    const script = `printenv TOKEN; cat /proc/$$/cmdline /proc/$PPID/cmdline 2>/dev/null
      [ -d /proc ] || ps -ww -o command= -p $$,$PPID`;
    const agent = shellAgent(script, { env: { TOKEN: "hunter2's $value" } });
    const [token, ...argv] = lines((await open.run({ agent, prompt: "" })).stdout);
    assert.equal(token, "hunter2's $value");
    assertExcludes(argv.join("\n"), "hunter2");
    assert.equal((await open.run(sandboxJob('echo "[$TOKEN]"'))).stdout, "[]");
  });
}

test("a merge-to-head worktree merges after each run, and drops its branch on close", async (s) => {
  const worktree = await s.open(createWorktree(mergeToHead));
  const first = await worktree.run(job(commit("a")));
  assert.deepEqual(s.log(), ["initial", "a"]);
  s.commit("host");
  const sandbox = await s.open(worktree.createSandbox({ sandbox: noSandbox() }));
  const second = await sandbox.run(sandboxJob(commit("b")));

  assert.deepEqual([s.subjects(first.commits), s.subjects(second.commits)], [["a"], ["b"]]);
  assert.deepEqual(s.log().sort(), ["a", "b", "host", "initial"]);
  await sandbox.close();
  assert.deepEqual(s.worktrees(), [worktree.worktreePath]);
  await worktree.close();
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("a merge-to-head worktree keeps a branch that has unmerged commits", async (s) => {
  const worktree = await s.open(createWorktree(mergeToHead));
  await fails(worktree.run(job(`${commit("a")}; exit 1`)), "AgentError");
  await worktree.close();
  assert.deepEqual([s.log(worktree.branch), s.log()], [["initial", "a"], ["initial"]]);
});

test("a worktree closed before its sandbox stays until that closes too", async (s) => {
  const worktree = await openWorktree(s);
  const sandbox = await s.open(worktree.createSandbox({ sandbox: noSandbox() }));
  await worktree.close();
  assert.deepEqual(s.subjects((await sandbox.run(sandboxJob(commit("a")))).commits), ["a"]);
  await sandbox.close();
  assert.deepEqual(s.worktrees(), []);
});

test("a worktree's running agent locks the branch against the same handle", async (s) => {
  const [worktree, gate] = [await openWorktree(s), s.gate()];
  const first = worktree.run(job(gate.wait));
  await gate.reached(first);
  await fails(worktree.run(job("true")), "WorktreeError", "is in use by");
  gate.open();
  await first;
});

test("worktrees made at the same moment don't prune each other", async (s) => {
  const names = Array.from({ length: 8 }, (_, index) => `work${index}`);
  const made = await Promise.all(names.map((name) => s.open(createWorktree(onBranch(name)))));
  assert.deepEqual(
    made.map(({ worktreePath }) => s.git("-C", worktreePath, "branch", "--show-current")),
    names,
  );
});

test("a worktree's next good run lands what a failed one left", async (s) => {
  const worktree = await s.open(createWorktree(mergeToHead));
  await fails(worktree.run(job(`${commit("a")}; exit 1`)), "AgentError");
  await worktree.run(job("true"));
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("a worktree's calls name the branch that has their commits", async (s) => {
  const worktree = await s.open(createWorktree(mergeToHead));
  const failed = await rejection(worktree.run(job(`${commit("a")}; false`)));
  const landed = await worktree.run(job(commit("b")));
  assert.deepEqual([failed.branch, landed.branch], [worktree.branch, "main"]);
  assert.deepEqual(s.log(), ["initial", "a", "b"]);
});
