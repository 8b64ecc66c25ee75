// `verify`: checks, repairs, and what lands.
import assert from "node:assert/strict";
import { createWorktree, run } from "@ai-hero/sandcastle";
import {
  assertExcludes,
  assertIncludes,
  fails,
  lines,
  rejection,
  withEnoughTime,
} from "../support/assertions.mjs";
import { openSandbox, runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch, sandboxJob, verified } from "../support/jobs.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { COMPLETE, commit, count } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const sandboxes = {
  "on the host": [{}, () => ({})],
  "in a container": [withEngine, (s) => ({ sandbox: container(s) })],
  "in an isolated sandbox": [{}, () => ({ sandbox: isolatedProvider().provider })],
};

for (const [where, [needs, sandboxOptions]] of Object.entries(sandboxes)) {
  test(
    `${where}, the check sees the target's latest commits, and that commit lands`,
    needs,
    async (s) => {
      const seen = s.file("seen");
      const check = `test -f mine -a -f theirs && git rev-parse HEAD >${seen}; echo junk >litter`;
      const options = { ...verified(check), ...sandboxOptions(s) };
      const { commits, branch } = await runWhile(
        s,
        commit("mine"),
        () => s.commit("theirs"),
        options,
      );

      assert.equal(s.git("rev-parse", "main"), s.read(seen).trim());
      assert.deepEqual(
        [s.subjects(commits), branch, s.leftovers()],
        [["mine"], "main", NO_LEFTOVERS],
      );
    },
  );

  test(
    `${where}, a conflict and then a failed check are repaired in one session`,
    needs,
    async (s) => {
      const gate = s.gate();
      const { agent, requests } = sequenceAgent([
        `${commit("same", "mine")}; ${gate.wait}`,
        `grep -q '^<<<<' same && echo both >same && git commit -qam resolved`,
        commit("fix"),
      ]);
      const check = `test -f fix || { echo "fix is missing"; echo "on stderr" >&2; exit 3; }`;
      const running = run(
        job("", { agent, ...verified(check, { maxRepairs: 2 }), ...sandboxOptions(s) }),
      );
      await gate.reached(running);
      s.commit("same", "theirs\n");
      gate.open();
      const { commits, iterations } = await running;

      assert.deepEqual(
        requests.map((request) => request.resumeSession),
        [undefined, "s1", "s1"],
      );
      assertIncludes(requests[1].prompt, "Merge conflict in same");
      assertIncludes(requests[2].prompt, "exited with code 3", "fix is missing\non stderr");
      assert.deepEqual([s.subjects(commits), iterations.length], [["same", "resolved", "fix"], 1]);
      assert.deepEqual([s.read("same"), s.leftovers()], ["both\n", NO_LEFTOVERS]);
    },
  );

  test(`${where}, uncommitted files don't count for the check, and are kept`, needs, async (s) => {
    s.commit("gone");
    s.write("secret.env", "copied");
    const mess = "echo new >forgotten; echo edit >>README.md; rm gone; mkdir gone; : >gone/in";
    const check = "test -f secret.env -a -f gone -a ! -e forgotten && git diff --quiet HEAD";
    const options = { ...verified(check), ...sandboxOptions(s), copyToWorktree: ["./secret.env"] };
    const { preservedWorktreePath: kept } = await run(job(`${commit("mine")}; ${mess}`, options));

    assert.deepEqual([s.log().at(-1), s.branches()], ["mine", ["main"]]);
    const files = ["forgotten", "README.md", "gone/in"].map((name) => s.read(kept, name));
    assert.deepEqual(files, ["new\n", "readme\nedit\n", ""]);
  });
}

