// The user's git settings: LFS, signing and translated messages.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsProgram, test } from "../support/test.mjs";

/** A run of `script` that needs a merge commit, because the user commits `name` meanwhile. */
const runDiverging = (s, script, name = "host") => runWhile(s, script, () => s.commit(name));

for (const scope of ["--local", "--skip-repo"]) {
  const whose = scope === "--local" ? "the repository's" : "the user's";
  test(`Git LFS works from ${whose} config`, { needs: [needsProgram("git-lfs")] }, async (s) => {
    s.git("lfs", "install", scope);
    s.commit(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    s.commit("old.bin", "old content\n");
    const done = await runDiverging(s, `cat old.bin; ${commit("new.bin", "new content")}`);

    assert.deepEqual([done.stdout, s.read("new.bin")], ["old content", "new content\n"]);
    assert.match(s.git("show", "HEAD:new.bin"), /^version .*\noid sha256:\w{64}\nsize 12$/);
    assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
  });
}

const withSsh = { needs: [needsProgram("ssh-keygen")] };

function signWithSsh(s) {
  const key = join(s.home, "key");
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
  const signers = s.write(join(s.home, "signers"), `user@example.com ${s.read(`${key}.pub`)}`);
  s.git("config", "gpg.format", "ssh");
  s.git("config", "gpg.ssh.allowedSignersFile", signers);
  s.git("config", "user.signingKey", key);
  s.git("config", "commit.gpgSign", "true");
}

test("the agent's commit keeps its signature, and the merge is signed", withSsh, async (s) => {
  signWithSsh(s);
  // This makes `git log` print more than its format asks for.
  s.git("config", "log.showSignature", "true");
  const done = await runDiverging(s, commit("a"));

  const verdicts = s.git("log", "--no-show-signature", "--format=%G?", "--topo-order");
  assert.deepEqual(lines(verdicts), ["G", "G", "G", "N"]);
  assert.deepEqual(done.commits, [{ sha: s.git("rev-parse", "HEAD^2") }]);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("a merge that can't be signed is not made unsigned", withSsh, async (s) => {
  signWithSsh(s);
  s.git("config", "user.signingKey", join(s.home, "missing"));
  s.git("config", "merge.ff", "false");
  const error = await fails(
    run(job("git commit -q --no-gpg-sign --allow-empty -m a", mergeToHead)),
    "SyncError",
  );
  const [kept] = s.branches("sandcastle");
  assert.ok(error.message.includes(kept));
  assert.deepEqual([s.log(), s.log(kept), s.status()], [["initial"], ["initial", "a"], []]);
});

const GERMAN = { LANG: "C.UTF-8", LANGUAGE: "de" };

/** Finds a git with translations. The first on PATH often has none, if it was built from source. */
const germanGit = process.env.PATH.split(":")
  .map((folder) => join(folder, "git"))
  .find((git) =>
    spawnSync(git, ["-C", "/dev/null/none", "status"], { env: GERMAN }).stderr?.includes(
      "Schwerwiegend",
    ),
  );

const needsGerman = () => (germanGit ? undefined : "no git on PATH has a German translation");

test("landing works when git's messages are translated", { needs: [needsGerman] }, async (s) => {
  symlinkSync(germanGit, join(s.bin, "git"));
  Object.assign(process.env, GERMAN);
  const done = await run(job(`git status | head -n 1; ${commit("é")}`, onBranch("work")));
  assert.deepEqual([done.stdout, s.subjects(done.commits)], ["Auf Branch work", ["é"]]);
  await fails(run(job("true", onBranch("main"))), "WorktreeError", "already checked out");

  // The conflicting file's name is parsed from git's output.
  await fails(runDiverging(s, commit("clash", "agent"), "clash"), "SyncError", "conflict in clash");
  assert.deepEqual([s.log(), s.status()], [["initial", "clash"], []]);
});

test("the repository's own signer signs the merge if it is installed outside it", async (s) => {
  const signer = `cat >/dev/null; echo '\n[GNUPG:] SIG_CREATED ' >&2; echo signed-by-tool`;
  s.git("config", "gpg.program", s.program("signer", signer));
  s.git("config", "commit.gpgSign", "true");
  await run(job(`${commit("a")}; cd ${s.repo} && ${commit("b")}`, mergeToHead));
  assert.match(s.git("cat-file", "commit", "HEAD"), /signed-by-tool.*Merge branch/s);
});
