// Landing does only what the user asked, whatever they do to the target and their checkout meanwhile.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { fails, lines, rejection } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, verified } from "../support/jobs.mjs";
import { isRunning } from "../support/proc.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit, count } from "../support/shell-agent.mjs";
import { needsReftable, test } from "../support/test.mjs";

const drop = (s) => s.git("reset", "-q", "--hard", "HEAD~");
const merges = (s) => s.git("rev-list", "--merges", "main");
const isOnMain = (s, { sha }) => lines(s.git("rev-list", "main")).includes(sha);

/** Shell that hangs, with a child. */
function hangingShell(s) {
  const pids = s.file("pids");
  return {
    hang: `sleep 300 & printf '%s\\n' $$ $! >${pids}.new; mv ${pids}.new ${pids}; wait`,
    started: (call) => s.appears(pids, call),
    aliveOnHost: () => lines(s.read(pids)).map(Number).filter(isRunning),
  };
}

const modes = {
  "unverified,": () => ({}),
  "verified,": () => verified("test ! -e secret"),
  "verified in an isolated sandbox,": () => ({
    ...verified("test ! -e secret"),
    sandbox: isolatedProvider().provider,
  }),
};

for (const [mode, options] of Object.entries(modes)) {
  test(`${mode} a dropped commit stays dropped`, async (s) => {
    s.commit("secret");
    const script = `${commit("a")}; ${commit("b")}; echo loose >draft`;
    const done = await runWhile(s, script, () => drop(s), options());

    assert.deepEqual([s.log(), s.exists("secret")], [["initial", "a", "b"], false]);
    assert.deepEqual(s.subjects(done.commits), ["a", "b"]);
    assert.ok(done.commits.every((made) => isOnMain(s, made)));
    const kept = done.preservedWorktreePath;
    assert.deepEqual([s.git("-C", kept, "status", "-s"), s.branches()], ["?? draft", ["main"]]);
  });

  test(`${mode} parallel runs land with linear history under merge.ff=only`, async (s) => {
    s.git("config", "merge.ff", "only");
    const gates = ["a", "b", "c"].map((name) => ({ name, ...s.gate(name) }));
    const hooks = {
      sandbox: { onSandboxReady: [{ command: "git commit -qm hook --allow-empty" }] },
    };
    const running = gates.map(({ name, wait }) =>
      run(job(`${commit(name)}; ${wait}`, { ...mergeToHead, ...options(), hooks })),
    );
    for (const gate of gates) await gate.reached(Promise.all(running));
    for (const gate of gates) gate.open();
    const done = await Promise.all(running);

    assert.deepEqual(
      done.map(({ commits }) => s.subjects(commits)),
      [["a"], ["b"], ["c"]],
    );
    assert.ok(done.every(({ commits }) => isOnMain(s, commits[0])));
    assert.deepEqual([merges(s), s.leftovers()], ["", NO_LEFTOVERS]);
  });
}

test("an amended commit is not brought back, with or without a reflog", async (s) => {
  for (const keepsReflog of [true, false]) {
    s.git("config", "core.logAllRefUpdates", String(keepsReflog));
    if (!keepsReflog) execFileSync("rm", ["-r", ".git/logs"]);
    s.commit("config", `password ${keepsReflog}\n`);
    await runWhile(s, commit(`a-${keepsReflog}`), () => {
      s.write("config", `nothing ${keepsReflog}\n`);
      s.git("commit", "-qa", "--amend", "-m", "amended");
    });
    assert.deepEqual(s.log().slice(-2), ["amended", `a-${keepsReflog}`]);
  }
  assert.deepEqual([s.log().includes("config"), s.leftovers()], [false, NO_LEFTOVERS]);
});

