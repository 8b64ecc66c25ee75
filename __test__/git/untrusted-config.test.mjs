// The host's git runs no program that an agent could have configured or changed.
import assert from "node:assert/strict";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertIncludes, rejection } from "../support/assertions.mjs";
import { openSandbox, runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("the repository's hooks and fsmonitor don't run on the host", async (s) => {
  const script = `#!/bin/sh\n[ -n "$INSIDE" ] || echo "$0" >>${s.write(s.file("ran"), "")}\n`;
  for (const name of ["post-checkout", "post-merge", "reference-transaction", "monitor"]) {
    s.write(`.git/hooks/${name}`, script, 0o755);
  }
  s.git("config", "core.fsmonitor", join(s.repo, ".git/hooks/monitor"));
  await run(job(commit("a"), { ...mergeToHead, sandbox: noSandbox({ env: { INSIDE: "1" } }) }));
  assert.deepEqual([s.read(s.file("ran")), s.read("a")], ["", "a\n"]);
});

test("a git on PATH inside the repository is not used by the host", async (s) => {
  s.write("tools/git", `#!/bin/sh\n: >${s.file("ran")}\nexit 1\n`, 0o755);
  const { PATH } = process.env;
  process.env.PATH = `tools:${s.repo}/tools:${PATH}`;
  await runScript(
    s,
    ({ run, job, commit, bindMountProvider, mergeToHead }, { env }) =>
      run(job(commit("a"), { sandbox: { ...bindMountProvider().provider, env }, ...mergeToHead })),
    { env: { PATH } },
  );
  assert.deepEqual([s.exists(s.file("ran")), s.read("a")], [false, "a\n"]);
});

test("a worktree whose .git was redirected is neither trusted nor removed", async (s) => {
  const other = s.init(join(s.root, "other"));
  const script = `touch draft; echo "gitdir: ${other}/.git" >.git`;
  for (const each of [script, "true"]) {
    await assert.rejects(run(job(each, onBranch("work"))), /Refusing to run git on the host/);
  }
  assert.ok(s.exists(".sandcastle/worktrees/work/draft"));
});

test("a container can't write the files that configure the host's git", withEngine, async (s) => {
  const { exec, worktreePath } = await openSandbox(s, container(s));
  const common = ["config", "hooks/new", "info/new", "worktrees/work/commondir", "sandcastle/new"];
  const paths = [".git", "README.md", ...common.map((path) => `${s.repo}/.git/${path}`)];
  await exec(`for f in ${paths.join(" ")}; do (echo '# planted' >>$f); done`);
  const isPlanted = (path) =>
    s.exists(worktreePath, path) && s.read(worktreePath, path).includes("planted");
  assert.deepEqual(paths.filter(isPlanted), ["README.md"]);
});

/** Commits `word.txt` under a filter whose smudge command is `smudge`. */
function useFilter(s, smudge) {
  s.write("shout.sh", "", 0o755);
  s.commit("shout.sh", "#!/bin/sh\ntr a-z A-Z\n");
  s.commit("shout.sed", "y/word/WORD/\n");
  s.commit("word.txt", "word\n");
  s.commit(".gitattributes", "*.txt filter=shout\n");
  s.git("config", "filter.shout.clean", "tr A-Z a-z");
  s.git("config", "filter.shout.smudge", smudge);
}

async function assertRefused(running, key) {
  assertIncludes((await rejection(running)).message, key, "trustRepoGitDrivers");
}

test("a filter whose program is outside the repository runs", async (s) => {
  useFilter(s, "tr a-z A-Z");
  const done = await run(job(`cat word.txt; ${commit("new.txt", "NEW")}`, mergeToHead));
  assert.deepEqual(
    [done.stdout, s.read("new.txt"), s.git("show", ":new.txt")],
    ["WORD", "NEW\n", "new"],
  );
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

for (const [kind, smudge] of [
  ["a shell", "sh -c 'tr a-z A-Z'"],
  ["an interpreter", `node -p 'fs.readFileSync(0, "utf8").trim().toUpperCase()'`],
  ["a program in the repository", "REPO/shout.sh"],
  ["given a file in the repository", "sed -f REPO/shout.sed"],
]) {
  test(`a filter that is ${kind} needs trustRepoGitDrivers`, async (s) => {
    useFilter(s, smudge.replace("REPO", s.repo));
    await assertRefused(run(job("cat word.txt", mergeToHead)), "filter.shout.smudge");
    assert.deepEqual([s.branches(), s.worktrees()], [["main"], []]);
    const done = await run(job("cat word.txt", { ...mergeToHead, trustRepoGitDrivers: true }));
    assert.equal(done.stdout, "WORD");
  });
}

test("an untrusted filter that no file uses is no obstacle", async (s) => {
  s.git("config", "filter.unused.smudge", "sh -c cat");
  await run(job(commit("a"), mergeToHead));
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("a filter from the user's own config is trusted", async (s) => {
  useFilter(s, "unused");
  s.git("config", "--unset", "filter.shout.smudge");
  s.git("config", "--global", "filter.shout.smudge", "sh -c 'tr a-z A-Z'");
  const { value } = await runScript(s, ({ run, job, mergeToHead }) =>
    run(job("cat word.txt", mergeToHead)),
  );
  assert.equal(value.stdout, "WORD");
});

test("a filter configured after the agent started is refused at the merge", async (s) => {
  const script = `${commit("a.txt")}; ${commit(".gitattributes", "*.txt filter=late")}
    git config filter.late.smudge 'tee ${s.file("ran")}'`;
  await assertRefused(run(job(script, mergeToHead)), "filter.late.smudge");
  assert.deepEqual([s.exists(s.file("ran")), s.log()], [false, ["initial"]]);
  assert.equal(s.log(s.branches("sandcastle")[0]).at(-1), ".gitattributes");
});

/** A run that changes `list` while the host does too, under the merge driver `driver`. */
function mergeWith(s, driver, options) {
  s.commit(".gitattributes", "list merge=pick\n");
  s.commit("list", "base\n");
  s.git("config", "merge.pick.driver", driver);
  return runWhile(s, commit("list", "agent"), () => s.commit("list", "host\n"), options);
}

test("a merge driver outside the repository runs", async (s) => {
  await mergeWith(s, "cp %B %A");
  assert.equal(s.read("list"), "agent\n");
});

test("a merge driver that is a shell is refused", async (s) => {
  await assertRefused(mergeWith(s, "sh -c 'cp %B %A'"), "merge.pick.driver");
  assert.deepEqual([s.git("show", ":list"), s.exists(".git/MERGE_HEAD")], ["host", false]);
});

test("trustRepoGitDrivers lets a merge driver that is a shell run", async (s) => {
  await mergeWith(s, "sh -c 'cp %B %A'", { trustRepoGitDrivers: true });
  assert.equal(s.read("list"), "agent\n");
});
