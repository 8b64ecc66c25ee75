// Whatever is in a private git folder is untrusted: it gets a clear error, and harms nothing.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { assertExcludes, assertIncludes, fails, lines, until } from "../support/assertions.mjs";
import { mergeToHead } from "../support/jobs.mjs";
import {
  addUsersWork,
  COMMON_DIR,
  captureWarnings,
  newCommit,
  rescued,
  runAround,
  runSteps,
} from "../support/private-git.mjs";
import { withBwrap } from "../support/sandboxes/bwrap.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Shell that sets `$git`, `$blob`, `$file` (the blob's own) and `$new`, a commit that adds it. */
const PREPARE = `git=${COMMON_DIR}; blob=$(echo content | git hash-object -w --stdin)
  file=$git/objects/$(echo $blob | sed 's,..,&/,')
  new=$(git commit-tree -p HEAD -m new $(printf '100644 blob %s\\tfile\\n' $blob | git mktree))`;

/** Shell that writes a ref without git's checks, and all at once. */
const setRef = (name, value = "$new") =>
  `mkdir -p "$(dirname "$git/${name}")" && echo ${value} >$git/draft && mv $git/draft "$git/${name}"`;

const literal = (type) => `git hash-object -w --literally -t ${type} --stdin`;

const badObjects = {
  "a corrupt object": "rm -f $file && echo junk >$file",
  "a missing object": "rm -f $file",
  "an object under another's id": `other=$(echo other | git hash-object -w --stdin)
    mv -f $git/objects/$(echo $other | sed 's,..,&/,') $file`,
  "a FIFO in place of an object": "rm -f $file && mkfifo $file",
  "a link to an endless file in place of an object": "ln -sf /dev/zero $file",
  "a corrupt pack": `pack=$git/objects/pack/pack-$(echo $blob | git pack-objects -q $git/objects/pack/pack).pack
    rm -f $file $pack && echo PACKjunk >$pack`,
  "a malformed commit": `new=$(printf 'tree %s\\nauthor nobody\\n\\nx' $(git rev-parse HEAD:) | ${literal("commit")})`,
  "a tree with a .git folder": `inner=$(printf '100644 blob %s\\tconfig\\n' $blob | git mktree)
    new=$(git commit-tree -p HEAD -m new $(printf '040000 tree %s\\t.git\\n' $inner | git mktree))`,
};

for (const [what, spoil] of Object.entries(badObjects)) {
  test(`${what} is refused, and sound commits still come home`, withBwrap, async (s) => {
    const assertUnharmed = addUsersWork(s);
    const script = [commit("a"), PREPARE, spoil, setRef("refs/heads/bad")];
    await fails(runSteps(s, script), "SyncError", "corrupt");
    assert.deepEqual([s.log(), s.branches("bad"), s.status()], [["initial", "a"], [], []]);
    assertUnharmed();
  });
}

test("a few objects that unfold into billions of files are refused", withBwrap, async (s) => {
  const nest = `entry="100644 blob $blob"; for _ in $(seq 10); do
    tree=$(for n in $(seq 10); do printf '%s\\t%0200d\\n' "$entry" $n; done | git mktree)
    entry="040000 tree $tree"; done`;
  const script = [
    PREPARE,
    nest,
    setRef("refs/heads/main", "$(git commit-tree -p HEAD -m x $tree)"),
  ];
  await fails(runSteps(s, script), "SyncError", "too many files");
  assert.deepEqual([s.log(), s.leftovers()], [["initial"], NO_LEFTOVERS]);
});

test("hostile ref names are refused, and their commit is rescued", withBwrap, async (s) => {
  const assertUnharmed = addUsersWork(s);
  const names = ["--force", "HEAD", "a b", "a..b", "refs/heads/main", "a".repeat(40), "\u001b[2J"];
  const warnings = captureWarnings(s);
  const script = [PREPARE, ...names.map((name) => setRef(`refs/heads/${name}`))];
  const error = await fails(runSteps(s, script), "SyncError", "ref names", "--force");
  assertExcludes(error.message + warnings(), "\u001b");
  assert.deepEqual([s.branches().length, rescued(s)], [3, ["new"]]);
  assertUnharmed();
});

