// A sandbox that works in the host's git folder: what it makes unreachable is rescued.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, lines, rejection, until } from "../support/assertions.mjs";
import { openSandbox, runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch, sandboxJob, verified } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsReftable, test } from "../support/test.mjs";

/** The object of each rescue ref. */
const rescued = (s) =>
  lines(
    s.git(
      "for-each-ref",
      "--format=%(objectname)",
      "refs/heads/sandcastle/rescued-*",
      "refs/sandcastle/rescued-*",
    ),
  ).sort();

/** Runs `script` as the agent in a process of its own, and returns that one's stderr. */
async function noticesOf(s, script, options) {
  const main = async ({ run, job }, { script, options }) => void (await run(job(script, options)));
  return (await runScript(s, main, { script, options })).stderr;
}

/** A branch with one commit that no other has. */
function unmerged(s, name) {
  const tip = s.git("commit-tree", "-p", "HEAD", "-m", name, "HEAD^{tree}");
  s.git("branch", name, tip);
  return tip;
}

function stash(s, name) {
  s.write(name, `${name}\n`);
  s.git("stash", "push", "-qu", "-m", name);
  return s.git("rev-parse", "stash");
}

for (const [format, flags, needs] of [
  ["files", [], []],
  ["reftable", ["--ref-format=reftable"], [needsReftable]],
  ["SHA-256", ["--object-format=sha256"], []],
]) {
  test(`${format}: the notice's commands restore what was dropped`, { needs }, async (s) => {
    fs.rmSync(".git", { recursive: true });
    s.init(s.repo, ...flags);
    const [gone, reset] = ["it's/gone", "reset"].map((name) => unmerged(s, name));
    const [older] = ["older", "newer"].map((name) => stash(s, name));
    s.git("tag", "-am", "release notes", "v1");
    const tag = s.git("rev-parse", "v1");
    const script = `git branch -D "it's/gone"; git branch -f reset main; git tag -d v1
      git stash drop 'stash@{1}'`;
    const notice = await noticesOf(s, script, mergeToHead);

    assert.deepEqual(rescued(s), [gone, reset, older, tag].sort());
    assertIncludes(notice, "branch 'it's/gone'", "branch 'reset'", "tag 'v1'", "On main: older");
    assertExcludes(notice, "newer", "agent");
    for (const [, command] of notice.matchAll(/To [a-z ]+: (git .*)/g)) {
      execFileSync("sh", ["-c", command]);
    }
    assert.deepEqual(lines(s.git("rev-parse", "it's/gone", "v1")), [gone, tag]);
    assert.equal(s.read("older"), "older\n");
  });
}

test("nothing is rescued while everything is still reachable", async (s) => {
  for (const name of ["renamed", "merged", "fetched"]) unmerged(s, name);
  s.git("update-ref", "refs/remotes/origin/fetched", "fetched");
  s.git("branch", "-D", "fetched");
  s.git("tag", "light");
  stash(s, "kept");
  const script = `git branch -m renamed other; git merge -q merged; git branch -d merged
    git tag -d light; git update-ref -d refs/remotes/origin/fetched
    echo a >a; git stash -qu; git stash pop -q; ${commit("a")}; git commit -q --amend -m b; git gc -q`;
  assertExcludes(await noticesOf(s, script, mergeToHead), "unreachable");
  assert.deepEqual([rescued(s), s.log().at(-1)], [[], "b"]);
});

test("a hook, an exec, a failed turn and an aborted one are all followed by a rescue", async (s) => {
  const tips = ["hook", "exec", "failed", "aborted"].map((name) => unmerged(s, name));
  const hooks = { sandbox: { onSandboxReady: [{ command: "git branch -D hook" }] } };
  const box = await openSandbox(s, undefined, { hooks });
  const assertRescued = (count) => assert.deepEqual(rescued(s), tips.slice(0, count).sort());
  assertRescued(1);
  await box.exec("git branch -D exec");
  assertRescued(2);
  await rejection(box.run(sandboxJob("git branch -D failed; exit 1")));
  assertRescued(3);
  const [controller, gate] = [new AbortController(), s.gate()];
  const options = { signal: controller.signal };
  const running = box.run(sandboxJob(`git branch -D aborted; ${gate.wait}`, options));
  await gate.reached(running);
  controller.abort();
  await rejection(running);
  assertRescued(4);
});

