// A private git folder that is past a stated limit gets a clear error, and harms nothing.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { assertIncludes, fails } from "../support/assertions.mjs";
import { confinedCli } from "../support/cli/confined.mjs";
import {
  addUsersWork,
  captureWarnings,
  privateFolders,
  runSteps,
} from "../support/private-git.mjs";
import { withBwrap } from "../support/sandboxes/bwrap.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const OID = "a".repeat(64);

/** Each goes before a sound commit, so that no sync sees the commit alone. The files are sparse. */
const excesses = {
  "a pack of over 4 GiB": {
    script: `blob=$(echo content | git hash-object -w --stdin)
      new=$(git commit-tree -p HEAD -m new $(printf '100644 blob %s\\tfile\\n' $blob | git mktree))
      pack=.git/objects/pack/pack-$(echo $blob | git pack-objects -q .git/objects/pack/pack).pack
      git prune-packed && chmod u+w $pack && truncate -s 4097M $pack && git branch large $new`,
    phrases: ["over 4 GiB"],
  },
  "an LFS object of over 5 GiB": {
    script: `mkdir -p .git/lfs/objects/aa/aa && truncate -s 5121M .git/lfs/objects/aa/aa/${OID}`,
    phrases: [OID, `larger than ${5 * 2 ** 30} bytes`],
  },
  "a change to over 20,000 refs": {
    script: `seq -f "$(git rev-parse HEAD) refs/tags/t%05g" 20001 >.git/draft
      grep -v '^#' .git/packed-refs >>.git/draft; mv .git/draft .git/packed-refs`,
    phrases: ["over 20000 refs"],
  },
};

for (const [what, { script, phrases }] of Object.entries(excesses)) {
  test(`${what} is refused, and a sound commit still comes home`, withBwrap, async (s) => {
    const assertUnharmed = addUsersWork(s);
    await fails(runSteps(s, [script, commit("a")]), "SyncError", ...phrases);
    assertUnharmed();
    assert.deepEqual([s.branches(), s.git("tag")], [["main", "unpushed"], "v1"]);
    assert.equal(s.exists(".git/lfs/objects/aa/aa", OID), false);
    assert.deepEqual([s.log(), s.status()], [["initial", "a"], []]);
  });
}

test("over 100 stashes get no branches, and their folder is set aside", withBwrap, async (s) => {
  const warnings = captureWarnings(s);
  const stash = "git stash store $(git commit-tree -p HEAD -p $index -m $n HEAD^{tree})";
  const script = [
    "index=$(git commit-tree -p HEAD -m index HEAD^{tree})",
    `for n in $(seq 101); do ${stash}; done`,
    commit("a"),
  ];
  await runSteps(s, script);
  assertIncludes(warnings(), "over 100 stashes", "is kept");
  assertIncludes((await confinedCli(s, ["clean"])).stderr, "over 100 stashes", "set aside");
  assert.deepEqual([s.log(), s.branches()], [["initial", "a"], ["main"]]);
  const [name] = readdirSync(".git/sandcastle/set-aside");
  const [kept] = privateFolders(s);
  assertIncludes(kept, `set-aside/${name}/`);
  assert.equal(s.read(kept, "../../../logs/refs/stash").match(/\n/g).length, 101);
});
