// `sandcastle ps`, `logs` and `stop`, beside runs of another process.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertExcludes, assertIncludes, pick, rejection, until } from "../support/assertions.mjs";
import { cliFails, cliSucceeds, confinedCli, confinedEnv, ps } from "../support/cli/confined.mjs";
import { startCli } from "../support/cli/spawn.mjs";
import { container, containers, withEngine } from "../support/sandboxes/docker.mjs";
import { startScript } from "../support/script.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const on = (branch) => ({ branchStrategy: { type: "branch", branch } });

/** Starts a run in this process, and aborts it when the test ends. */
function start(s, script, options) {
  const stopper = new AbortController();
  const agent = shellAgent(script);
  const call = run({
    agent,
    sandbox: noSandbox(),
    prompt: "go",
    signal: stopper.signal,
    ...options,
  });
  const settled = call.catch(() => {});
  s.defer(() => {
    stopper.abort();
    return settled;
  });
  return call;
}

const statusPath = (s, id) => join(s.repo, ".git/sandcastle/runs", `${id}.json`);

test("each command says when there is no repository", async (s) => {
  for (const args of [["ps"], ["logs"], ["stop", "a"], ["clean"], ["interactive"]]) {
    assertIncludes(await cliFails(s, args, { cwd: s.home }), "is not in a git repository");
  }
});

test("error messages have no control codes", async (s) => {
  fs.mkdirSync(join(s.home, "a\x1b[2J\x07b"));
  const stderr = await cliFails(s, ["ps"], { cwd: join(s.home, "a\x1b[2J\x07b") });
  assertIncludes(stderr, `${s.home}/ab is not in`);
});

test("in a repository with no runs, the commands show nothing and write nothing", async (s) => {
  assert.equal(await cliSucceeds(s, ["ps"]), "No live runs.\n");
  assert.deepEqual(await ps(s), { version: 1, runs: [], dead: [], worktrees: [], sandboxes: [] });
  assertIncludes(await cliFails(s, ["logs"]), "has no log");
  assertIncludes(await cliFails(s, ["stop", "a"]), 'No live run has the id or name "a"');
  assert.equal(await cliSucceeds(s, ["clean", "--dry-run"]), "Nothing to remove.\n");
  assert.ok(!s.exists(".git/sandcastle") && !s.exists(".sandcastle"));
});

test("ps shows live runs and kept worktrees, from any folder of any working tree", async (s) => {
  await start(s, "echo x >draft", on("kept"));
  const gate = s.gate();
  await gate.reached(start(s, gate.wait, { name: "fixer", maxIterations: 3, ...on("fix") }));
  s.git("worktree", "add", "-q", s.file("linked"));
  s.write("deep/er/file", "");
  const kept = join(s.repo, ".sandcastle/worktrees/kept");

  for (const cwd of [join(s.repo, "deep/er"), s.file("linked"), kept]) {
    const { runs, worktrees } = await ps(s, { cwd });
    assert.deepEqual(
      runs.map((it) => pick(it, "name", "branch", "sandbox", "iteration", "phase", "pid")),
      [
        {
          name: "fixer",
          branch: "fix",
          sandbox: "no-sandbox",
          iteration: 1,
          phase: "working",
          pid: process.pid,
        },
      ],
    );
    assert.deepEqual(worktrees, [
      { path: kept, branch: "kept", inUse: false, reason: "it has uncommitted changes" },
    ]);
  }
  const table = await cliSucceeds(s, ["ps"]);
  assert.match(
    table,
    /^[0-9a-f]{8} +fixer +fix +no-sandbox +1\/3 +\d+[sm] +\d+[sm] ago +working$/m,
  );
  assertIncludes(table, "\n.sandcastle/worktrees/kept\n  on kept: it has uncommitted changes\n");
  assertExcludes(table, "\x1b");
});