test("a provider that ignores its mounts is watched too", async (s) => {
  const tip = unmerged(s, "dropped");
  const options = { ...mergeToHead, sandbox: bindMountProvider().provider };
  await run(job(`git branch -D dropped; ${commit("a")}`, options));
  assert.deepEqual([rescued(s), s.log()], [[tip], ["initial", "a"]]);
});

test("overlapping commands are watched, and so is what a command leaves running", async (s) => {
  const tips = ["first", "second", "between", "last"].map((name) => unmerged(s, name));
  const [box, gate] = [await openSandbox(s), s.gate()];
  const slow = box.exec(`git branch -D first; ${gate.wait}; git branch -D second`);
  await gate.reached(slow);
  await box.exec("true");
  gate.open();
  await slow;
  for (const name of ["between", "last"]) {
    const later = s.gate(name);
    await box.exec(`(${later.wait}; git branch -D ${name}) >/dev/null 2>&1 &`);
    later.open();
    await until(`${name} is deleted`, () => s.branches(name).length === 0);
  }
  await box.close();
  assert.deepEqual(rescued(s), tips.sort());
});

test("a change is seen in refs that had long been the same", async (s) => {
  const [packed, box] = [unmerged(s, "packed"), await openSandbox(s)];
  s.git("pack-refs", "--all");
  const [loose, older] = [unmerged(s, "loose"), stash(s, "older"), stash(s, "newer")];
  const age = ["refs", "packed-refs", "-exec", "touch", "-t", "200001010000", "{}", "+"];
  const expected = [];
  for (const [tip, command] of [
    [packed, "git branch -D packed"],
    [loose, `git rev-parse main >${s.repo}/.git/refs/heads/loose`],
    [older, "git reflog delete 'stash@{1}'"],
  ]) {
    execFileSync("find", age, { cwd: ".git" });
    await box.exec("true");
    await box.exec(command);
    expected.push(tip);
    assert.deepEqual(rescued(s), expected.sort(), command);
  }
});

test("a worktree's branch may be rebased, and lose what its sandbox made", async (s) => {
  await run(job(commit("earlier"), onBranch("work")));
  s.commit("upstream");
  const box = await openSandbox(s);
  for (const command of [
    `git rebase -q main && ${commit("a")} && ${commit("b")}`,
    "git reset -q --hard HEAD~ && echo c >a && git commit -qa --amend -m c",
    "echo d >a && git stash -q",
    "git stash pop -q && git commit -qam d",
  ]) {
    assert.equal((await box.exec(command)).exitCode, 0, command);
  }
  assert.deepEqual([rescued(s), s.log("work")], [[], ["initial", "upstream", "earlier", "c", "d"]]);

  const tip = s.git("rev-parse", "work");
  await box.exec("git reset -q --hard main");
  assert.deepEqual(rescued(s), [tip]);
});

test("under head, only an amend of the sandbox's own commit is not rescued", async (s) => {
  const users = s.commit("users");
  const onSandboxReady = [{ command: commit("hook") }];
  await run(job("git commit -q --amend -m amended", { hooks: { sandbox: { onSandboxReady } } }));
  assert.deepEqual([rescued(s), s.log()], [[], ["initial", "users", "amended"]]);

  s.git("reset", "-q", "--hard", users);
  await run(job("git commit -q --amend -m reworded"));
  assert.deepEqual(rescued(s), [users]);
});

test("a detached HEAD is rescued when it is left, not when it advances", async (s) => {
  s.git("branch", "work");
  s.git("switch", "-q", "--detach");
  s.commit("detached");
  await run(job(commit("a")));
  assert.deepEqual(rescued(s), []);
  const tip = s.git("rev-parse", "HEAD");
  await run(job(`git -C ${s.repo} switch -q main`, onBranch("work")));
  assert.deepEqual(rescued(s), [tip]);
});

