// Ordinary git works inside a mounted sandbox, and its set-up stays there.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { assertIncludes, fails, lines } from "../support/assertions.mjs";
import { mergeToHead, onBranch } from "../support/jobs.mjs";
import {
  assertSound,
  COMMON_DIR,
  captureWarnings,
  openShell,
  runSteps,
  stopInRebase,
} from "../support/private-git.mjs";
import { needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine, withEngine } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit, count } from "../support/shell-agent.mjs";
import { needsProgram, test } from "../support/test.mjs";

const addTrailer = (text) => `#!/bin/sh\nprintf '\\nHook: ${text}\\n' >>"$1"\n`;
const body = (s) => s.git("log", "-1", "--format=%b");

for (const [name, strategy] of Object.entries({ head: {}, "merge-to-head": mergeToHead })) {
  test(`${name}: config, stash, rebase, gc and worktree add work`, withEngine, async (s) => {
    s.git("config", "alias.subject", "log -1 --format=%s");
    const [config, warnings] = [s.read(".git/config"), captureWarnings(s)];
    const script = [
      "git subject",
      "git config core.editor true && git config --local core.editor",
      "echo edit >README.md && git stash -q && git stash pop -q && git commit -qam edit",
      commit("a"),
      "echo more >>README.md && git commit -qa --fixup HEAD~",
      "git rebase -q -i --autosquash HEAD~3",
      "git gc -q --prune=now",
      `git worktree add -q -b side /tmp/side && (cd /tmp/side && ${commit("b")})`,
      "git merge -q side && git worktree remove /tmp/side && git branch -q -d side",
      "git fsck --no-dangling && git status --porcelain",
    ];
    const done = await runSteps(s, script, { ...strategy, sandbox: container(s) });
    assert.deepEqual(lines(done.stdout), ["initial", "true"]);
    assert.deepEqual(s.subjects(done.commits), ["edit", "a", "b"]);
    assert.deepEqual(s.log(), ["initial", "edit", "a", "b"]);
    assert.deepEqual(
      [s.leftovers(), s.read(".git/config"), warnings()],
      [NO_LEFTOVERS, config, ""],
    );
    assertSound(s);
  });

  test(
    `${name}: the repository's hooks run, and changes to them stay inside`,
    withBwrap,
    async (s) => {
      s.write(".git/hooks/commit-msg", addTrailer("ran"), 0o755);
      const plant = `cd ${COMMON_DIR}/hooks && cp commit-msg post-checkout && echo exit >commit-msg`;
      await runSteps(s, [commit("a"), plant], strategy);
      assert.deepEqual(
        [body(s), s.read(".git/hooks/commit-msg"), s.exists(".git/hooks/post-checkout")],
        ["Hook: ran", addTrailer("ran"), false],
      );
    },
  );
}

for (const [kind, hooksPath] of [
  ["relative", () => ".githooks"],
  ["absolute", (s) => join(s.repo, ".githooks")],
]) {
  test(`hooks run from a core.hooksPath that is ${kind}`, withBwrap, async (s) => {
    s.write(".githooks/commit-msg", "", 0o755);
    s.commit(".githooks/commit-msg", addTrailer("tracked"));
    s.git("config", "core.hooksPath", hooksPath(s));
    await runSteps(s, [commit("a")], mergeToHead);
    assert.equal(body(s), "Hook: tracked");
  });
}

test("a hook that is a symlink into the checkout runs", withBwrap, async (s) => {
  s.write("scripts/commit-msg", "", 0o755);
  s.commit("scripts/commit-msg", addTrailer("linked"));
  s.write(".git/hooks/README", "");
  execFileSync("ln", ["-s", "../../scripts/commit-msg", ".git/hooks/commit-msg"]);
  await runSteps(s, [commit("a")], mergeToHead);
  assert.equal(body(s), "Hook: linked");
});

