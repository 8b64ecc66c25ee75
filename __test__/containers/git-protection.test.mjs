// A container must not leave anything in the repository that makes the host's git run a program.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, lines, until } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { startUnsynced } from "../support/private-git.mjs";
import { hasSweeper } from "../support/proc.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Runs `script` under a custom provider, and returns the warnings. */
async function plant(s, script, options) {
  const main = ({ run, job, mountingProvider }, { shared, script, options }) =>
    run(job(script, { ...options, sandbox: mountingProvider(shared) }));
  return (await runScript(s, main, { shared: s.shared, script, options })).stderr;
}

/** Shell that stages a new repository, `sub`, as a submodule. */
const NEST = `git init -q sub && git -C sub -c user.name=a -c user.email=b commit -q --allow-empty -m x
  git add sub 2>/dev/null`;

function addSubmodule(s) {
  const library = s.init(join(s.root, "library"));
  s.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib");
  s.git("commit", "-qm", "lib");
}

test(
  "head: nothing that makes the host's git run a program can be written",
  withEngine,
  async (s) => {
    addSubmodule(s);
    s.git("worktree", "add", "-q", ".sandcastle/worktrees/other");
    s.git("config", "include.path", s.write("shared.gitconfig", ""));
    const inGit = ["config", "hooks/new", "info/new", "sandcastle/new", "modules/lib/config"];
    inGit.push(
      "modules/lib/hooks/new",
      "worktrees/other/commondir",
      "worktrees/other/config.worktree",
    );
    const inCheckout = [
      "lib/.git",
      ".sandcastle/worktrees/other/.git",
      "shared.gitconfig",
      "README.md",
    ];
    const paths = [...inGit.map((path) => `.git/${path}`), ...inCheckout];
    const targets = paths.flatMap((path) => [path, join(s.repo, path)]);
    const script = `mv .git moved 2>/dev/null && echo moved
    for path in ${targets.join(" ")}; do (echo '# planted' >>$path) 2>/dev/null; done; true`;
    assert.equal((await run(job(script, { sandbox: container(s) }))).stdout, "");
    const planted = paths.filter((path) => s.exists(path) && s.read(path).includes("planted"));
    assert.deepEqual(planted, ["README.md"]);
  },
);

for (const [name, strategy] of Object.entries({ head: {}, "merge-to-head": mergeToHead })) {
  test(`${name}: prune and repair inside break no worktree's record`, withEngine, async (s) => {
    const theirs = join(s.root, "theirs");
    s.git("worktree", "add", "-q", theirs);
    const script = `git worktree prune --expire now; git worktree repair; git gc -q; ${commit("a")}`;
    await run(job(script, { ...strategy, sandbox: container(s) }));
    assert.deepEqual([s.log(), s.worktrees()], [["initial", "a"], [theirs]]);
    assert.equal(s.git("-C", theirs, "status", "-sb"), "## theirs");
  });
}

test("a planted commondir stays inside, and the work still lands", withEngine, async (s) => {
  const script = `${commit("a")}; echo /tmp >"$(git rev-parse --git-common-dir)/commondir"`;
  await run(job(script, { ...mergeToHead, sandbox: container(s) }));
  assert.deepEqual(
    [s.exists(".git/commondir"), s.log(), s.leftovers()],
    [false, ["initial", "a"], NO_LEFTOVERS],
  );
});

test(
  "a nested repository's hook is set aside after a SIGKILL of Node too",
  withBwrap,
  async (s) => {
    const node = await startUnsynced(s, [
      NEST,
      "echo '#!/bin/sh' >sub/.git/hooks/post-index-change",
    ]);
    assert.ok(s.exists("sub/.git/hooks/post-index-change"));
    node.child.kill("SIGKILL");
    await until(
      "the sweeper",
      () => !s.exists("sub/.git/hooks/post-index-change") && !hasSweeper(s),
    );
    const shelves = join(s.repo, ".git/sandcastle/set-aside");
    assert.equal(s.read(shelves, fs.readdirSync(shelves)[0], "1-post-index-change"), "#!/bin/sh\n");
  },
);

