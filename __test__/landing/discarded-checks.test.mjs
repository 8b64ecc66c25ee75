// The ignored files of a check that ran on top of work which then did not land.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { createWorktree } from "@ai-hero/sandcastle";
import { fails, until } from "../support/assertions.mjs";
import { mergeToHead, sandboxJob } from "../support/jobs.mjs";
import { enqueue, filesOf, gatedCheck, WAITING } from "../support/merge-queue.mjs";
import { PACKAGE } from "../support/package.mjs";
import { mountingProvider } from "../support/sandboxes/bind-mount.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine } from "../support/sandboxes/docker.mjs";
import { sandboxKinds } from "../support/sandboxes/kinds.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Lets the check of `bad` fail, and that of `next` pass. */
function discard(bad, next) {
  for (const waiting of [bad, next]) waiting.open();
  return Promise.all([next.done, fails(bad.done, "VerificationError")]);
}

for (const { where, needs, sandbox } of sandboxKinds) {
  test(`${where}: what was built from another run's work doesn't outlast it`, {
    needs,
  }, async (s) => {
    s.commit(".gitignore", "dist\n");
    const build = "[ ! -e bad ] || cp bad dist/; test -e dist/mine || exit";
    const check = { also: `${build}; [ -e bad ] || [ ! -e dist/bad ] || exit 1` };
    const bad = await enqueue(s, "bad");
    const script = `${commit("b")}; mkdir dist; touch dist/mine`;
    await discard(bad, await enqueue(s, "b", { sandbox: sandbox(s), script, check }));
    assert.deepEqual(filesOf(s, "main"), [".gitignore", "b"]);
  });

  test(`${where}: nor does it outlast an abort, on a handle`, { needs }, async (s) => {
    s.commit(".gitignore", "dist\n");
    const worktree = await s.open(createWorktree(mergeToHead));
    const handle = await s.open(worktree.createSandbox({ sandbox: sandbox(s) }));
    const [bad, stopper] = [await enqueue(s, "bad"), new AbortController()];
    const b = gatedCheck(s, "b", { also: "cp bad dist/" });
    const options = { verify: b.options.verify, signal: stopper.signal };
    const call = handle.run(sandboxJob(`${commit("b")}; mkdir dist; touch dist/mine`, options));
    await b.reached(call);
    stopper.abort(new Error("enough"));
    await assert.rejects(call, /enough/);
    assert.equal((await handle.exec("ls dist")).stdout, "mine\n");
    bad.open();
    await fails(bad.done, "VerificationError");
  });
}

for (const [where, needs, sandbox] of [
  [
    "docker",
    [needsEngine],
    (s, hostPath) => container(s, { mounts: [{ hostPath, sandboxPath: "my data" }] }),
  ],
  ["custom", [needsBwrap], (s, hostPath) => mountingProvider(s.shared, { "my data": hostPath })],
]) {
  test(`${where}: what appears in a mount stays`, { needs }, async (s) => {
    const data = `${s.home}/data`;
    s.commit(".gitignore", "my data\n");
    s.write(`${data}/old`, "");
    const [bad, b] = [
      await enqueue(s, "bad"),
      await enqueue(s, "b", { sandbox: sandbox(s, data) }),
    ];
    s.write(`${data}/new`, "");
    await discard(bad, b);
    assert.deepEqual(readdirSync(data), ["new", "old"]);
  });
}

test("what appears after the check has ended stays", async (s) => {
  s.commit(".gitignore", "local\n");
  const check = { also: "[ -e bad ] || [ -e local ] || exit" };
  const [bad, b] = [await enqueue(s, "bad"), await enqueue(s, "b", { check })];
  b.open();
  await b.said(WAITING);
  s.write(`${s.worktrees().find((it) => s.exists(it, "b"))}/local`, "mine");
  await discard(bad, b);
  assert.deepEqual(b.verdicts(), [true]);
});

/** `build` runs as b's agent, on top of `work` and a run that fails, and then on top of `work` alone. */
async function assertBuildsAgain(s, work, build) {
  const a = await enqueue(s, "a", { script: `${work} && git add . && git commit -qm a` });
  const bad = await enqueue(s, "bad");
  const check = { also: `{ ${build}; } || exit` };
  const b = await enqueue(s, "b", { script: `${build}; ${commit("b")}`, check });
  for (const waiting of [bad, b]) waiting.open();
  await until("b to pass over bad", () => b.checks().length === 2);
  a.open();
  await Promise.all([a.done, discard(bad, b)]);
  assert.deepEqual(b.verdicts(), [true]);
}

test("npm's upgrade of a package stays whole", { timeout: 120_000 }, async (s) => {
  s.commit(".gitignore", "node_modules\n");
  s.commit("package.json", "{}");
  for (const version of [1, 2]) {
    const manifest = { name: "dep", version: `${version}.0.0` };
    s.write(`${s.home}/package/package.json`, JSON.stringify(manifest));
    s.write(`${s.home}/package/index.js`, `require("./part-${version}")`);
    s.write(`${s.home}/package/part-${version}.js`, "");
    execFileSync("tar", ["-czf", `dep-${version}.tgz`, "-C", s.home, "package"]);
  }
  const install = "npm install --offline --no-audit --no-update-notifier";
  execFileSync("sh", [
    "-c",
    `${install} --package-lock-only dep-1.tgz && git add . && git commit -qm deps`,
  ]);
  await assertBuildsAgain(s, `${install} dep-2.tgz`, `${install} --no-save && node -r dep -e 0`);
});

test("TypeScript writes again what it had built", { timeout: 120_000 }, async (s) => {
  const compilerOptions = {
    incremental: true,
    outDir: "dist",
    rootDir: "src",
    lib: ["es5"],
    types: [],
  };
  s.commit(".gitignore", "dist\n*.tsbuildinfo\n");
  s.commit("tsconfig.json", JSON.stringify({ compilerOptions }));
  s.commit("src/old.ts", "export {};");
  const build = `node ${PACKAGE}/node_modules/typescript/bin/tsc && [ $(ls dist | wc -l) = $(ls src | wc -l) ]`;
  await assertBuildsAgain(s, "cp src/old.ts src/new.ts", build);
});
