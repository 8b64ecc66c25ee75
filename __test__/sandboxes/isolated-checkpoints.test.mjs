// Syncing out of an isolated sandbox while a command is still running.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, rejection, until } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, onBranch, sandboxJob } from "../support/jobs.mjs";
import { isolatedJob, isolatedProvider, syncedWorktree } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const rescued = (s) => s.branches().filter((branch) => branch.includes("rescued"));
const subject = (s, ref) => s.git("log", "-1", "--format=%s", ref);

/** Waits for a backup branch that outlasts its checkpoint. */
function lastingBackup(s) {
  return until("a backup", async () => {
    const [before] = rescued(s);
    await sleep(1000);
    return rescued(s).includes(before) && before;
  });
}

test("after a SIGKILL of Node, the next run has the commits and files, and a stash is saved", async (s) => {
  const gate = s.gate();
  const script = `echo stashed >README.md; git stash -qm idea; ${commit("a")}; echo draft >draft`;
  const main = ({ run, isolatedJob, onBranch }, script) =>
    run(isolatedJob(script, onBranch("work")));
  const node = startScript(s, main, `${script}; ${gate.wait}`);
  await until("the draft", () => s.exists(".sandcastle/worktrees/work/draft"));
  await until("the sync to end", () => rescued(s).length === 1);
  node.child.kill("SIGKILL");
  await node.ended;
  gate.open();
  const next = await run(isolatedJob("git log --format=%s; git status -s", onBranch("work")));
  assert.equal(next.stdout.trim(), "a\ninitial\n?? draft");
  assert.equal(subject(s, rescued(s)[0]), "On work: idea");
  s.git("fsck", "--no-dangling");
});

test("if the sandbox dies, its last checkpoint is applied, even from another branch", async (s) => {
  const gate = s.gate();
  let isDead = false;
  const { provider } = isolatedProvider(({ exec }) => ({
    exec: (...args) => (isDead ? Promise.reject(new Error("machine gone")) : exec(...args)),
  }));
  const script = `git switch -qc mine; ${commit("a")}; echo draft >draft; ${gate.wait}`;
  const running = run(job(script, { sandbox: provider, ...onBranch("work") }));
  await gate.reached(running);
  await lastingBackup(s);
  assert.deepEqual(s.log("work"), ["initial"]);
  isDead = true;
  gate.open();
  const error = await fails(running, "SyncError", "machine gone", "last sync is on branch 'work'");
  assert.deepEqual([s.log("work"), rescued(s)], [["initial", "a"], []]);
  assert.equal(s.read(error.preservedWorktreePath, "draft"), "draft\n");
});

test("what the agent later undoes leaves no trace, and its git state is not touched", async (s) => {
  const gate = s.gate();
  const state = "git for-each-ref; git stash list; cksum .git/index .git/HEAD .git/logs/HEAD";
  const script = `set -e; ${commit("first")}; echo x >README.md; git stash -q; echo junk >junk
    echo 'touch ${s.file("hooked")}' >.git/hooks/post-index-change; chmod +x .git/hooks/post-*
    : >.git/index.lock; before=$(${state}); ${gate.wait}; [ "$before" = "$(${state})" ]
    rm .git/index.lock .git/hooks/post-index-change junk
    git stash drop -q; git commit -q --amend -m amended`;
  const running = run(isolatedJob(script));
  await gate.reached(running);
  await until("the files", () => s.worktrees().some((path) => s.exists(path, "junk")));
  gate.open();
  const done = await running;
  assert.deepEqual([s.subjects(done.commits), s.log()], [["amended"], ["initial", "amended"]]);
  assert.deepEqual([s.leftovers(), s.exists(s.file("hooked"))], [NO_LEFTOVERS, false]);
  assertIncludes(s.read(done.logFilePath), "Syncing 1 commit to host");
});

test("a synced commit that the agent leaves on a side branch is rescued", async (s) => {
  const gate = s.gate();
  const script = `${commit("a")}; ${gate.wait}; git switch -qc other HEAD~; ${commit("b")}`;
  const running = run(isolatedJob(script));
  await syncedWorktree(s, "a");
  gate.open();
  await running;
  assert.deepEqual(
    [s.log(), s.log(rescued(s)[0])],
    [
      ["initial", "b"],
      ["initial", "a"],
    ],
  );
});

for (const [what, prepare, script] of [
  [
    "an edit of the user's",
    (s, dir) => s.write(join(dir, "README.md"), "mine\n"),
    "echo x >README.md",
  ],
  ["an ignored file", (s, dir) => s.write(join(dir, "key"), "mine\n"), "touch key; git add -f key"],
  [
    "a commit of the user's",
    (s, dir) => s.git("-C", dir, "commit", "--allow-empty", "-qm", "mine"),
    ":",
  ],
  ["an escaping link", () => {}, "ln -s /etc link"],
]) {
  test(`with ${what} in the way, work waits on a backup branch`, async (s) => {
    s.commit(".gitignore", "key\n");
    const [open, gate] = [await openSandbox(s, isolatedProvider().provider), s.gate()];
    const dir = open.worktreePath;
    prepare(s, dir);
    const state = () => [
      s.log("work"),
      fs.readdirSync(dir).map((file) => [file, s.read(dir, file)]),
    ];
    const before = state();
    const undo = "git reset -q --hard; git clean -qf";
    const running = open.run(sandboxJob(`${commit("a")}; ${script}; ${gate.wait}; ${undo}`));
    await gate.reached(running);
    assert.ok(s.log(await lastingBackup(s)).includes("a"));
    assert.deepEqual(state(), before);
    gate.open();
    await running;
    assert.deepEqual([s.read(dir, "a"), rescued(s)], ["a\n", []]);
  });
}

