// Which folders a sync in may replace, when a custom provider names them.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { isolatedJob, isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

for (const [what, file] of [
  ["a file", "notes.txt"],
  ["only a hidden file", ".profile"],
  ["another repository", ".git/HEAD"],
  ["recovered files", "lost+found/#12"],
]) {
  test(`a worktreePath that holds ${what} is refused, and left as it is`, async (s) => {
    const worktreePath = join(s.root, "theirs");
    s.write(join(worktreePath, file), "precious\n");
    const before = fs.readdirSync(worktreePath, { recursive: true });
    const { provider: sandbox, calls } = isolatedProvider(() => ({ worktreePath }));
    const error = await fails(run(isolatedJob(commit("a"), { sandbox })), "SyncError");
    assert.match(error.message, /Refusing to replace .*theirs.*worktreePath that is new or empty/);
    assert.deepEqual(fs.readdirSync(worktreePath, { recursive: true }), before);
    assert.equal(fs.readFileSync(join(worktreePath, file), "utf8"), "precious\n");
    assert.deepEqual([calls.closed, s.leftovers()], [1, NO_LEFTOVERS]);
  });
}

test("a new volume is filled, and the next sandbox replaces that copy", async (s) => {
  const worktreePath = join(s.root, "volume");
  fs.mkdirSync(join(worktreePath, "lost+found"), { recursive: true });
  const { provider: sandbox } = isolatedProvider(() => ({ worktreePath }));
  await run(isolatedJob(commit("a"), { sandbox }));
  s.write(join(worktreePath, "stale"), "");
  await run(isolatedJob(`test ! -e stale && ${commit("b")}`, { sandbox }));
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a", "b"], NO_LEFTOVERS]);
});