for (const [name, strategy] of Object.entries({ head: {}, "merge-to-head": mergeToHead })) {
  test(`${name}: a linked hook finds the files beside its target`, withBwrap, async (s) => {
    s.write("scripts/hook", "", 0o755);
    s.commit("scripts/hook", '#!/bin/sh\n. "$(dirname "$(readlink -f "$0")")/library"\n');
    s.commit("scripts/library", addTrailer("neighbour"));
    s.write(".git/hooks/README", "");
    execFileSync("ln", ["-s", "../../scripts/hook", ".git/hooks/commit-msg"]);
    await runSteps(s, [commit("a")], strategy);
    assert.equal(body(s), "Hook: neighbour");
  });
}

test("hooks that a global core.hooksPath has replaced don't run", withBwrap, async (s) => {
  s.git("config", "--global", "core.hooksPath", join(s.home, "hooks"));
  s.write(".git/hooks/commit-msg", addTrailer("stale"), 0o755);
  await runSteps(s, [commit("a")]);
  assert.deepEqual([s.log(), body(s)], [["initial", "a"], ""]);
});

test("a merge driver that is a path on the host doesn't stop a merge", withBwrap, async (s) => {
  s.git("config", "merge.own.name", "own");
  s.git("config", "merge.own.driver", s.write(join(s.home, "driver"), "#!/bin/sh\n", 0o755));
  s.commit(".gitattributes", "list merge=own\n");
  s.commit("list", "1\n2\n3\n");
  s.git("switch", "-q", "-c", "topic");
  s.commit("list", "one\n2\n3\n");
  s.git("switch", "-q", "main");
  s.commit("list", "1\n2\nthree\n");
  await runSteps(s, ["git merge -q --no-edit topic"]);
  assert.deepEqual([s.git("show", "main:list"), s.status()], ["one\n2\nthree", []]);
});

test("head: git-crypt's files can be logged, and are plain again afterwards", {
  needs: [needsProgram("git-crypt"), needsEngine],
}, async (s) => {
  s.git("crypt", "init");
  s.commit(".gitattributes", "*.key filter=git-crypt diff=git-crypt\n");
  s.commit("a.key", "secret\n");
  const script = ["git log -p", "echo more >>a.key && git checkout -q a.key"];
  assertIncludes(
    (await runSteps(s, script, { sandbox: container(s) })).stdout,
    "b/a.key",
    "+readme",
  );
  assert.deepEqual([s.read("a.key"), s.status()], ["secret\n", []]);
});

test("an installer like husky's sets up hooks that can refuse a commit", withBwrap, async (s) => {
  const command = `git config core.hooksPath .husky/_ && mkdir -p .husky/_ && cd .husky/_ &&
    echo '*' >.gitignore && printf '#!/bin/sh\\necho refused; exit 1' >pre-commit && chmod +x pre-commit`;
  const options = { ...mergeToHead, hooks: { sandbox: { onSandboxReady: [{ command }] } } };
  const config = s.read(".git/config");
  await fails(runSteps(s, ["git commit --allow-empty -m a"], options), "AgentError", "refused");
  assert.deepEqual([s.log("--branches"), s.read(".git/config")], [["initial"], config]);
});

test("a plain push follows push -u, in the next iteration too", withBwrap, async (s) => {
  const remote = s.file("remote.git");
  s.git("clone", "-q", "--bare", ".", remote);
  s.git("remote", "add", "origin", remote);
  const script = [
    count(s.file("turns")),
    "if [ $n = 1 ]; then git push -q -u origin HEAD; fi",
    commit("c$n"),
    "git push -q",
  ];
  await runSteps(s, script, { ...onBranch("work"), maxIterations: 2 });
  assert.deepEqual(s.log("work"), ["initial", "c1", "c2"]);
  assert.equal(s.git("-C", remote, "rev-parse", "work"), s.git("rev-parse", "work"));
});