test("a commit dropped from the target outlives the temporary branch that has it", async (s) => {
  const users = s.commit("users");
  await run(job(`git -C ${s.repo} reset -q --hard HEAD~; ${commit("a")}`, mergeToHead));
  assert.deepEqual([s.log(), rescued(s)], [["initial", "a"], [users]]);
});

test("parallel runs rescue a commit once, and not each other's work", async (s) => {
  s.git("config", "merge.ff", "only");
  const tip = unmerged(s, "dropped");
  const [amending, checking, ...gates] = ["amend", "check", "a", "b"].map((name) => s.gate(name));
  const amend = `${commit("x")}; ${amending.wait}; git commit -q --amend -m y`;
  const others = [
    run(job(amend, onBranch("named"))),
    run(job(`${commit("z")}; echo loose >README.md`, verified(checking.wait))),
  ];
  for (const gate of [amending, checking]) await gate.reached(Promise.all(others));
  const watching = gates.map(({ wait }) => run(job(wait, mergeToHead)));
  for (const gate of gates) await gate.reached(Promise.all(watching));
  s.commit("moved");
  for (const gate of [amending, checking]) gate.open();
  await Promise.all(others);
  s.git("branch", "-D", "dropped");
  for (const gate of gates) gate.open();
  await Promise.all(watching);
  assert.deepEqual(rescued(s), [tip]);
});

test("another run may pop its own stash, but a cleared stash is rescued whole", async (s) => {
  const [other, box] = [await openSandbox(s), await openSandbox(s, undefined, { branch: "b" })];
  const [gate, push] = [s.gate(), "echo a >a; git stash -qu"];
  await other.exec(push);
  const waiting = box.exec(gate.wait);
  await gate.reached(waiting);
  assert.equal((await other.exec("git stash pop -q")).exitCode, 0);
  gate.open();
  await waiting;
  assert.deepEqual(rescued(s), []);

  await other.exec(push);
  const stashes = [s.git("rev-parse", "stash"), stash(s, "users")];
  await box.exec("git stash clear");
  assert.deepEqual(rescued(s), stashes.sort());
});

test("a stash that the user pops meanwhile is rescued too", async (s) => {
  const popped = stash(s, "draft");
  await runWhile(s, "true", () => s.git("stash", "pop", "-q"));
  assert.deepEqual(rescued(s), [popped]);
});

test("what git has pruned is reported, and the rest is saved", async (s) => {
  const [pruned, kept] = ["pruned", "kept"].map((name) => unmerged(s, name));
  const notice = await noticesOf(
    s,
    "git branch -D pruned; git gc -q --prune=now; git branch -D kept",
  );
  assertIncludes(notice, `branch 'pruned' could not be saved: git has pruned ${pruned}`);
  assert.deepEqual(rescued(s), [kept]);
});

test("many losses take no more processes than a few", async (s) => {
  const git = execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim();
  s.program("git", `echo >>${s.file("calls")}; exec ${git} "$@"`);
  const callsFor = async (count) => {
    for (let n = 0; n < count; n++) s.git("tag", "-am", "notes", `v${count}.${n}`);
    s.write(s.file("calls"), "");
    const notice = await noticesOf(s, "git tag -d $(git tag)");
    return [s.read(s.file("calls")).length, notice];
  };
  const [[few], [many, notice]] = [await callsFor(2), await callsFor(50)];
  assert.deepEqual([many, rescued(s).length], [few, 52]);
  assertIncludes(notice, "And 30 more");
});

for (const signal of ["SIGINT", "SIGKILL"]) {
  test(`${signal} during a turn is followed by a rescue`, async (s) => {
    const [tip, gate] = [unmerged(s, "dropped"), s.gate()];
    const main = ({ run, job }, { script }) => run(job(script));
    const node = startScript(s, main, { script: `git branch -D dropped; ${gate.wait}` });
    await gate.reached(node.succeeded);
    node.child.kill(signal);
    await node.ended;
    const notes = () => fs.readdirSync(".git/sandcastle").filter((it) => it.startsWith("refs-"));
    if (signal === "SIGKILL") await until("the sweeper", () => notes().length === 0);
    assert.deepEqual([rescued(s), notes()], [[tip], []]);
  });
}
