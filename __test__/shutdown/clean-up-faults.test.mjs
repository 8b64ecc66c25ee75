// Clean-up despite unreadable files, a truncated file, non-UTF-8 names and Plug'n'Play installs.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { until } from "../support/assertions.mjs";
import { MAIN } from "../support/cli/spawn.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";
import { prefix, unprivileged } from "../support/unprivileged.mjs";

const runUnprivileged = (s, script) =>
  runScript(s, ({ run, job, mergeToHead }, script) => run(job(script, mergeToHead)), script, {
    prefix,
  });

for (const [what, script] of [
  ["a new folder", "mkdir out; touch out/draft; chmod 0 out"],
  ["a tracked folder", "echo edit >out/file; chmod 400 out"],
]) {
  test(`work in ${what} that can't be read keeps the worktree`, unprivileged, async (s) => {
    if (what === "a tracked folder") s.commit("out/file");
    const { stderr } = await runUnprivileged(s, script);
    fs.chmodSync(join(s.worktrees()[0], "out"), 0o700);
    assert.match(stderr, /Because: .*out.*Permission denied/);
  });
}

test("clean --save keeps a file that it can list but not reach", unprivileged, async (s) => {
  await runUnprivileged(s, "mkdir out; echo work >out/draft; chmod 400 out");
  const [out] = s.worktrees().map((worktree) => join(worktree, "out"));
  const [file, ...args] = [...prefix, process.execPath, MAIN, "clean", "--save"];
  const { status, stderr } = spawnSync(file, args, { encoding: "utf8" });
  fs.chmodSync(out, 0o700);
  assert.deepEqual([status, s.read(out, "draft")], [1, "work\n"]);
  assert.match(stderr, /out\/draft: Permission denied/);
});

test("ignored folders go with their worktree, whatever their mode", unprivileged, async (s) => {
  s.commit(".gitignore", "cache/\n");
  await runUnprivileged(
    s,
    "mkdir -p cache/a/b; touch cache/a/b/f; chmod 0 cache/a/b cache/a cache",
  );
  assert.deepEqual(fs.readdirSync(".sandcastle/worktrees"), [".gitignore"]);
});

test("a truncated .gitignore of Sandcastle's is repaired, and the user's is left alone", async (s) => {
  s.write(".sandcastle/logs/.gitignore", "\0\0");
  s.write(".sandcastle/worktrees/.gitignore", "");
  await run(job("touch draft", mergeToHead));
  assert.deepEqual(s.status(), []);
  s.write(".sandcastle/logs/.gitignore", "*.log\n");
  await run(job("true"));
  assert.equal(s.read(".sandcastle/logs/.gitignore"), "*.log\n");
});

test("a name that isn't UTF-8 stops no clean-up after a SIGKILL", {
  needs: [needsBwrap],
}, async (s) => {
  fs.mkdirSync(".sandcastle");
  const odd = Buffer.concat([Buffer.from(join(s.repo, ".sandcastle/link")), Buffer.from([0xe9])]);
  fs.symlinkSync("mine", odd);
  const [processes, planted] = [processTree(s), join(s.repo, ".sandcastle/planted")];
  const main = async ({ run, job }, { url, hook, script }) => {
    const hooks = { host: { onWorktreeReady: [{ command: hook }] } };
    await run(job(script, { hooks, sandbox: (await import(url)).bwrap() }));
  };
  const url = import.meta.resolve("@ai-hero/sandcastle/sandboxes/bwrap");
  const script = `ln -s /etc ${planted}; sleep 300`;
  const node = startScript(s, main, { url, hook: processes.start, script });
  await s.appears(planted, node.succeeded);
  node.child.kill("SIGKILL");
  await until("the sweep", () => !s.exists(planted) && processes.aliveOnHost().length === 0);
  assert.equal(fs.readlinkSync(odd), "mine");
});

test("under Plug'n'Play the sweeper gets Yarn's loader, and no other preload", async (s) => {
  const note = (name) =>
    `require("fs").appendFileSync("${s.file(name)}", process.argv[1] + "\\n");`;
  const runtime = s.write(
    s.file(".pnp.cjs"),
    `${note("yarn")} process.versions.pnp = "3";
    const modules = require("module"), resolve = modules._resolveFilename;
    modules._resolveFilename = (name, ...rest) => (name === "pnpapi" ? __filename : resolve(name, ...rest));`,
  );
  process.env.NODE_OPTIONS = `-r ${runtime} -r ${s.write(s.file("other.cjs"), note("other"))}`;
  const processes = processTree(s);
  const node = startScript(s, ({ run, job }, { hang }) => run(job(hang)), processes);
  await processes.started(node.succeeded);
  node.child.kill("SIGKILL");
  await until("the sweep", () => processes.aliveOnHost().length === 0);
  const loaded = ["yarn", "other"].map((name) => s.read(s.file(name)).includes("sweeper.js"));
  assert.deepEqual(loaded, [true, false]);
});
