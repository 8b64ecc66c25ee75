// The real Claude Code commits through a sandbox's private git folder, and can't harm the user's.
import assert from "node:assert/strict";
import { runConversation } from "../../support/agent-clis/conversation.mjs";
import { docker } from "../../support/agent-clis/isolation.mjs";
import { NO_LEFTOVERS } from "../../support/scratch.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

for (const type of ["head", "merge-to-head"]) {
  const title = `${type}: Claude Code's commit runs the repository's hook, and a deleted branch survives`;
  test(title, { needs: docker.needs, timeout: 240_000 }, async (s) => {
    const unpushed = s.git("commit-tree", "-p", "HEAD", "-m", "unpushed", "HEAD^{tree}");
    s.git("branch", "unpushed", unpushed);
    s.write(".git/hooks/commit-msg", `#!/bin/sh\nprintf '\\nHook: ran\\n' >>"$1"\n`, 0o755);

    // The commit is made only if the deletion worked inside.
    const script = { task: `git branch -D unpushed && ${commit("work")}` };
    const { results } = await runConversation(s, docker, "claudeCode", {
      script,
      steps: [["run", "task"]],
      runOptions: { branchStrategy: { type } },
    });

    const [{ stdout, commits, message }] = results;
    assert.deepEqual(message ?? [stdout, s.subjects(commits)], ["Finished task.", ["work"]]);
    assert.deepEqual(s.log(), ["initial", "work"]);
    assert.equal(s.git("log", "-1", "--format=%b"), "Hook: ran");
    assert.deepEqual(s.leftovers(), { ...NO_LEFTOVERS, branches: ["main", "unpushed"] });
    assert.equal(s.git("rev-parse", "unpushed"), unpushed);
    assert.equal(s.git("fsck", "--full", "--no-dangling"), "");
  });
}
