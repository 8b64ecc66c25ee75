// A run's result, its errors and its idle timeout.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { assertExcludes, fails, lines, pick, withEnoughTime } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit, count, emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const result = (value) => ({ type: "result", result: value });

test("a run reports its output, commits and what the stream said", async (s) => {
  const usage = {
    inputTokens: 1,
    cacheCreationInputTokens: 2,
    cacheReadInputTokens: 3,
    outputTokens: 4,
  };
  const contextWindow = { tokens: 6, limit: 200_000 };
  const stream = emit(
    { type: "session_id", sessionId: "abc" },
    { type: "usage", usage },
    { type: "context_window", contextWindow },
    result("draft"),
    result("final"),
  );
  const {
    resume,
    fork,
    logFilePath,
    runId: _,
    ...data
  } = await run(job(`${commit("a")}; ${stream}`));

  assert.deepEqual(data, {
    iterations: [{ sessionId: "abc", sessionFilePath: undefined, usage, contextWindow }],
    completionSignal: undefined,
    stdout: "final",
    totalUsage: usage,
    costUsd: undefined,
    commits: [{ sha: s.git("rev-parse", "HEAD") }],
    branch: "main",
    preservedWorktreePath: undefined,
  });
  assert.deepEqual([typeof resume, typeof fork], ["function", "function"]);
  assert.equal(logFilePath, `${s.repo}/.sandcastle/logs/main.log`);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("a failed run's error is a real class that carries the work so far", async (s) => {
  const script = `${count(s.file("n"))}; ${emit({ type: "session_id", sessionId: "id" })}
    if [ $n = 1 ]; then ${commit("first")}; else touch draft; echo broke >&2; exit 3; fi`;
  const running = run(job(script, { ...onBranch("work"), maxIterations: 3 }));
  const error = await fails(running, "AgentError", "exited with code 3", "broke");

  assert.ok(error instanceof Error);
  assert.deepEqual(pick(error, "_tag", "name", "branch", "sessionId", "preservedWorktreePath"), {
    _tag: "AgentError",
    name: "(FiberFailure) AgentError",
    branch: "work",
    sessionId: "id",
    preservedWorktreePath: `${s.repo}/.sandcastle/worktrees/work`,
  });
  assert.deepEqual(s.subjects(error.commits), ["first"]);
  assert.equal(error.iterations[0].sessionId, "id");
  assert.ok(s.exists(error.preservedWorktreePath, "draft"));
});

test("a failed agent's commits are kept on a branch and not merged", async (s) => {
  const error = await fails(run(job(`${commit("half")}; exit 1`, mergeToHead)), "AgentError");
  assert.deepEqual(s.log(), ["initial"]);
  assert.deepEqual(
    s.branches("sandcastle").map((branch) => s.log(branch)),
    [["initial", "half"]],
  );
  assert.deepEqual(s.subjects(error.commits), ["half"]);
});

test("a failure is explained by stderr, the error event, the result or the last lines", async () => {
  const failed = (script, ...phrases) => fails(run(job(script)), "AgentError", ...phrases);
  const event = emit({ type: "error", message: "from event" });
  await failed(`${event}; echo from stderr >&2; exit 1`, "from stderr");
  await failed(`${event}; exit 1`, "from event");
  await failed(`${emit(result("from result"))}; exit 1`, "from result");
  await failed(event, "reported an error", "from event");
  const { message } = await failed("seq -f 'line %02g' 30; exit 1", "line 11", "line 30");
  assertExcludes(message, "line 10");
});

test("an agent killed by a signal has failed", async () => {
  await fails(run(job("kill -KILL $$")), "AgentError", "exited with code 137");
});

test("an agent may exit without reading a large prompt", async () => {
  const done = await run(job("echo bye", { prompt: "x".repeat(4_000_000) }));
  assert.equal(done.stdout, "bye");
});

test("lines on stdout restart the idle timeout", () =>
  withEnoughTime(async (timeoutMs) => {
    // Fifteen lines, which together take one and a half timeouts.
    const script = `for i in $(seq 15); do echo $i; sleep ${timeoutMs / 10_000}; done`;
    try {
      const { stdout } = await run(job(script, { idleTimeoutSeconds: timeoutMs / 1000 }));
      assert.equal(lines(stdout).length, 15);
      return true;
    } catch (error) {
      if (error._tag === "AgentIdleTimeoutError") return false;
      throw error;
    }
  }));

test("lines on stderr do not restart the idle timeout", async () => {
  const running = run(job("while :; do echo busy >&2; sleep 0.1; done", { idleTimeoutSeconds: 1 }));
  const error = await fails(running, "AgentIdleTimeoutError", "Agent idle for 1 second");
  assert.equal(error.timeoutMs, 1000);
});

test("Infinity is a valid timeout", async () => {
  const options = {
    idleTimeoutSeconds: Infinity,
    completionTimeoutSeconds: Infinity,
    timeouts: { gitSetupMs: Infinity, mergeToHostMs: Infinity },
  };
  assert.equal((await run(job("sleep 0.1; echo ok", { ...options, ...mergeToHead }))).stdout, "ok");
});
