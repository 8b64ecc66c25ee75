// Changes that `git status` doesn't show still count as work.
import assert from "node:assert/strict";
import fs from "node:fs";
import { run } from "@ai-hero/sandcastle";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { needsByteNames, test } from "../support/test.mjs";

const flag = (name, path) => `git update-index --${name} ${path}`;
const backdate = "touch -t 200101010000 file";
const latin1 = `"$(printf 'caf\\351')"`;

/** How the change is hidden, the change, and the line of `git diff --raw` that saving it gives. */
const CASES = {
  "skip-worktree": [flag("skip-worktree", "file"), "echo edit >file", /M\tfile$/],
  "an overlooked deletion": [flag("assume-unchanged", "file"), "rm file", /D\tfile$/],
  "a skipped deletion": [flag("skip-worktree", "file"), "rm file", /D\tfile$/],
  "an overlooked link": [flag("assume-unchanged", "link"), "ln -sfn other link", /M\tlink$/],
  "an overlooked mode": [flag("assume-unchanged", "file"), "chmod +x file", /^:100644 100755/],
  "core.fileMode": ["git config core.fileMode false", "chmod +x file", /^:100644 100755/],
  "a name that is not UTF-8": [
    `echo a >${latin1}; git add .; git commit -qm name; ${flag("skip-worktree", latin1)}`,
    `echo b >${latin1}`,
    /M\t"caf\\351"$/,
  ],
  "the same size and time": [
    `git config core.trustctime false; ${backdate}; git update-index --refresh`,
    `echo FILE >file; ${backdate}`,
    /M\tfile$/,
  ],
  "a sparse checkout": [
    "git sparse-checkout set other; git config sparse.expectFilesOutsideOfPatterns true",
    "mkdir deep; echo edit >deep/file",
    /M\tdeep\/file$/,
  ],
  "a clean filter": ["true", "echo '# note' >>notes; git add notes", /M\tnotes$/],
};

for (const [name, [hide, change, saved]] of Object.entries(CASES)) {
  const needs = hide.includes(latin1) ? [needsByteNames] : [];
  test(`a change behind ${name} keeps the worktree, and clean --save saves it`, {
    needs,
  }, async (s) => {
    s.git("config", "--global", "filter.notes.clean", "sed '/^#/d; s/^expanded$/notes/'");
    s.git("config", "--global", "filter.notes.smudge", "sed 's/^notes$/expanded/'");
    s.write(".gitattributes", "notes filter=notes\n");
    for (const file of ["file", "deep/file", "notes"]) s.write(file, `${file}\n`);
    fs.symlinkSync("file", "link");
    s.git("add", ".");
    s.git("commit", "-qm", "files");

    const done = await run(job(`${hide}; ${change}; git status --porcelain`, mergeToHead));
    assert.deepEqual([done.stdout, s.worktrees()], ["", [done.preservedWorktreePath]]);
    await cliSucceeds(s, ["clean", "--save"], { env: { PATH: process.env.PATH } });
    const [branch] = s.branches("sandcastle/rescued-*");
    assert.match(s.git("diff", "--raw", "main", branch), saved);
    assert.deepEqual(s.leftovers(), { ...NO_LEFTOVERS, branches: ["main", branch] });

    if (name === "a name that is not UTF-8") return;
    await run(job(hide, mergeToHead));
    assert.deepEqual(s.worktrees(), [], "hiding no change is no work");
  });
}

test("a submodule's hidden edit keeps the worktree, whatever it is set to ignore", async (s) => {
  const library = s.init(s.file("library"));
  s.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib");
  s.git("config", "-f", ".gitmodules", "submodule.lib.ignore", "all");
  s.git("commit", "-qam", "lib");
  const script = `cd lib; ${flag("skip-worktree", "README.md")}; echo edit >README.md`;
  const done = await run(job(script, { ...mergeToHead, submodules: true }));
  assert.match(
    await cliSucceeds(s, ["clean", "--save"]),
    /changes in lib, a repository of its own/,
  );
  assert.equal(s.read(done.preservedWorktreePath, "lib/README.md"), "edit\n");
});