for (const [format, needs] of [
  ["files", []],
  ["reftable", [needsReftable]],
]) {
  const remake = (s) => {
    execFileSync("rm", ["-r", ".git"]);
    s.init(s.repo, ...(format === "reftable" ? ["--ref-format=reftable"] : []));
  };

  test(`${format}: a commit that the agent merged in can be dropped too`, { needs }, async (s) => {
    remake(s);
    const [first, second] = [s.gate("first"), s.gate("second")];
    const merge = "git merge -q --no-commit main; echo fix >in-merge; git add .; git commit -qm m";
    const script = `${commit("a")}; ${first.wait}; ${merge}; ${second.wait}`;
    const running = run(job(script, mergeToHead));
    await first.reached(running);
    s.commit("secret");
    first.open();
    await second.reached(running);
    drop(s);
    second.open();
    await running;
    assert.deepEqual(lines(s.git("ls-files")), ["README.md", "a", "in-merge"]);
    assert.deepEqual([s.log(), s.leftovers()], [["initial", "a", "m"], NO_LEFTOVERS]);
  });

  for (const [operation, begin] of Object.entries({
    "cherry-pick of several commits": "cherry-pick main..other; git commit -qam resolved",
    revert: "revert -n HEAD",
  })) {
    test(`${format}: nothing lands in the middle of a ${operation}`, { needs }, async (s) => {
      remake(s);
      s.git("switch", "-qc", "other");
      for (const name of ["clash", "later"]) s.commit(name);
      s.git("switch", "-q", "main");
      s.commit("clash", "main\n");
      const running = runWhile(s, commit("a"), () => spawnSync("sh", ["-c", `git ${begin}`]));
      await fails(running, "SyncError", "in progress");
      assert.equal(s.exists("a"), false);
    });
  }
}

test("a run with no commits leaves no branch when its start was dropped", async (s) => {
  s.commit("secret");
  await runWhile(s, "true", () => drop(s));
  assert.deepEqual([s.log(), s.leftovers()], [["initial"], NO_LEFTOVERS]);
});

test("a merge that the user made and undid does not drop the agent's commit", async (s) => {
  await runWhile(s, commit("a"), () => {
    s.git("merge", "-q", s.branches("sandcastle")[0]);
    drop(s);
  });
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
});

test("a branch that was moved off the target before the run still lands", async (s) => {
  s.commit("feature");
  s.git("branch", "feature");
  drop(s);
  await run(job("git merge -q feature", mergeToHead));
  assert.deepEqual(s.log(), ["initial", "feature"]);
});

test("a handle does not land its own dropped or replayed commit again", async (s) => {
  const worktree = await createWorktree(mergeToHead);
  await worktree.run(job(commit("a")));
  drop(s);
  for (const name of ["b", "c"]) {
    assert.deepEqual(s.subjects((await worktree.run(job(commit(name)))).commits), [name]);
  }
  await worktree.close();
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "b", "c"], NO_LEFTOVERS]);
});

test("the target's own merge options overrule merge.ff", async (s) => {
  s.git("config", "branch.main.mergeOptions", "--log --ff-only");
  await runWhile(s, commit("a"), () => s.commit("host"));
  assert.deepEqual([s.log(), merges(s)], [["initial", "host", "a"], ""]);

  s.git("config", "merge.ff", "only");
  s.git("config", "branch.main.mergeOptions", "--no-ff");
  await run(job(commit("b"), mergeToHead));
  assert.equal(merges(s), s.git("rev-parse", "main"));
});

test("a replay keeps the author, the date and the message", async (s) => {
  s.git("config", "merge.ff", "only");
  const made = `git commit -q --allow-empty --author='Zoë <z@example.com>' --date='2001-02-03T04:05:06+0530' -m one -m '# two'`;
  await runWhile(s, made, () => s.commit("host"));
  assert.equal(
    s.git("log", "-1", "--format=%an %ae %aI %B"),
    "Zoë z@example.com 2001-02-03T04:05:06+05:30 one\n\n# two",
  );
});

test("the next iteration starts from the replayed commits, in a kept worktree too", async (s) => {
  s.git("config", "merge.ff", "only");
  const script = `${count(s.file("n"))}; touch draft; [ $n = 1 ] || test -f host && ${commit("f$n")}`;
  const done = await runWhile(s, script, () => s.commit("host"), { maxIterations: 2 });
  assert.deepEqual(s.log(), ["initial", "host", "f1", "f2"]);
  assert.deepEqual(s.subjects(done.commits), ["f1", "f2"]);
});

for (const [why, before, meanwhile] of [
  [
    "merge.ff=only",
    (s) => s.git("config", "merge.ff", "only"),
    (s) => s.commit("same", "theirs\n"),
  ],
  ["a dropped commit", (s) => s.commit("same", "dropped\n"), drop],
]) {
  test(`a conflict is repaired and lands with linear history, with ${why}`, async (s) => {
    before(s);
    const gate = s.gate();
    const { agent } = sequenceAgent([
      `${commit("same", "mine")}; ${gate.wait}`,
      "echo both >same && git add same && git commit -qm resolved",
    ]);
    const running = run(job("", { agent, ...verified("grep both same", { maxRepairs: 1 }) }));
    await gate.reached(running);
    meanwhile(s);
    gate.open();
    const { commits } = await running;
    assert.deepEqual([s.read("same"), merges(s), s.leftovers()], ["both\n", "", NO_LEFTOVERS]);
    assert.deepEqual(commits, [{ sha: s.git("rev-parse", "main") }]);
  });
}

