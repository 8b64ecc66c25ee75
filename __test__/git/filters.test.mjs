// Git LFS and other clean filters: what the host would not store never reaches a branch.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, readFileSync, rmSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { createBindMountSandboxProvider, run } from "@ai-hero/sandcastle";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { assertExcludes, assertIncludes, fails, lines } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import {
  container,
  dockerCli,
  engine,
  needsEngine,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { needsPodman, podmanSandbox } from "../support/sandboxes/podman.mjs";
import { NO_LEFTOVERS, outerEnv } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsProgram, test } from "../support/test.mjs";

const needsLfs = needsProgram("git-lfs");
const COMMIT_ALL = "git add -A && git commit -qm work";

/** Makes git read every file again, as it does those that are as new as the index. */
const TOUCH = "touch -t 200101010000 ./*";

const pointerTo = (content) =>
  [
    "version https://git-lfs.github.com/spec/v1",
    `oid sha256:${createHash("sha256").update(content).digest("hex")}`,
    `size ${content.length}`,
  ].join("\n");

function useLfs(s) {
  s.git("lfs", "install", "--skip-repo");
  // Otherwise git-lfs adds hooks that fail where it is not installed.
  s.git("config", "core.hooksPath", "/dev/null");
  s.commit(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
  for (const name of ["untouched.bin", "edited.bin"]) s.commit(name, `${name}\n`);
}

const LFS_SCRIPT = `${TOUCH}; echo edit >edited.bin; echo new >"it's 100% new.bin"; : >empty.bin`;
const LFS_FILES = {
  "untouched.bin": "untouched.bin\n",
  "edited.bin": "edit\n",
  "it's 100% new.bin": "new\n",
};

function assertStoredInLfs(s, branch) {
  for (const [name, content] of Object.entries(LFS_FILES)) {
    assert.equal(s.git("cat-file", "blob", `${branch}:${name}`), pointerTo(content));
    assert.equal(s.git("cat-file", "--filters", `${branch}:${name}`), content.trimEnd());
  }
  assert.equal(s.git("cat-file", "-s", `${branch}:empty.bin`), "0");
  assert.deepEqual(s.status(), []);
}

const isolatedSandbox = () => isolatedProvider().provider;

function withoutVariables() {
  const { provider } = bindMountProvider();
  return { ...provider, create: (options) => provider.create({ ...options, env: {} }) };
}

for (const [where, needs, sandbox, strategy, branch = "main"] of [
  ["docker, on head", [needsEngine], container, {}],
  ["docker, merging", [needsEngine], container, mergeToHead],
  ["podman, on a branch", [needsPodman], podmanSandbox, onBranch("work"), "work"],
  ["bwrap", [needsBwrap], () => bwrap(), mergeToHead],
  ["a custom provider", [], () => bindMountProvider().provider, {}],
  ["a custom provider that passes on no variables", [], withoutVariables, {}],
  ["an isolated sandbox", [], isolatedSandbox, mergeToHead],
]) {
  test(`LFS files are committed as pointers: ${where}`, {
    needs: [needsLfs, ...needs],
  }, async (s) => {
    useLfs(s);
    const restore = "rm edited.bin && git checkout -q . && cat edited.bin";
    const script = `${LFS_SCRIPT}; ${COMMIT_ALL} && ${restore}`;
    const done = await run(job(script, { sandbox: sandbox(s), ...strategy }));
    assert.deepEqual([done.stdout.trim(), done.preservedWorktreePath], ["edit", undefined]);
    assertStoredInLfs(s, branch);
  });
}

for (const [where, needs, sandbox] of [
  ["docker, which lacks git-lfs", needsEngine, container],
  ["bwrap, which has it", needsBwrap, () => bwrap()],
]) {
  test(`LFS that is set in the repository's config works: ${where}`, {
    needs: [needsLfs, needs],
  }, async (s) => {
    useLfs(s);
    s.git("lfs", "install", "--local", "--skip-repo");
    // Large enough to need several packets of the filter protocol.
    const large = "head -c 200000 /dev/urandom | tee large.bin | sha256sum";
    const restore = "rm large.bin && git checkout -q . && sha256sum <large.bin";
    const script = `${LFS_SCRIPT}; ${large}; ${COMMIT_ALL} && ${restore}`;
    const done = await run(job(script, { sandbox: sandbox(s), ...mergeToHead }));
    assertStoredInLfs(s, "main");
    const content = readFileSync(join(s.repo, "large.bin"));
    assert.equal(s.git("cat-file", "blob", "main:large.bin"), pointerTo(content));
    const hash = createHash("sha256").update(content).digest("hex");
    assert.deepEqual(done.stdout.match(/[0-9a-f]{64}/g), [hash, hash]);
  });
}

test("text that is added to an LFS pointer does not replace the file", {
  needs: [needsLfs],
}, async (s) => {
  useLfs(s);
  const sandbox = { ...isolatedSandbox(), env: { GIT_CONFIG_NOSYSTEM: "1" } };
  const running = run(job(`echo more >>edited.bin; ${COMMIT_ALL}`, { sandbox, ...mergeToHead }));
  await fails(running, "AgentError", "edited.bin is an edited Git LFS pointer");
  assert.equal(s.git("cat-file", "blob", "main:edited.bin"), pointerTo("edited.bin\n"));
});

test("a sandbox's own git-lfs may be set up by a hook", {
  needs: [needsLfs, needsEngine],
}, async (s) => {
  useLfs(s);
  copyFileSync(
    execFileSync("which", ["git-lfs"], { encoding: "utf8" }).trim(),
    join(s.bin, "git-lfs"),
  );
  const sandbox = container(s, { env: { PATH: `${s.bin}:/usr/bin` } });
  const hooks = { sandbox: { onSandboxReady: [{ command: "git lfs install --skip-repo" }] } };
  await run(job(`${LFS_SCRIPT}; ${COMMIT_ALL}`, { sandbox, hooks, ...mergeToHead }));
  assertStoredInLfs(s, "main");
});

test("an isolated sandbox that has git-lfs starts, and its objects come out", {
  needs: [needsLfs],
}, async (s) => {
  useLfs(s);
  const GIT_CONFIG_GLOBAL = s.write(s.file("config"), s.read(s.home, ".gitconfig"));
  const sandbox = { ...isolatedSandbox(), env: { GIT_CONFIG_GLOBAL } };
  const script = `rm untouched.bin; git checkout -q . && ${LFS_SCRIPT}; ${COMMIT_ALL}; echo loose >loose.bin`;
  const done = await run(job(script, { sandbox, ...mergeToHead }));
  assertStoredInLfs(s, "main");
  assert.equal(s.read(done.preservedWorktreePath, "loose.bin"), "loose\n");
});

test("LFS works for a pattern that the agent adds", {
  needs: [needsLfs, needsEngine],
}, async (s) => {
  s.git("lfs", "install", "--skip-repo");
  const script = `echo '*.psd filter=lfs' >.gitattributes; echo art >a.psd; ${COMMIT_ALL}`;
  await run(job(script, { sandbox: container(s) }));
  assert.equal(s.git("cat-file", "blob", "main:a.psd"), pointerTo("art\n"));
});

for (const [where, sandbox] of [
  ["mounted", () => bindMountProvider().provider],
  ["isolated", isolatedSandbox],
]) {
  test(`attributes from outside the tree apply: ${where}`, { needs: [needsLfs] }, async (s) => {
    s.git("lfs", "install", "--skip-repo");
    s.write(join(s.home, ".config/git/attributes"), "*.psd filter=lfs\n");
    s.write(".git/info/attributes", "*.wav filter=lfs\n");
    await run(
      job(`${commit("a.psd")}; ${commit("a.wav")}`, { sandbox: sandbox(), ...mergeToHead }),
    );
    for (const name of ["a.psd", "a.wav"]) {
      assert.equal(s.git("cat-file", "blob", `main:${name}`), pointerTo(`${name}\n`));
    }
  });
}

/** A filter whose program only the host has. Returns the blob of `a.secret`. */
function useCipher(s, scope) {
  const cipher = s.write(join(s.home, "cipher"), "#!/bin/sh\nexec tr a-z n-za-m\n", 0o755);
  for (const way of ["clean", "smudge"]) {
    s.git("config", scope, `filter.cipher.${way}`, `${cipher} --password hunter2`);
  }
  s.git("config", scope, "filter.cipher.required", "false");
  s.commit(".gitattributes", "*.secret filter=cipher\n");
  s.commit("a.secret", "old\n");
  return s.git("rev-parse", "HEAD:a.secret");
}

for (const [where, needs, sandbox, scope] of [
  ["docker, from the user's config", [needsEngine], container, "--global"],
  ["docker, from the repository's config", [needsEngine], container, "--local"],
  ["an isolated sandbox", [], isolatedSandbox, "--global"],
]) {
  test(`a filter that can't run passes unchanged files only: ${where}`, { needs }, async (s) => {
    const blob = useCipher(s, scope);
    const options = () => ({ sandbox: sandbox(s), ...mergeToHead });
    await run(job(`${TOUCH}; echo a >a; ${COMMIT_ALL}`, options()));
    assert.deepEqual([s.git("rev-parse", "main:a.secret"), s.leftovers()], [blob, NO_LEFTOVERS]);

    const tip = s.git("rev-parse", "main");
    for (const name of ["a.secret", "b.secret"]) {
      const running = run(job(commit(name, "plain"), options()));
      const error = await fails(running, "AgentError", name, "git filter 'cipher'");
      assertExcludes(error.message, "hunter2");
      const saved = () =>
        s.git(
          "show",
          `${s.branches("sandcastle/rescued-*").find((it) => s.git("diff", "--name-only", "main", it) === name)}:${name}`,
        );
      const isIsolated = sandbox === isolatedSandbox;
      assert.equal(
        isIsolated ? saved() : s.read(error.preservedWorktreePath, name).trim(),
        "plain",
      );
    }
    assert.equal(s.git("rev-parse", "main"), tip);
  });
}

test(
  "files that the user has touched or edited are stored as the host would",
  withEngine,
  async (s) => {
    const blob = useCipher(s, "--global");
    for (const name of ["edited", "gone"]) s.commit(`${name}.secret`, "old\n");
    utimesSync(join(s.repo, "a.secret"), 1, 1);
    s.write("edited.secret", "new\n");
    rmSync(join(s.repo, "gone.secret"));
    await run(job(`git status && ${COMMIT_ALL}`, { sandbox: container(s) }));
    assert.equal(s.git("rev-parse", "main:a.secret"), blob);
    assert.deepEqual([s.git("cat-file", "blob", "main:edited.secret"), s.status()], ["arj", []]);
  },
);

test("LFS files are committed as pointers where only the checkout is mounted", {
  needs: [needsLfs, needsEngine],
}, async (s) => {
  useLfs(s);
  const user = `${process.getuid()}:${process.getgid()}`;
  const create = async ({ worktreePath }) => {
    const flags = ["-u", user, "-e", "HOME=/tmp", "--network=none", "-v", `${worktreePath}:/w`];
    const id = dockerCli("run", "-d", "-w", "/w", ...flags, engine().image);
    const exec = async (command, { stdin } = {}) => {
      const options = { input: stdin, env: outerEnv, encoding: "utf8" };
      const done = spawnSync("docker", ["exec", "-i", id, "sh", "-c", command], options);
      return { stdout: done.stdout, stderr: done.stderr, exitCode: done.status };
    };
    return { worktreePath: "/w", exec, close: async () => void dockerCli("rm", "-f", id) };
  };
  const sandbox = createBindMountSandboxProvider({ name: "own", create });
  await run(job(`${LFS_SCRIPT}; ${COMMIT_ALL}`, { sandbox }));
  assertStoredInLfs(s, "main");
});

test("an isolated sandbox's unfiltered file goes to a rescue branch, and the rest syncs out", async (s) => {
  useCipher(s, "--global");
  const script = `${commit("a")}; echo plain >"b c.secret"; echo loose >loose`;
  const running = run(job(script, { sandbox: isolatedSandbox(), ...onBranch("work") }));
  const error = await fails(running, "SyncError", "b c.secret", "git filter");
  const [, command] = error.message.match(/b c\.secret: git (.*)/);
  assert.equal(s.git(...command.split(" ")), "plain");
  const left = lines(s.git("-C", error.preservedWorktreePath, "status", "--porcelain"));
  assert.deepEqual([left, s.log("work").at(-1)], [["?? loose"], "a"]);
  assert.equal(s.branches("sandcastle/rescued-*").length, 1);
});

for (const scope of ["--global", "--local"]) {
  test(
    `a hook's filter replaces a ${scope} one, and is given the file's name`,
    withEngine,
    async (s) => {
      useCipher(s, scope);
      const command = `git config --global filter.cipher.clean "printf '%%s:' %f; tr a-z n-za-m"`;
      const hooks = { sandbox: { onSandboxReady: [{ command }] } };
      await run(job(commit("it's.secret", "plain"), { sandbox: container(s), hooks }));
      assert.equal(s.git("cat-file", "blob", "main:it's.secret"), "it's.secret:cynva");
    },
  );
}

test("git-crypt's files stay encrypted without git-crypt", {
  needs: [needsProgram("git-crypt"), needsEngine],
}, async (s) => {
  s.git("crypt", "init");
  s.commit(".gitattributes", "*.key filter=git-crypt\n");
  s.commit("a.key", "secret\n");
  const script = `${TOUCH}; echo a >a; ${COMMIT_ALL} && echo more >>a.key && ${COMMIT_ALL}`;
  await fails(run(job(script, { sandbox: container(s) })), "AgentError", "git filter 'git-crypt'");
  assertIncludes(s.git("cat-file", "blob", "main:a.key"), "GITCRYPT");
  assert.deepEqual([s.log().at(-1), s.read("a.key")], ["work", "secret\nmore\n"]);
});