test("ps shows each phase, strips control codes and skips a corrupt status file", async (s) => {
  const gate = s.gate();
  const name = "a\x1b[2J\u009b\nb";
  await gate.reached(start(s, gate.wait, { name }));
  const json = await cliSucceeds(s, ["ps", "--json"]);
  const [{ id, ...card }] = JSON.parse(json).runs;
  assert.equal(card.name, name);
  assertExcludes(json, "\x1b", "\u009b");
  s.write(statusPath(s, "junk"), "{\0");
  s.write(statusPath(s, "later"), JSON.stringify({ ...card, id: "later", version: 2 }));

  const show = (change) => {
    s.write(statusPath(s, id), JSON.stringify({ version: 1, id, ...card, ...change }));
    return cliSucceeds(s, ["ps"], { env: { TZ: "UTC" } });
  };
  const table = await show({
    phase: "waiting",
    reason: "limit\x07",
    until: "2999-01-02T03:04:00Z",
  });
  assertIncludes(
    table,
    "a?[2J??b",
    " waiting\n",
    `${id} waits until 2999-01-02 03:04 (`,
    ": limit?\n",
  );
  assertExcludes(table, "died");
  for (const phase of ["verifying", "landing"])
    assertIncludes(await show({ phase }), ` ${phase}\n`);
});

test("stop aborts one run, says where its work is, and lets its siblings go on", async (s) => {
  const gates = [s.gate("a"), s.gate("b")];
  const script = (gate) => `${commit("done")}; echo x >draft; ${gate.wait}`;
  const [first, second] = gates.map((gate, at) =>
    start(s, script(gate), { name: "twin", ...on(`b${at}`) }),
  );
  await Promise.all([gates[0].reached(first), gates[1].reached(second)]);
  const ids = Object.fromEntries((await ps(s)).runs.map(({ branch, id }) => [branch, id]));
  for (const args of [["stop", "twin"], ["logs", "twin"], ["logs"]]) {
    assertIncludes(await cliFails(s, args), "2 live runs", ids.b0, ids.b1);
  }

  assert.equal(
    await cliSucceeds(s, ["stop", ids.b0]),
    `Stopped ${ids.b0} (twin).
  Branch:   b0 (1 commit ahead of main)
  Worktree: .sandcastle/worktrees/b0 (it has uncommitted changes)
  Log:      .sandcastle/logs/b0-twin.log
`,
  );
  assert.deepEqual(fs.readdirSync(".git/sandcastle/runs"), [`${ids.b1}.json`]);
  const error = await rejection(first);
  assert.equal(error.name, "AbortError");
  assertIncludes(error.message, "sandcastle stop");
  assert.equal(s.read(error.preservedWorktreePath, "draft"), "x\n");
  gates[1].open();
  assert.deepEqual(s.subjects((await second).commits), ["done"]);
});

test("stop returns only once the container is gone", withEngine, async (s) => {
  const gate = s.gate();
  const call = start(s, gate.wait, { name: "boxed", sandbox: container(s) });
  await gate.reached(call);
  const { runs, sandboxes } = await ps(s);
  assert.deepEqual([[runs[0].sandboxId], sandboxes], [containers(s), []]);
  assertIncludes(await cliSucceeds(s, ["stop", "boxed"]), `Checkout: ${s.repo}\n`);
  assert.deepEqual(containers(s), []);
  assert.equal((await rejection(call)).name, "AbortError");
});