test(
  "settings made inside stay there, and those that the user makes meanwhile are kept",
  withEngine,
  async (s) => {
    s.git("config", "core.editor", "vi");
    const open = await openSandbox(s, container(s));
    s.git("config", "user.signingKey", "mine");
    const planted = await open.exec("git config core.editor evil && git config alias.st '!evil'");
    assert.equal(planted.exitCode, 0, planted.stderr);
    await open.close();
    const settings = s.git("config", "--local", "--get-regexp", "editor|alias|signingkey");
    assert.deepEqual(lines(settings).sort(), ["core.editor vi", "user.signingkey mine"]);
  },
);

test("a nested repository can't make the user's git status run a program", withBwrap, async (s) => {
  const script = `${NEST}; echo '#!/bin/sh' >sub/.git/hooks/post-index-change
    git -C sub config core.fsmonitor 'touch ${s.file("ran")}; false'`;
  assertIncludes(await plant(s, script), "core.fsmonitor in", "sub/.git/hooks/post-index-change");
  s.git("status");
  assert.equal(s.exists(s.file("ran")), false);
});

test(
  "symlinks planted where git or Sandcastle would read or write lead nowhere",
  withBwrap,
  async (s) => {
    const victim = s.write(s.file("victim"), "SECRET=1\n");
    const script = `${commit("a")}; mkdir -p ${s.repo}/.git/logs; ln -sf ${victim} ${s.repo}/.git/logs/HEAD`;
    await plant(s, script, mergeToHead);
    assertIncludes(await plant(s, `ln -s ${victim} .sandcastle/.env`), ".sandcastle/.env");
    assert.deepEqual([s.read(victim), s.log()], ["SECRET=1\n", ["initial", "a"]]);
    assert.equal((await run(job('echo "[$SECRET]"'))).stdout, "[]");
  },
);

test(
  "a symlink in place of a read-only file exposes nothing to a container",
  withEngine,
  async (s) => {
    fs.symlinkSync(s.write(join(s.root, "private"), "[a]\n"), ".git/config.worktree");
    const script = "cat .git/config.worktree 2>/dev/null || echo hidden";
    assert.equal((await run(job(script, { sandbox: container(s) }))).stdout, "hidden");
  },
);

test("setting a symlink aside leaves its target alone", withBwrap, async (s) => {
  s.write(join(s.bin, "tool"), "mine\n");
  await plant(s, `${NEST}; rm -r sub/.git/hooks && ln -s ${s.bin} sub/.git/hooks`);
  assert.deepEqual([s.exists("sub/.git/hooks"), s.read(s.bin, "tool")], [false, "mine\n"]);
});

test("what the user and their host hooks set up is left alone", withBwrap, async (s) => {
  s.git("config", "alias.co", "checkout");
  fs.mkdirSync(".sandcastle");
  fs.symlinkSync(s.write(s.file("env"), "A=1\n"), ".sandcastle/.env");
  const hooks = { host: { onSandboxReady: [{ command: "git config core.hooksPath .husky" }] } };
  assert.equal(await plant(s, 'test "$A" = 1', { hooks }), "");
  assert.deepEqual(
    [s.git("config", "alias.co"), s.git("config", "core.hooksPath")],
    ["checkout", ".husky"],
  );
});

for (const folder of ["logs", "worktrees"]) {
  test(`a link in place of .sandcastle/${folder} is not written through`, async (s) => {
    fs.mkdirSync(".sandcastle");
    fs.symlinkSync(s.bin, join(".sandcastle", folder));
    await fails(run(job("true", onBranch("work"))), "WorktreeError", "symbolic link");
    assert.deepEqual(fs.readdirSync(s.bin), []);
  });
}

test("a setting from one run's host hook is left alone by another run", async (s) => {
  const open = await openSandbox(s, bindMountProvider().provider);
  const hooks = { host: { onWorktreeReady: [{ command: "git config core.hooksPath .husky" }] } };
  await run(job("true", { hooks }));
  await open.close();
  assert.equal(s.git("config", "core.hooksPath"), ".husky");
});