test("a link can't be made to escape by one that comes after a checkpoint", async (s) => {
  const gate = s.gate();
  const running = run(isolatedJob(`ln -s here/.. link; touch x; ${gate.wait}; ln -s . here`));
  await syncedWorktree(s, "x");
  gate.open();
  await fails(running, "SyncOutPathError", '"link"');
});

test("an update that fails halfway is undone, and made when the turn ends", async (s) => {
  const [open, gate] = [await openSandbox(s, isolatedProvider().provider), s.gate()];
  const lock = s.write(".git/refs/heads/work.lock", "");
  const script = `${commit("README.md", "new")}; ${commit("a")}; ${gate.wait}`;
  const running = open.run(sandboxJob(script));
  await gate.reached(running);
  await lastingBackup(s);
  await until("a clean worktree", () => s.git("-C", open.worktreePath, "status", "-s") === "");
  fs.rmSync(lock);
  gate.open();
  assert.deepEqual(s.subjects((await running).commits), ["README.md", "a"]);
  assert.deepEqual([s.git("-C", open.worktreePath, "status", "-s"), rescued(s)], ["", []]);
});

test("files that change while they are read, and gc on both sides, lose nothing", async (s) => {
  const gate = s.gate();
  const churn = `while [ ! -e .git/stop ]; do
    mkdir d; for n in 1 2 3 4 5; do echo $n >d/$n; done; rm -r d; sleep 0.02; done`;
  const script = `echo draft >draft; ${churn} & ${gate.wait}; : >.git/stop; wait
    ${commit("a")}; echo more >more`;
  const running = run(isolatedJob(`git gc -q --prune=now; ${script}`, onBranch("work")));
  await syncedWorktree(s, "draft");
  s.git("gc", "-q", "--prune=now");
  gate.open();
  const kept = (await running).preservedWorktreePath;
  assert.deepEqual([s.log("work"), rescued(s)], [["initial", "a"], []]);
  assert.equal(s.git("-C", kept, "status", "-s"), "?? draft\n?? more");
});

test("checkpoints that fail don't fail the turn, and the user is told", async (s) => {
  const gate = s.gate();
  let failures = 0;
  const { provider } = isolatedProvider(({ copyFileOut }) => ({
    copyFileOut: (...paths) =>
      ++failures <= 3 ? Promise.reject(new Error("ECONNRESET")) : copyFileOut(...paths),
  }));
  const logging = { type: "file", path: s.write(s.file("log"), "") };
  const running = run(job(`${commit("a")}; ${gate.wait}`, { sandbox: provider, logging }));
  await until("the notice", () => /not being synced.*ECONNRESET/.test(s.read(logging.path)));
  gate.open();
  await running;
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
});

test("an idle sandbox is watched with one call, and nothing is exported", async (s) => {
  const [{ provider, calls }, gate] = [isolatedProvider(), s.gate()];
  const controller = new AbortController();
  const failure = rejection(run(job(gate.wait, { sandbox: provider, signal: controller.signal })));
  await gate.reached();
  const before = calls.exec.length;
  await until("the second watch", () => calls.exec.length >= before + 2);
  await sleep(5000);
  assert.equal(calls.exec.length, before + 2);
  controller.abort("stop");
  assert.equal(await failure, "stop");
});

test("a provider that runs one command at a time is never given a long watch", async (s) => {
  const { provider, calls } = isolatedProvider(({ exec }) => {
    let last;
    return {
      exec(command, { cwd, stdin, onLine }) {
        last = Promise.resolve(last).then(() => exec(command, { cwd, stdin, onLine }));
        return last;
      },
    };
  });
  await run(job(`${commit("a")}; sleep 5`, { sandbox: provider }));
  const watches = calls.exec.filter(({ command }) => command.includes("seconds=$2"));
  const seconds = watches.map(({ command }) => command.split(" ")[3].replaceAll("'", ""));
  assert.deepEqual([seconds, s.log()], [["0"], ["initial", "a"]]);
});

test("a commit is home when exec returns, and any other exec costs one more call", async (s) => {
  const { provider, calls } = isolatedProvider();
  const open = await openSandbox(s, provider);
  for (const name of ["a", "b"]) {
    await open.exec(commit(name));
    assert.equal(subject(s, "work"), name);
  }
  // A timestamp too coarse to tell a ref from the export after it may cost one export.
  await open.exec("true");
  const before = calls.exec.length;
  await open.exec("true");
  assert.equal(calls.exec.length, before + 2);
});