/** The user's checkout has files of each kind that a landing then changes, and `m.bin` has a filter. */
function prepareCheckout(s) {
  s.commit(".gitattributes", "*.bin filter=odd\n");
  for (const name of ["a", "becomes-folder", "folder/becomes-file", "gone", "m.bin", "z"])
    s.commit(name);
  s.write("README.md", "staged\n");
  s.git("add", "README.md");
  const script = `git rm -rq gone becomes-folder folder; mkdir becomes-folder added
    for name in a added/new becomes-folder/in folder m.bin z; do echo new >$name; done
    ln -s a b-link; git add .; git commit -qm work`;
  const state = () => [
    s.status(),
    s.git("diff", "HEAD"),
    s.exists("added"),
    Math.round(statSync("a").mtimeMs),
  ];
  return { script, state };
}

function filterWith(s, script) {
  s.git("config", "--global", "filter.odd.smudge", s.program("smudge", script));
  s.git("config", "--global", "filter.odd.clean", "cat");
  s.git("config", "--global", "filter.odd.required", "true");
}

test("a landing that can't write a file leaves the checkout as it was", async (s) => {
  const { script, state } = prepareCheckout(s);
  const before = state();
  await fails(
    runWhile(s, script, () => filterWith(s, "echo offline >&2; exit 1")),
    "SyncError",
    "offline",
  );
  assert.deepEqual(state(), before);
});

test("an undone landing restores a file that git had replaced with empty folders", async (s) => {
  s.commit(".gitattributes", "*.bin filter=odd\n");
  s.commit("lib");
  const script = `git rm -q lib; mkdir -p lib/deep; ${commit("lib/deep/a.bin")}`;
  await fails(
    runWhile(s, script, () => filterWith(s, "exit 1")),
    "SyncError",
  );
  assert.deepEqual([s.status(), s.read("lib")], [[], "lib\n"]);
});

test("an unchanged file that is hidden from git status does not block a landing", async (s) => {
  // Backdated, so that git trusts its timestamps.
  utimesSync("README.md", 1, 1);
  s.git("status");
  s.git("update-index", "--skip-worktree", "README.md");
  await run(job(`sleep 1; ${commit("README.md", "new")}`, mergeToHead));
  assert.equal(s.read("README.md"), "new\n");
});

test("a landing whose branch can't be moved leaves the checkout as it was", async (s) => {
  const { script, state } = prepareCheckout(s);
  const before = state();
  s.write(
    join(s.home, "hooks/reference-transaction"),
    "#!/bin/sh\n! grep -q refs/heads/main\n",
    0o755,
  );
  const refuse = () => s.git("config", "--global", "core.hooksPath", join(s.home, "hooks"));
  await fails(runWhile(s, script, refuse), "SyncError");
  assert.deepEqual(state(), before);
});

test("aborting a hung landing kills and undoes it, and keeps the user's new edit", async (s) => {
  const { script, state } = prepareCheckout(s);
  const [processes, controller] = [hangingShell(s), new AbortController()];
  s.write("a", "edited meanwhile\n");
  const expected = state().slice(0, 3);
  s.git("restore", "a");
  const hang = () => filterWith(s, `exec >/dev/null\n${processes.hang}`);
  const running = runWhile(s, script, hang, { signal: controller.signal });
  await processes.started(running);
  s.write("a", "edited meanwhile\n");
  controller.abort("enough");
  assert.deepEqual([await rejection(running), processes.aliveOnHost()], ["enough", []]);
  assert.deepEqual([state().slice(0, 3), s.exists(".git/index.lock")], [expected, false]);
});

test("a landing that Ctrl-C interrupts is undone before the process ends", async (s) => {
  const { script, state } = prepareCheckout(s);
  const [before, processes, gate] = [state(), hangingShell(s), s.gate()];
  const main = ({ run, job, mergeToHead }, script) => run(job(script, mergeToHead));
  const { child, ended } = startScript(s, main, `${script}; ${gate.wait}`);
  await gate.reached();
  filterWith(s, `exec >/dev/null\n${processes.hang}`);
  gate.open();
  await processes.started();
  child.kill("SIGINT");
  await ended;
  assert.deepEqual([state(), s.exists(".git/index.lock")], [before, false]);
});

