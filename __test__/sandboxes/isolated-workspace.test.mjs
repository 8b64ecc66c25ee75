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

for (const [what, folder] of [
  ["the repository", (s) => s.repo],
  ["a folder above the repository", (s) => s.root],
  ["a link to the repository", (s) => link(s.repo, join(s.root, "link"))],
]) {
  test(`a worktreePath that is ${what} is refused, and left as it is`, async (s) => {
    s.write("notes.txt", "precious\n");
    const { provider: sandbox, calls } = isolatedProvider(() => ({ worktreePath: folder(s) }));
    const error = await fails(run(isolatedJob(commit("a"), { sandbox })), "SyncError");
    assert.match(error.message, /Refusing to replace .*holds your repository/);
    assert.equal(s.read("notes.txt"), "precious\n");
    assert.deepEqual([s.log(), calls.closed], [["initial"], 1]);
  });
}

function link(target, path) {
  fs.symlinkSync(target, path);
  return path;
}

test("any other folder is replaced, whatever it holds", async (s) => {
  const worktreePath = join(s.root, "volume");
  s.write(join(worktreePath, ".from-the-image"), "");
  const { provider: sandbox } = isolatedProvider(() => ({ worktreePath }));
  await run(isolatedJob(`test ! -e .from-the-image && ${commit("a")}`, { sandbox }));
  s.write(join(worktreePath, "stale"), "");
  await run(isolatedJob(`test ! -e stale && ${commit("b")}`, { sandbox }));
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "a", "b"], NO_LEFTOVERS]);
});