test("so does a push --force-with-lease", withBwrap, async (s) => {
  const remote = s.file("remote.git");
  s.git("clone", "-q", "--bare", ".", remote);
  s.git("remote", "add", "origin", remote);
  const script = `if [ ! -e a ]; then ${commit("a")} && git push -q -u origin HEAD
    else git commit -q --amend -m amended && git push -q --force-with-lease; fi`;
  await runSteps(s, [script], { ...onBranch("work"), maxIterations: 2 });
  assert.deepEqual(s.log("work"), ["initial", "amended"]);
  assert.equal(s.git("-C", remote, "rev-parse", "work"), s.git("rev-parse", "work"));
});

for (const [place, ignore] of Object.entries({
  "the default global list": (s) => s.write(join(s.home, ".config/git/ignore"), ".envrc\n"),
  "core.excludesFile"(s) {
    s.write(join(s.home, "ignored"), ".envrc\n");
    s.git("config", "--global", "core.excludesFile", "~/ignored");
  },
  "info/exclude": (s) => s.write(".git/info/exclude", ".envrc\n"),
})) {
  test(`what ${place} hides is not committed`, withBwrap, async (s) => {
    ignore(s);
    s.write(".envrc", "export A=1\n");
    await runSteps(s, ["echo a >a && git add -A && git commit -qm a"]);
    assert.deepEqual(lines(s.git("ls-files")), ["README.md", "a"]);
  });
}

test("the user's global line endings decide a commit's content", withBwrap, async (s) => {
  s.git("config", "--global", "core.autocrlf", "input");
  await runSteps(s, ["printf 'a\\r\\n' >a && git add a && git commit -qm a"]);
  assert.equal(s.git("cat-file", "-s", "HEAD:a"), "2");
});

const withSshKeygen = { needs: [needsBwrap, needsProgram("ssh-keygen")] };

function signEverything(s) {
  const key = join(s.home, "key");
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
  const settings = { "gpg.format": "ssh", "user.signingKey": key };
  Object.assign(settings, { "commit.gpgSign": "true", "tag.gpgSign": "true" });
  for (const setting of Object.entries(settings)) s.git("config", ...setting);
}

test("the agent can continue the user's signed rebase", withSshKeygen, async (s) => {
  signEverything(s);
  stopInRebase(s);
  assert.ok(s.exists(".git/rebase-merge/gpg_sign_opt"));
  await runSteps(s, [
    "echo both >README.md && git add -u && GIT_EDITOR=true git rebase --continue",
  ]);
  assert.deepEqual(
    [s.git("status", "-sb"), s.git("show", "topic:README.md", "topic~:README.md")],
    ["## topic", "both\nmain"],
  );
});

test("commits and tags work where only the host has the signing key", withSshKeygen, async (s) => {
  signEverything(s);
  assert.match(s.git("cat-file", "commit", s.commit("signed")), /SSH SIGNATURE/);
  await runSteps(s, [commit("a"), "git tag -m v1 v1"], mergeToHead);
  assert.deepEqual([s.log(), s.log("v1").at(-1)], [["initial", "signed", "a"], "a"]);
});

test("an open sandbox keeps its config, stash and unfinished rebase", withBwrap, async (s) => {
  const { sh } = await openShell(s);
  await sh("git config a.b kept", commit("README.md", "agent"), "touch x && git stash -q -u");
  s.commit("README.md", "user\n");
  await sh("! git rebase -q main");
  await sh("echo both >README.md && git add README.md && GIT_EDITOR=true git rebase --continue");
  assert.equal(await sh("git stash pop -q >/dev/null && rm x && git config a.b"), "kept");
  assert.deepEqual(
    [s.git("rev-parse", "work~"), s.git("show", "work:README.md")],
    [s.git("rev-parse", "main"), "both"],
  );
  assert.equal(s.git("-C", s.worktreeFolder("work"), "status", "-sb"), "## work");
});

test("what the agent only staged is staged in the kept worktree", withBwrap, async (s) => {
  const script = ["echo staged >a && git add a && echo later >a"];
  const { preservedWorktreePath: kept } = await runSteps(s, script, onBranch("work"));
  assert.deepEqual([s.git("-C", kept, "show", ":a"), s.read(kept, "a")], ["staged", "later\n"]);
});