for (const [mode, options] of Object.entries(modes).slice(0, 2)) {
  test(`${mode} a signer that hangs is killed at the timeout, and frees the queue`, async (s) => {
    const processes = hangingShell(s);
    const sign = () => {
      s.commit("host");
      s.git("config", "--global", "gpg.program", s.program("signer", processes.hang));
      s.git("config", "commit.gpgSign", "true");
    };
    const limited = { ...options(), timeouts: { mergeToHostMs: 1500 } };
    await fails(runWhile(s, commit("a"), sign, limited), "MergeToHostTimeoutError", "is safe on");
    assert.deepEqual(processes.aliveOnHost(), []);
    s.git("config", "commit.gpgSign", "false");
    await run(job(commit("b"), verified("true")));
    assert.deepEqual(s.log(), ["initial", "host", "b"]);
  });
}

test("a filter that hangs while changes are stashed for a check is killed at the timeout", async (s) => {
  const processes = hangingShell(s);
  s.commit(".gitattributes", "*.bin filter=odd\n");
  const limited = { ...verified("true"), timeouts: { worktreeCreateMs: 2000 } };
  const hang = () => filterWith(s, processes.hang);
  await runWhile(s, `${commit("a")}; echo draft >loose.bin`, hang, limited);
  const [saved] = s.branches("sandcastle/rescued-*");
  assert.deepEqual([s.git("show", `${saved}:loose.bin`), processes.aliveOnHost()], ["draft", []]);
  assert.equal(s.log().at(-1), "a");
});

test("an abort kills a hung git command that has no timeout", async (s) => {
  const [processes, controller] = [hangingShell(s), new AbortController()];
  s.program("git", processes.hang);
  const running = run(job("true", { ...mergeToHead, signal: controller.signal }));
  await processes.started(running);
  controller.abort("enough");
  assert.deepEqual([await rejection(running), processes.aliveOnHost()], ["enough", []]);
});

test("an abort kills a hung search for work in a worktree, which is then kept", async (s) => {
  const [processes, controller] = [hangingShell(s), new AbortController()];
  s.commit(".gitattributes", "README.md filter=odd\n");
  const hang = () =>
    s.git("config", "--global", "filter.odd.clean", s.program("f", processes.hang));
  const running = runWhile(s, "echo edited >README.md", hang, { signal: controller.signal });
  await processes.started(running);
  controller.abort("enough");
  await Promise.allSettled([running]);
  assert.deepEqual(
    [s.read(s.worktrees()[0], "README.md"), processes.aliveOnHost()],
    ["edited\n", []],
  );
});

/** Runs `command` once, as the user, just as the landing's fast-forward begins. */
function race(s, command) {
  const git = execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim();
  const once = `mkdir ${s.file("raced")} 2>/dev/null && env -i ${git} ${command}`;
  s.program("git", `case " $* " in *" --ff-only "*) ${once} ;; esac; exec ${git} "$@"`);
}

test("a branch that is switched to at the last instant is never touched", async (s) => {
  s.git("branch", "release");
  race(s, "switch -q release");
  await run(job(commit("a"), mergeToHead));
  assert.deepEqual([s.log("main"), s.status()], [["initial", "a"], []]);
  assert.equal(lines(s.git("reflog", "release")).length, 1);
});

test("a commit that is dropped at the last instant stays dropped", async (s) => {
  s.commit("secret");
  race(s, "reset -q --hard HEAD~");
  await run(job(commit("a"), mergeToHead));
  assert.deepEqual(
    [s.log(), s.exists("secret"), s.leftovers()],
    [["initial", "a"], false, NO_LEFTOVERS],
  );
});

test("a branch that is made while git writes the files gets none of the work", async (s) => {
  s.commit(".gitattributes", "*.bin filter=odd\n");
  const branch = () => filterWith(s, "git branch new && git symbolic-ref HEAD refs/heads/new; cat");
  await runWhile(s, commit("a.bin"), branch);
  assert.deepEqual([s.log("main").at(-1), s.log().at(-1)], ["a.bin", ".gitattributes"]);
  assert.deepEqual(s.status(), []);
});

test("work lands while the user is on a branch that has no commit yet", async (s) => {
  await runWhile(s, commit("a"), () => s.git("switch", "-q", "--orphan", "pages"));
  assert.deepEqual(s.log("main"), ["initial", "a"]);
});
