// Syncing commits, uncommitted work and sessions in and out of an isolated sandbox.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { createWorktree, interactive, run } from "@ai-hero/sandcastle";
import { fails, lines, rejection } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { job, onBranch, sandboxJob } from "../support/jobs.mjs";
import { isolatedJob, isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const AWKWARD_FILES = `
  printf 'a\\r\\nb\\r\\n' >"$1-crlf"; printf '\\000\\377\\001' >"$1-binary"; echo x >"$1 é 🏰"
  echo true >"$1-tool"; chmod +x "$1-tool"; mkdir "$1-dir"; ln -s ../README.md "$1-dir/link"`;

function assertAwkwardFiles(s, dir, prefix) {
  const path = (name) => join(dir, prefix + name);
  assert.deepEqual(
    {
      crlf: s.read(path("-crlf")),
      binary: [...fs.readFileSync(path("-binary"))],
      named: s.read(path(" é 🏰")),
      executable: (fs.statSync(path("-tool")).mode & 0o100) !== 0,
      link: fs.readlinkSync(path("-dir/link")),
    },
    {
      crlf: "a\r\nb\r\n",
      binary: [0, 255, 1],
      named: "x\n",
      executable: true,
      link: "../README.md",
    },
  );
}

for (const [kind, flags] of Object.entries({
  "SHA-1": [],
  "SHA-256": ["--object-format=sha256"],
})) {
  test(`commits sync out with their own SHAs, merges and empty ones too (${kind})`, async (s) => {
    const cwd = s.init(join(s.root, "other"), ...flags);
    const script = `set -e; base=$(git rev-parse HEAD); set -- kept; ${AWKWARD_FILES}
      git add .; git commit -qm '[WIP] files'; git commit -q --allow-empty -m empty
      git switch -qc side "$base"; ${commit("side")}; git switch -q -
      git merge -q --no-commit side 2>&1 >/dev/null; echo evil >evil; git add evil; git commit -qm merge
      git rev-list "$base..HEAD"`;
    const done = await run(isolatedJob(script, { cwd }));
    const made = lines(done.stdout).filter((line) => /^[0-9a-f]+$/.test(line));
    assert.deepEqual(done.commits.map(({ sha }) => sha).sort(), made.toSorted());
    assert.deepEqual([made.length, s.git("-C", cwd, "rev-parse", "HEAD")], [4, made[0]]);
    assertAwkwardFiles(s, cwd, "kept");
    assert.equal(s.read(cwd, "evil"), "evil\n");
    assert.equal(s.git("-C", cwd, "branch", "--format=%(refname:short)"), "main");
  });
}

test("uncommitted work syncs out unstaged, and syncs in again with the next run", async (s) => {
  s.commit("doomed");
  const script = `set -- new; ${AWKWARD_FILES}; rm doomed; echo edited >README.md; git add README.md
    git init -q nested; echo inner >nested/.file; touch .git/index.lock`;
  const kept = (await run(isolatedJob(script, onBranch("work")))).preservedWorktreePath;
  assertAwkwardFiles(s, kept, "new");
  assert.equal(s.read(kept, "nested/.file"), "inner\n");
  assert.deepEqual(lines(s.git("-C", kept, "status", "-suno")), [" M README.md", " D doomed"]);

  const next = await run(isolatedJob("git add -A && git commit -qm all", onBranch("work")));
  assert.equal(next.preservedWorktreePath, undefined);
  assert.equal(s.git("show", "work:README.md"), "edited");
});

test("a shallow clone goes in with its boundary, and its commits come back", async (s) => {
  s.commit("older");
  s.commit("newer");
  const cwd = join(s.root, "shallow");
  s.git("clone", "-q", "--depth=1", `file://${s.repo}`, cwd);
  for (const key of ["name", "email"]) s.git("-C", cwd, "config", `user.${key}`, "x");
  const done = await run(
    isolatedJob(`git log --format=%s && git fsck --no-dangling && ${commit("a")}`, { cwd }),
  );
  assert.deepEqual(lines(done.stdout), ["newer"]);
  assert.deepEqual(lines(s.git("-C", cwd, "log", "--format=%s")), ["a", "newer"]);
});

test("the host's other branches and tags are there to merge, whatever their names", async (s) => {
  s.git("switch", "-qc", "other");
  s.commit("theirs");
  s.git("tag", "-am", "note", "v1");
  s.git("switch", "-q", "main");
  const branch = "fix/$(false)'x";
  const script = "git merge -q origin/other && git describe && git branch --show-current";
  const done = await run(isolatedJob(script, onBranch(branch)));
  assert.deepEqual(
    [lines(done.stdout), s.log(branch)],
    [
      ["v1", branch],
      ["initial", "theirs"],
    ],
  );
});

test("what an agent did before it failed or was aborted is brought back", async (s) => {
  const work = `${commit("a")}; echo draft >draft`;
  const failed = await fails(run(isolatedJob(`${work}; exit 1`)), "AgentError");
  assert.deepEqual([s.subjects(failed.commits), s.log()], [["a"], ["initial"]]);
  assert.equal(s.read(failed.preservedWorktreePath, "draft"), "draft\n");

  const [gate, controller] = [s.gate(), new AbortController()];
  const running = run(
    isolatedJob(`${work}; ${gate.wait}`, { ...onBranch("b"), signal: controller.signal }),
  );
  await gate.reached(running);
  controller.abort("stop");
  assert.equal(await rejection(running), "stop");
  assert.deepEqual(
    [s.log("b"), s.read(".sandcastle/worktrees/b/draft")],
    [["initial", "a"], "draft\n"],
  );
});

test("commits on the sandbox's other branches are saved too", async (s) => {
  await run(isolatedJob(`git switch -qc idea; ${commit("idea")}; git switch -q -; ${commit("a")}`));
  const saved = s.branches("sandcastle").map((branch) => s.log(branch));
  assert.deepEqual([s.log(), saved], [["initial", "a"], [["initial", "idea"]]]);
});

test("an open sandbox can sync the same files repeatedly, and syncs once more at close", async (s) => {
  const open = await openSandbox(s, isolatedProvider().provider);
  await open.run(sandboxJob("echo one >draft"));
  s.write(join(open.worktreePath, "mine"), "the user's\n");
  s.git("-C", open.worktreePath, "commit", "-q", "--allow-empty", "-m", "by the user");
  await open.run(sandboxJob("echo two >>draft"));
  const done = await open.run(sandboxJob("git add draft && git commit -qm draft"));
  assert.ok(s.subjects(done.commits).includes("draft"));
  await open.exec(commit("late"));
  await open.close();
  assert.deepEqual(s.log("work").sort(), ["by the user", "draft", "initial", "late"]);
  assert.equal(s.git("show", "work:draft"), "one\ntwo");
  assert.equal(s.git("-C", open.worktreePath, "status", "-s"), "?? mine");
});

test("a worktree's copies reach each sandbox, and a subfolder is where the agent works", async (s) => {
  s.commit(".gitignore", "*.local\n");
  s.write("app/deps.local/lib", "copied\n");
  const options = { cwd: "app", copyToWorktree: ["deps.local", "absent"], ...onBranch("work") };
  const worktree = await s.open(createWorktree(options));
  const done = await worktree.run(isolatedJob(`cat deps.local/lib; ${commit("a")}`));
  assert.deepEqual([done.stdout.trim(), s.git("show", "work:app/a")], ["copied", "a"]);
});

test("a session is resumed in the next sandbox", async (s) => {
  const agent = fakeClaude(s, "echo answer");
  const first = await run(isolatedJob("", { agent }));
  const second = await first.resume("again");
  const { sessionId, sessionFilePath } = second.iterations[0];
  assert.equal(sessionId, first.iterations[0].sessionId);
  const cwds = lines(s.read(sessionFilePath)).map((line) => JSON.parse(line).cwd);
  assert.deepEqual([...new Set(cwds)], [s.repo]);
  assert.match(s.read(sessionFilePath), /work.*again/s);
});

test("interactive() tells the provider first, and lands the session's commits", async (s) => {
  const { provider, calls } = isolatedProvider(({ exec }) => ({
    interactiveExec: (argv, { cwd }) => exec(argv[2], { cwd }),
  }));
  await interactive(job(commit("a"), { sandbox: provider }));
  assert.deepEqual(
    [calls.create[0].interactive, s.log(), s.leftovers()],
    [true, ["initial", "a"], NO_LEFTOVERS],
  );
});

test("on a signal the work is fetched and the sandbox closed before the exit", async (s) => {
  const gate = s.gate();
  const main = async ({ run, job, isolatedProvider }, { script, closed, carriedOn }) => {
    const { writeFile } = await import("node:fs/promises");
    const { provider } = isolatedProvider(() => ({ close: () => writeFile(closed, "") }));
    await run(job(script, { sandbox: provider })).catch(() => {});
    await writeFile(carriedOn, "");
  };
  const [closed, carriedOn] = [s.file("closed"), s.file("carried-on")];
  const node = startScript(s, main, { script: `${commit("a")}; ${gate.wait}`, closed, carriedOn });
  await gate.reached(node.succeeded);
  node.child.kill("SIGTERM");
  assert.equal((await node.ended).code, 1);
  assert.deepEqual([s.exists(closed), s.exists(carriedOn)], [true, false]);
  assert.deepEqual(s.log(s.branches("sandcastle")[0]), ["initial", "a"]);
});
