// A landing that fails, hangs or is aborted leaves the user's checkout as it was.
import assert from "node:assert/strict";
import { statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { fails, lines, rejection } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { setSmudgeFilter } from "../support/git-filter.mjs";
import { job, mergeToHead, verified } from "../support/jobs.mjs";
import { isRunning } from "../support/proc.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Shell that hangs, with a child. */
function hangingShell(s) {
  const pids = s.file("pids");
  return {
    hang: `sleep 300 & printf '%s\\n' $$ $! >${pids}.new; mv ${pids}.new ${pids}; wait`,
    started: (call) => s.appears(pids, call),
    aliveOnHost: () => lines(s.read(pids)).map(Number).filter(isRunning),
  };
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

test("a landing that can't write a file leaves the checkout as it was", async (s) => {
  const { script, state } = prepareCheckout(s);
  const before = state();
  await fails(
    runWhile(s, script, () => setSmudgeFilter(s, "echo offline >&2; exit 1")),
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
    runWhile(s, script, () => setSmudgeFilter(s, "exit 1")),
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
  const hang = () => setSmudgeFilter(s, `exec >/dev/null\n${processes.hang}`);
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
  setSmudgeFilter(s, `exec >/dev/null\n${processes.hang}`);
  gate.open();
  await processes.started();
  child.kill("SIGINT");
  await ended;
  assert.deepEqual([state(), s.exists(".git/index.lock")], [before, false]);
});

for (const [mode, options] of Object.entries({
  "unverified,": {},
  "verified,": verified("test ! -e secret"),
})) {
  test(`${mode} a signer that hangs is killed at the timeout, and frees the queue`, async (s) => {
    const processes = hangingShell(s);
    const sign = () => {
      s.commit("host");
      s.git("config", "--global", "gpg.program", s.program("signer", processes.hang));
      s.git("config", "commit.gpgSign", "true");
    };
    const limited = { ...options, timeouts: { mergeToHostMs: 1500 } };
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
  const hang = () => setSmudgeFilter(s, processes.hang);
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