test("a queued run can be stopped, or followed from its start to its end", async (s) => {
  const gate = s.gate();
  await gate.reached(start(s, gate.wait, { maxParallel: 1 }));
  const toStop = start(s, "true", { name: "doomed", maxParallel: 1 });
  const next = start(s, "echo my turn", { name: "next", maxParallel: 1 });
  await until("three runs", async () => (await ps(s)).runs.length === 3);
  assertIncludes(await cliSucceeds(s, ["stop", "doomed"]), "still queued");
  assert.equal((await rejection(toStop)).name, "AbortError");
  assertIncludes(await cliFails(s, ["logs", "next"]), "is queued");

  const follower = startCli(s, ["logs", "-f", "next"], { env: confinedEnv(s) });
  await until("the follower to wait", () => follower.text.stderr.includes("Waiting for"));
  // The hardest case: `logs -f` never sees the run in its working phase.
  follower.child.kill("SIGSTOP");
  gate.open();
  const { logFilePath } = await next;
  follower.child.kill("SIGCONT");
  assert.deepEqual(pick(await follower.ended, "code", "stdout"), {
    code: 0,
    stdout: s.read(logFilePath),
  });
});

test("stop times out on a suspended process, and an interrupted run leaves no status file", async (s) => {
  const gate = s.gate();
  const main = ({ run, shellAgent, noSandbox }, wait) =>
    Promise.allSettled(
      ["a", "b"].map((name) =>
        run({ agent: shellAgent(wait), sandbox: noSandbox(), prompt: "go", name }),
      ),
    );
  const script = startScript(s, main, gate.wait);
  await until("two runs", async () => (await ps(s)).runs.length === 2);
  script.child.kill("SIGSTOP");
  assertIncludes(
    await cliFails(s, ["stop", "a", "--timeout", "0"]),
    `${script.child.pid}, is suspended`,
  );
  script.child.kill("SIGCONT");
  await until("the request to be heard", async () => (await ps(s)).runs.length === 1);
  script.child.kill("SIGINT");
  await script.ended;
  assert.deepEqual(fs.readdirSync(".git/sandcastle/runs"), []);
});

test("logs -f prints a live log as it grows, without control codes", async (s) => {
  const gate = s.gate();
  const call = start(s, String.raw`printf '\033[31mred\033[0m\a\n'; ${gate.wait}; echo last`);
  await gate.reached(call);
  const follower = startCli(s, ["logs", "-f"], { env: confinedEnv(s) });
  await until("the first words", () => follower.text.stdout.includes("\nred\n"));
  gate.open();
  const { code, stdout } = await follower.ended;
  assert.equal(code, 0);
  assertIncludes(stdout, "last\n", "Run complete");
  assertExcludes(stdout, "\x1b", "\x07");
});

test("logs finds a finished run by its name or branch, or else takes the latest", async (s) => {
  const first = await start(s, "echo one", { name: "My Task", ...on("feat/x") });
  const second = await start(s, "echo two", { name: "other" });
  fs.utimesSync(first.logFilePath, 1, 1);
  s.git("worktree", "add", "-q", s.file("linked"));
  for (const [args, { logFilePath }] of [
    [["My Task"], first],
    [["-f", "feat/x"], first],
    [[], second],
  ]) {
    const { stdout, stderr } = await confinedCli(s, ["logs", ...args], { cwd: s.file("linked") });
    assert.deepEqual([stdout, stderr], [s.read(logFilePath), `${logFilePath}:\n`]);
  }
  s.write(".sandcastle/logs/main-short.log", "1\n2\n3");
  assert.equal(await cliSucceeds(s, ["logs", "-n2", "short"]), "2\n3");
  fs.symlinkSync(s.write(s.file("private"), "secret"), ".sandcastle/logs/main-link.log");
  assertIncludes(await cliFails(s, ["logs", "link"]), "no log in .sandcastle/logs");
});

test("logs says where to look when a run logs to stdout", async (s) => {
  const gate = s.gate();
  const main = ({ run, shellAgent, noSandbox }, wait) =>
    run({
      agent: shellAgent(wait),
      sandbox: noSandbox(),
      prompt: "go",
      logging: { type: "stdout" },
    });
  const script = startScript(s, main, gate.wait);
  await gate.reached(script.succeeded);
  assertIncludes(await cliFails(s, ["logs"]), `stdout of its own process, ${script.child.pid}`);
  gate.open();
  await script.succeeded;
});