test("a packed ref can't name a file outside refs/", withBwrap, async (s) => {
  const assertUnharmed = addUsersWork(s);
  const names = ["refs/heads/../../config", "config", "refs/../hooks/pre-push"];
  const append = `printf "$new %s\\n" ${names.join(" ")} >>$git/packed-refs`;
  await fails(runSteps(s, [PREPARE, append]), "SyncError", "config");
  assertUnharmed();
});

test("a tag can't take over a branch's name", withBwrap, async (s) => {
  await runSteps(s, [`git tag main ${newCommit("forged")}`], mergeToHead);
  assert.deepEqual([s.git("tag"), s.log("main"), rescued(s)], ["", ["initial"], ["forged"]]);
});

test("a ref that holds no id is reported, and the user's stays", withBwrap, async (s) => {
  const assertUnharmed = addUsersWork(s);
  const script = [PREPARE, setRef("refs/heads/unpushed", "--all")];
  await fails(runSteps(s, script), "SyncError", "'unpushed'", "corrupt");
  assertUnharmed();
});

for (const [kind, plant] of Object.entries({
  FIFOs: () => "mkfifo $path",
  symlinks: (outside) => `ln -s ${outside}/$(basename $path) $path`,
})) {
  for (const paths of ["HEAD packed-refs index", "refs objects logs"]) {
    test(`${kind} in place of ${paths} are an error`, withBwrap, async (s) => {
      const assertUnharmed = addUsersWork(s);
      // Another repository of the user's, which a followed link would read or write.
      const other = s.init(join(s.root, "other"));
      s.git("-C", other, "branch", "-m", "confidential");
      s.git("-C", other, "pack-refs", "--all");
      const state = () => readdirSync(other, { recursive: true }).sort();
      const before = state();
      const replace = `for path in ${paths}; do rm -rf $path && ${plant(`${other}/.git`)}; done`;
      const error = await fails(runSteps(s, ["cd .git", replace]), "SyncError");
      assert.match(error.message, /Cannot read (packed-)?refs|destroyed its git folder/);
      assertExcludes(error.message, "confidential");
      assert.deepEqual([s.branches(), s.status(), state()], [["main", "unpushed"], [], before]);
      assertUnharmed();
    });
  }
}

test(
  "the sandbox's alternates don't make the host fetch another repository's commit",
  withBwrap,
  async (s) => {
    const other = s.init(join(s.root, "other"));
    s.git("-C", other, "commit", "-q", "--allow-empty", "-m", "confidential");
    const id = s.git("-C", other, "rev-parse", "HEAD");
    const borrow = `echo ${other}/.git/objects >>$git/objects/info/alternates`;
    await fails(runSteps(s, [PREPARE, borrow, setRef("refs/heads/x", id)]), "SyncError", "missing");
    assert.throws(() => s.git("cat-file", "-e", id));
  },
);

test("no program that the sandbox configures runs on the host", withBwrap, async (s) => {
  const ran = join(s.root, "ran");
  const program = s.program("planted", `echo "$0" >>${ran}`);
  const keys = ["core.fsmonitor", "core.alternateRefsCommand", "uploadpack.packObjectsHook"];
  const hooks = ["reference-transaction", "post-index-change", "post-merge", "post-checkout"];
  const script = [
    commit("a"),
    `git=${COMMON_DIR} && mkdir -p $git/hooks $git/info`,
    ...hooks.map((name) => `cp ${program} $git/hooks/${name}`),
    ...[...keys, "filter.x.clean"].map((key) => `git config ${key} ${program}`),
    "echo '* filter=x' >$git/info/attributes",
  ];
  await runSteps(s, script, mergeToHead);
  assert.deepEqual(
    [s.log(), s.leftovers(), s.exists(ran)],
    [["initial", "a"], NO_LEFTOVERS, false],
  );
});

