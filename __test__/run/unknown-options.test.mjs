// Warnings for unknown options.
import assert from "node:assert/strict";
import { mock } from "node:test";
import * as sandcastle from "@ai-hero/sandcastle";
import { daytona } from "@ai-hero/sandcastle/sandboxes/daytona";
import { kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import { podman } from "@ai-hero/sandcastle/sandboxes/podman";
import { vercel } from "@ai-hero/sandcastle/sandboxes/vercel";
import { createLocalTransport, defineApprovalTask } from "@ai-hero/sandcastle/workflow";
import { assertIncludes, rejection } from "../support/assertions.mjs";
import { openSandbox, openWorktree } from "../support/entry-points.mjs";
import { job, mergeToHead, sandboxJob } from "../support/jobs.mjs";
import { runScript } from "../support/script.mjs";
import { shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import { answerTo, asking, start, task } from "../support/workflows.mjs";

const { claudeCode, codex, docker, noSandbox, Output, run } = sandcastle;

/** The warnings that `action` gives, each as `<callee> <option> <offers>`. */
async function warnings(action) {
  const { mock: printed } = mock.method(console, "error", () => {});
  try {
    await action();
  } finally {
    printed.restore();
  }
  const pattern = /`(.+?)` is not an option of (\S+), and is ignored\.(?: Did you mean (.*)\?)?/;
  return printed.calls
    .map((call) => pattern.exec(call.arguments[0]))
    .filter(Boolean)
    .map(([, option, callee, offers = ""]) =>
      `${callee} ${option} ${offers.replaceAll("`", "")}`.trim(),
    );
}

test("run() names each unknown option, at any depth, and still runs", async () => {
  const options = {
    prompt: "<x>",
    verfy: { command: "false" },
    colour: "blue",
    timeoutSeconds: 5,
    unset: undefined,
    branchStrategy: { type: "branch", branch: "work", basebranch: "main" },
    verify: { command: "true", maxRepair: 1 },
    retry: { attempts: 1, maxWait: 1 },
    timeouts: { gitSetup: 1 },
    logging: { type: "file", path: "log", verbos: true },
    output: Output.string({ tag: "x", maxRetrys: 1 }),
    hooks: { onSandboxReady: [], host: { onWorktreeReady: [{ command: "true", timeout: 1 }] } },
  };
  const output = await warnings(async () => {
    assert.equal((await run(job("echo '<x>ok</x>'", options))).output, "ok");
  });
  assert.deepEqual(output, [
    "run() verfy verify",
    "run() colour",
    "run() timeoutSeconds idleTimeoutSeconds",
    "run() branchStrategy.basebranch branchStrategy.baseBranch",
    "run() hooks.onSandboxReady hooks.host.onSandboxReady or hooks.sandbox.onSandboxReady",
    "run() hooks.host.onWorktreeReady[0].timeout hooks.host.onWorktreeReady[0].timeoutMs",
    "run() logging.verbos logging.verbose",
    "run() output.maxRetrys output.maxRetries",
    "run() retry.maxWait retry.maxWaitSeconds",
    "run() timeouts.gitSetup timeouts.gitSetupMs",
    "run() verify.maxRepair verify.maxRepairs",
  ]);
});

test("handles warn of unknown options", async (s) => {
  const output = await warnings(async () => {
    const sandbox = await openSandbox(s, noSandbox(), { hook: {} });
    await sandbox.run(sandboxJob("true", { singal: 1 }));
    await sandbox.exec("true", { cdw: "/" });
    await sandbox.close();
    await (await openWorktree(s)).run(job("true", { maxIteration: 2 }));
  });
  assert.deepEqual(output, [
    "createSandbox() hook hooks",
    "sandbox.run() singal signal",
    "sandbox.exec() cdw cwd",
    "worktree.run() maxIteration maxIterations",
  ]);
});

test("agent and sandbox factories warn of unknown options", async (s) => {
  const output = await warnings(() => {
    claudeCode("m", { efort: "low", sessionStorage: { hostProjectDir: "/" } });
    codex("m", { thinking: "low" });
    noSandbox(mergeToHead);
    docker({ image: "i", mounts: [{ hostPath: s.home, sandboxPath: "/m", readOnly: true }] });
    podman({ userNs: false });
    kubernetes({ imageName: "i", namspace: "n", podOverrides: { anything: { goes: 1 } } });
    vercel({ timout: 1, env: { A: "1" }, source: { type: "git", url: "u" } });
    daytona({ apikey: "k", create: { anything: 1 } });
  });
  assert.deepEqual(output, [
    "claudeCode() efort effort",
    "claudeCode() sessionStorage.hostProjectDir sessionStorage.hostProjectsDir",
    "codex() thinking",
    "noSandbox() branchStrategy",
    "docker() image imageName",
    "docker() mounts[0].readOnly mounts[0].readonly",
    "podman() userNs userns",
    "kubernetes() namspace namespace",
    "vercel() timout timeout",
    "daytona() apikey apiKey",
  ]);
});

test("workflows warn of unknown options, once for each definition", async () => {
  const output = await warnings(async () => {
    const first = task("a", ({ reportUsage }) => reportUsage({ inputs: 1 }), {
      retry: { attempts: 1, delay: 1 },
    });
    defineApprovalTask({ key: "b", prompt: "?", actors: ["ada"], afer: [first] });
    createLocalTransport({ directory: ".", dir: "." });
    await start([first], { concurency: 2, checkpoint: { runId: "r", verson: "1" } });
  });
  assert.deepEqual(output, [
    "defineTask() retry.delay retry.delayMs",
    "defineApprovalTask() afer after",
    "createLocalTransport() dir directory",
    "start() concurency concurrency",
    "start() checkpoint.verson checkpoint.version",
    "reportUsage() usage.inputs usage.input",
  ]);
});

test("an error for a missing option names only that option's misspelling", async () => {
  const options = { verify: { comand: "true", maxRepairs: 1 } };
  const output = await warnings(() => rejection(run(job("true", options))));
  assert.deepEqual(output, ["run() verify.comand verify.command"]);
});

test("providers, agents, variables and replies may have any members", async (s) => {
  const output = await warnings(async () => {
    await run({
      agent: shellAgent("true", { mine: 1 }),
      sandbox: { ...noSandbox(), mine: 1 },
      promptFile: s.write("p.md", "{{A}}"),
      promptArgs: { A: 1 },
      env: { B: "1" },
      signal: new AbortController().signal,
      verify: false,
    });
    const first = task("first");
    const tasks = [first, asking("ask", [{ question: "?" }], { after: [first] })];
    const asked = await start(tasks);
    await start(tasks, { answers: [{ ...asked.inputRequests[0], ...answerTo(asked, "yes") }] });
  });
  assert.deepEqual(output, []);
});

test("a script that ends at once still gets its warning", async (s) => {
  const { stderr } = await runScript(s, ({ docker }) => void docker({ netwrok: "n" }));
  assertIncludes(stderr, "`netwrok`", "`network`");
});
