// Syncing out changes that `git status` doesn't show.
import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails } from "../support/assertions.mjs";
import { verified } from "../support/jobs.mjs";
import { isolatedJob } from "../support/sandboxes/isolated.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import { prefix, unprivileged } from "../support/unprivileged.mjs";

for (const flag of ["--skip-worktree", "--assume-unchanged"]) {
  const hide = `git update-index ${flag} README.md 'é "b"' && echo hidden >README.md && rm 'é "b"'`;

  test(`changes under ${flag} sync out, and a check doesn't see them`, async (s) => {
    s.commit('é "b"');
    const check = verified(`grep hidden README.md || ! test -e 'é "b"'`);
    const running = run(isolatedJob(`${commit("work")} && ${hide}`, check));
    const { preservedWorktreePath } = await fails(running, "VerificationError");
    assert.equal(s.read(preservedWorktreePath, "README.md"), "hidden\n");
    assert.equal(s.exists(preservedWorktreePath, 'é "b"'), false);
  });
}

test("a change of mode under core.fileMode=false syncs out", async () => {
  const script = "git config core.fileMode false && chmod +x README.md";
  const { preservedWorktreePath } = await run(isolatedJob(script));
  assert.ok(statSync(join(preservedWorktreePath, "README.md")).mode & 0o100);
});

test("what a sparse checkout in the sandbox omits is not deleted", async (s) => {
  s.commit("far/file");
  const { preservedWorktreePath } = await run(
    isolatedJob(`git sparse-checkout set near && ${commit("work")}`),
  );
  assert.equal(preservedWorktreePath, undefined);
  assert.equal(s.read("far/file"), "far/file\n");
});

test("an unreadable folder fails the sync, and the rest syncs out", unprivileged, async (s) => {
  s.commit("tracked/file");
  const main = async ({ run, isolatedJob }, script) =>
    run(isolatedJob(script)).catch((error) => [error.message, error.preservedWorktreePath]);
  for (const [folder, mode] of Object.entries({
    untracked: "000",
    tracked: "400",
    listed: "400",
  })) {
    const script = `mkdir -p ${folder}; echo new | tee other >${folder}/file; chmod ${mode} ${folder}`;
    const [message, kept] = (await runScript(s, main, script, { prefix })).value;
    assertIncludes(message, "could not be read in the sandbox", `${folder}/`);
    assert.equal(s.read(kept, "other"), "new\n");
  }
});