test(
  "a rebase that the agent leaves runs no command when the user continues it",
  withBwrap,
  async (s) => {
    const ran = join(s.root, "ran");
    const editor = s.program("edit", `printf 'break\\nexec touch ${ran}\\n' >>"$1"`);
    await runSteps(s, [commit("a"), `GIT_SEQUENCE_EDITOR=${editor} git rebase -q -i HEAD~`]);
    if (s.exists(".git/rebase-merge")) s.git("rebase", "--continue");
    assert.deepEqual([s.exists(ran), lines(s.git("ls-files"))], [false, ["README.md", "a"]]);
  },
);

for (const [key, file, copy] of [
  ["core.excludesFile", ".gitignore", "exclude"],
  ["core.attributesFile", ".gitattributes", "attributes"],
]) {
  test(`a link in place of ${key} shows the next sandbox no host file`, withBwrap, async (s) => {
    s.git("config", key, file);
    s.write(file, "marker-control\n");
    const search = `grep -hs marker- .git/info/${copy}; grep -rhs marker- .git/; true`;
    assertIncludes((await runSteps(s, [search])).stdout, "marker-control");
    await runSteps(s, [`ln -sf ${s.write(join(s.root, "outside"), "marker-outside\n")} ${file}`]);
    assert.equal((await runSteps(s, [search])).stdout, "");
  });
}

for (const [what, point] of Object.entries({
  "that .git/hooks links to": () => symlinkSync("../githooks", ".git/hooks"),
  "that core.hooksPath names": (s) => s.git("config", "core.hooksPath", join(s.repo, "githooks")),
})) {
  test(`a link in place of the folder ${what} shows no host file`, withBwrap, async (s) => {
    s.write("githooks/note", "control\n");
    s.write(join(s.root, "outside/note"), "outside\n");
    point(s);
    const read = 'cat "$(git rev-parse --git-path hooks)/note" 2>/dev/null; true';
    const replace = `rm -r githooks && ln -s ${s.root}/outside githooks`;
    assert.equal((await runSteps(s, [read, replace])).stdout, "control");
    assert.equal((await runSteps(s, [read])).stdout, "");
  });
}

test("an included config that did not exist can't name a program", withBwrap, async (s) => {
  s.git("config", "include.path", "../local.gitconfig");
  const [ran, warnings] = [s.file("ran"), captureWarnings(s)];
  await runSteps(s, [`git config -f local.gitconfig core.fsmonitor 'touch ${ran}; false'`]);
  s.status();
  assert.equal(s.exists(ran), false);
  assertIncludes(warnings(), `core.fsmonitor in ${s.repo}/local.gitconfig`);
});

test(
  "a repository in an empty submodule's folder is disarmed during the turn",
  withBwrap,
  async (s) => {
    s.git("update-index", "--add", "--cacheinfo", `160000,${s.git("rev-parse", "HEAD")},sub`);
    s.git("commit", "-qm", "sub");
    s.git("checkout", "sub");
    const [ran, warnings] = [s.file("ran"), captureWarnings(s)];
    const plant = [
      "git init -q sub && git -C sub -c user.name=a -c user.email=b commit -q --allow-empty -m x",
      `git -C sub config core.fsmonitor 'touch ${ran}; false'`,
    ];
    async function runGit() {
      await until("the notice", () => warnings().includes("core.fsmonitor in"));
      s.status();
    }
    await runAround(s, plant, runGit, []);
    assert.equal(s.exists(ran), false);
  },
);

test(
  "a nested repository's lfs.storage doesn't choose where the host writes",
  withBwrap,
  async (s) => {
    const [elsewhere, empty] = [
      join(s.root, "elsewhere"),
      "git -c user.name=a -c user.email=b commit -q --allow-empty -m x",
    ];
    const nest = `git init -q sub && (cd sub && ${empty} && git config lfs.storage ${elsewhere})`;
    await runSteps(s, [nest, "git add sub && git commit -qm sub"]);
    const oid = createHash("sha256").update("large\n").digest("hex");
    const file = `.git/lfs/objects/${oid.slice(0, 2)}/${oid.slice(2, 4)}/${oid}`;
    await runSteps(s, ["cd sub", `mkdir -p $(dirname ${file}) && echo large >${file}`, empty]);
    assert.deepEqual([s.exists(elsewhere), s.read("sub", file)], [false, "large\n"]);
  },
);
