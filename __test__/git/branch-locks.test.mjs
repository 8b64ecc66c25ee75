// One agent or open sandbox on a branch at a time.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { fails } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const openOn = (s, branch) => openSandbox(s, noSandbox(), { branch });

test("an open sandbox locks its branch until it closes", async (s) => {
  const holder = await openOn(s, "work");
  await fails(run(job(commit("no"), onBranch("work"))), "WorktreeError", "is in use by");
  await fails(openOn(s, "work"), "WorktreeError", "is in use by");
  assert.equal((await holder.exec("ls")).stdout, "README.md\n");
  await holder.close();
  await run(job(commit("yes"), onBranch("work")));
  assert.deepEqual(s.log("work"), ["initial", "yes"]);
});

test("another process's agent locks its branch, until that process dies", async (s) => {
  const gate = s.gate();
  const holder = startScript(
    s,
    ({ run, job, onBranch }, { wait }) => run(job(wait, onBranch("work"))),
    gate,
  );
  await gate.reached(holder.succeeded);
  const second = () => run(job("echo mine", onBranch("work")));
  await fails(second(), "WorktreeError", "is in use by", `${holder.child.pid}`);
  holder.child.kill("SIGKILL");
  gate.open();
  await holder.ended;
  assert.equal((await second()).stdout, "mine");
});

test("runs under the head strategy lock no branch", async (s) => {
  const gate = s.gate();
  const first = run(job(`${gate.wait}; echo first`));
  await gate.reached(first);
  const second = await run(job("echo second"));
  gate.open();
  assert.deepEqual([(await first).stdout, second.stdout], ["first", "second"]);
});

test("an idle worktree handle locks no branch, and the folder stays until its last user closes", async (s) => {
  const first = await openWorktree(s);
  const second = await openWorktree(s);
  await run(job(commit("a"), onBranch("work")));
  await first.close();
  assert.deepEqual(
    [s.worktrees(), s.read(second.worktreePath, "a")],
    [[s.worktreeFolder("work")], "a\n"],
  );
  await second.close();
  assert.deepEqual(s.worktrees(), []);
});