test("a failed check keeps the branch and leaves the target alone", async (s) => {
  const before = s.git("rev-parse", "main");
  const check = 'seq 1000; echo "$API_KEY"; exit 1';
  const options = { ...verified(check), env: { API_KEY: "sk-0123456789" } };
  const error = await fails(run(job(commit("mine"), options)), "VerificationError", "untouched");

  assert.deepEqual(lines(error.output).slice(-2), ["1000", "[$API_KEY]"]);
  assert.equal(lines(error.output).length, 100);
  assert.deepEqual([s.subjects(error.commits), s.log(error.branch).at(-1)], [["mine"], "mine"]);
  assert.deepEqual([s.git("rev-parse", "main"), s.worktrees()], [before, []]);
});

test("a file that the agent forgot to commit is named, and survives the failure", async (s) => {
  const script = `${commit("mine")}; echo new >needed`;
  const running = run(job(script, verified("test -f needed")));
  const error = await fails(running, "VerificationError", "uncommitted changes to needed");
  assert.equal(s.read(error.preservedWorktreePath, "needed"), "new\n");
  assert.deepEqual(s.branches("sandcastle"), [error.branch]);
});

test("uncommitted changes that clash with the target stay on a branch", async (s) => {
  const script = `${commit("mine")}; echo loose >README.md`;
  const clash = () => s.commit("README.md", "theirs\n");
  const { logFilePath } = await runWhile(s, script, clash, verified("true"));

  const [saved] = s.branches("sandcastle");
  assert.equal(s.git("show", `${saved}:README.md`), "loose");
  assertIncludes(s.read(logFilePath), `saved on branch '${saved}'`);
});

test("a conflict with no repairs left is a VerificationError", async (s) => {
  const gate = s.gate();
  const running = run(job(`${commit("same", "mine")}; ${gate.wait}`, verified("true")));
  await gate.reached(running);
  const theirs = s.commit("same", "theirs\n");
  gate.open();
  const error = await fails(running, "VerificationError", "conflicts with the latest 'main'");
  assertIncludes(error.output, "Merge conflict in same");
  assert.deepEqual([s.git("rev-parse", "main"), s.worktrees()], [theirs, []]);
});

test("a target that moves during the check is checked again", async (s) => {
  const gate = s.gate();
  const running = run(job(commit("mine"), verified(`test ! -f theirs && { ${gate.wait}; }`)));
  await gate.reached(running);
  const theirs = s.commit("theirs");
  gate.open();
  const error = await fails(running, "VerificationError");
  assert.deepEqual([s.git("rev-parse", "main"), s.subjects(error.commits)], [theirs, ["mine"]]);
});

test("a commit that the check itself makes never lands", async (s) => {
  const { commits } = await run(job(commit("mine"), verified(commit("unchecked"))));
  assert.deepEqual([s.log(), s.subjects(commits)], [["initial", "mine"], ["mine"]]);
});

test("an agent that can't resume starts afresh, with its task and the output", async (s) => {
  const { agent, requests } = sequenceAgent([commit("mine"), "true", "true"], { canResume: false });
  const options = { agent, prompt: "the task", ...verified("echo red; false", { maxRepairs: 2 }) };
  await fails(run(job("", options)), "VerificationError");
  assert.deepEqual(
    requests.map((request) => request.resumeSession),
    [undefined, undefined, undefined],
  );
  assertIncludes(requests[2].prompt, "the task", "red");
  assert.deepEqual(s.log(), ["initial"]);
});

test("a worktree left mid-merge or on another branch is not checked as if it were the work", async (s) => {
  const script = `${commit("mine")}; git switch -qc other; ${commit("passes")}`;
  await fails(run(job(script, verified("test -f passes"))), "VerificationError", "is on 'other'");
  const unfinished = `${commit("mine")}; git merge -q --no-commit --no-ff other`;
  await fails(run(job(unfinished, verified("true"))), "VerificationError", "unfinished merge");
  assert.deepEqual(s.log(), ["initial"]);
});

