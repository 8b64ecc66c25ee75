import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { commit } from "./support/agents.mjs";
import { fails } from "./support/checks.mjs";
import { test } from "./support/harness.mjs";
import { isolated } from "./support/isolated.mjs";
import { verified } from "./support/jobs.mjs";

for (const flag of ["--skip-worktree", "--assume-unchanged"]) {
  const hide = `git update-index ${flag} README.md 'é "b"' && echo hidden >README.md && rm 'é "b"'`;

  test(`changes under ${flag} come home, and a check doesn't see them`, async (s) => {
    s.commit('é "b"');
    const check = verified(`grep hidden README.md || ! test -e 'é "b"'`);
    const running = run(isolated(`${commit("work")} && ${hide}`, check));
    const { preservedWorktreePath } = await fails(running, "VerificationError");
    assert.equal(s.read(preservedWorktreePath, "README.md"), "hidden\n");
    assert.equal(s.exists(preservedWorktreePath, 'é "b"'), false);
  });
}

test("a change of mode under core.fileMode=false comes home", async () => {
  const script = "git config core.fileMode false && chmod +x README.md";
  const { preservedWorktreePath } = await run(isolated(script));
  assert.ok(statSync(join(preservedWorktreePath, "README.md")).mode & 0o100);
});

test("what a sparse checkout in the sandbox omits is not deleted", async (s) => {
  s.commit("far/file");
  const { preservedWorktreePath } = await run(
    isolated(`git sparse-checkout set near && ${commit("work")}`),
  );
  assert.equal(preservedWorktreePath, undefined);
  assert.equal(s.read("far/file"), "far/file\n");
});