test("a check that hangs is killed, and fails with what it had printed", async (s) => {
  const [pid, ready] = [s.file("pid"), s.file("ready")];
  const check = `echo $$ >${pid}; echo started; : >${ready}; sleep 600`;
  let error;
  await withEnoughTime(async (timeoutMs) => {
    const running = run(job(commit("mine"), verified(check, { timeoutMs })));
    error = await fails(running, "VerificationError", `timed out after ${timeoutMs}ms`);
    return s.exists(ready);
  });
  assert.equal(error.output, "started");
  assert.throws(() => process.kill(Number(s.read(pid)), 0), { code: "ESRCH" });
});

test("aborting during the check puts the uncommitted files back, and frees the queue", async (s) => {
  const [gate, controller] = [s.gate(), new AbortController()];
  const options = { ...verified(gate.wait), signal: controller.signal };
  const running = run(job(`${commit("mine")}; echo new >loose`, options));
  await gate.reached(running);
  controller.abort("enough");
  assert.equal(await rejection(running), "enough");
  assert.equal(s.read(s.worktrees()[0], "loose"), "new\n");

  await run(job(commit("next"), verified("true")));
  assert.deepEqual(s.log(), ["initial", "next"]);
});

test("each iteration is checked, unless it has nothing to land", async (s) => {
  const [agents, checks] = [s.file("agents"), s.file("checks")];
  const script = `${count(agents)}; [ $n = 2 ] || { ${commit("f$n")}; }; [ $n != 3 ] || echo '${COMPLETE}'`;
  const result = await run(job(script, { ...verified(`echo x >>${checks}`), maxIterations: 5 }));
  assert.deepEqual([s.subjects(result.commits), lines(s.read(checks)).length], [["f1", "f3"], 2]);
});

test("on a named branch the check and repairs run, and nothing is merged", async (s) => {
  const verify = { command: "test -f fix", maxRepairs: 1 };
  const { agent } = sequenceAgent([commit("mine"), commit("fix")]);
  const { commits } = await run(job("", { agent, ...onBranch("topic"), verify }));
  assert.deepEqual([s.subjects(commits), s.log()], [["mine", "fix"], ["initial"]]);

  const idle = run(job("true", { ...onBranch("topic"), verify: { command: "false" } }));
  const error = await fails(idle, "VerificationError");
  assert.equal(error.branch, "topic");
  assertExcludes(error.message, "untouched");
});

test("the handles verify too, and a later call can land what an earlier one could not", async (s) => {
  const verify = { command: "test -f fix" };
  const worktree = await s.open(createWorktree(mergeToHead));
  await fails(worktree.run(job(commit("mine"), { verify })), "VerificationError");
  assert.deepEqual(s.log(), ["initial"]);
  await worktree.run(job(commit("fix"), { verify }));
  assert.deepEqual(s.log(), ["initial", "mine", "fix"]);

  const sandbox = await openSandbox(s);
  await sandbox.run(sandboxJob(commit("more"), { verify }));
  await fails(
    sandbox.run(sandboxJob("git rm -q fix; git commit -qm x", { verify })),
    "VerificationError",
  );
});

test("bad settings are refused before any work", async (s) => {
  const ran = s.file("ran");
  for (const [options, phrase] of [
    [{ verify: { command: "true" } }, "verify is not supported with the head branch strategy"],
    [{ ...mergeToHead, verify: "npm test" }, "verify must be an object"],
    [verified(" "), "verify.command"],
    [verified("true", { maxRepairs: -1 }), "verify.maxRepairs"],
    [verified("true", { timeoutMs: 0 }), "verify.timeoutMs"],
    [{ retry: {} }, "retry.attempts"],
    [{ retry: { attempts: 2, maxWaitSeconds: "1" } }, "retry.maxWaitSeconds"],
    [{ budget: { tokens: 0 } }, "budget.tokens"],
    [{ budget: { dollars: 5 } }, "not dollars"],
  ]) {
    assertIncludes((await rejection(run(job(`: >${ran}`, options)))).message, phrase);
  }
  assert.deepEqual([s.exists(ran), s.leftovers()], [false, NO_LEFTOVERS]);
});
