// Why an agent failed, and `retry` after usage limits and overloads.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, pick, rejection, until } from "../support/assertions.mjs";
import { ps } from "../support/cli/confined.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch, sandboxJob } from "../support/jobs.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit, emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const failing = (message) => `${emit({ type: "error", message })}; echo noise >&2; exit 1`;
const OVERLOADED = 'API Error: 529 {"type":"error","error":{"type":"overloaded_error"}}';
const limitUntil = (seconds) => `Claude AI usage limit reached|${seconds}`;
const inSeconds = (seconds) => Math.ceil(Date.now() / 1000) + seconds;
const acts = emit({ type: "tool_call", name: "Bash", args: "work" });
const quickly = (attempts) => ({ retry: { attempts, maxWaitSeconds: 0.02 } });

test("an AgentError has a reason and the agent's own error, whatever is on stderr", async () => {
  const reset = inSeconds(3600);
  for (const [message, expected] of [
    [OVERLOADED, { reason: "overloaded", resetsAt: undefined }],
    [limitUntil(reset), { reason: "usage-limit", resetsAt: new Date(reset * 1000) }],
    ["Invalid API key · Please run /login", { reason: "auth", resetsAt: undefined }],
    ["The disk is full", { reason: "other", resetsAt: undefined }],
  ]) {
    const error = await fails(run(job(failing(message))), "AgentError", message, "noise");
    assert.deepEqual(pick(error, "reason", "resetsAt"), expected);
  }
  const inResult = `${emit({ type: "result", result: "no quota" })}; echo noise >&2; exit 1`;
  await fails(run(job(inResult)), "AgentError", "no quota", "noise");
});

test("a retry resumes the same session in the same worktree", async (s) => {
  const { agent, requests } = sequenceAgent([
    failing(OVERLOADED),
    `${acts}; ${commit("first")}; echo half >second; ${failing(OVERLOADED)}`,
    failing(OVERLOADED),
    "git add second && git commit -qm second",
  ]);
  const result = await run(job("", { agent, prompt: "the task", ...mergeToHead, ...quickly(4) }));

  assert.deepEqual(
    requests.map((ask) => ask.resumeSession),
    [undefined, "s1", "s1", "s1"],
  );
  assert.deepEqual(
    requests.map((ask) => ask.prompt === "the task"),
    [true, true, false, false],
  );
  assert.deepEqual(
    [s.subjects(result.commits), result.iterations.length],
    [["first", "second"], 1],
  );
  assertIncludes(s.read(result.logFilePath), "overloaded_error", "The API is overloaded. Waiting");
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});

test("an agent that can't resume gets its task again, on a handle too", async (s) => {
  const { agent, requests } = sequenceAgent([`${acts}; ${failing(OVERLOADED)}`, ":"], {
    canResume: false,
  });
  const sandbox = await openSandbox(s);
  await sandbox.run(sandboxJob("", { agent, ...quickly(2) }));
  assert.deepEqual(requests[1], requests[0]);
});

test("only usage limits and overloads are retried, up to retry.attempts", async () => {
  for (const [message, starts, phrase] of [
    [OVERLOADED, 3, "Gave up after 3 attempt(s)"],
    [limitUntil(inSeconds(3600)), 1, "further off than retry.maxWaitSeconds"],
    ["Invalid API key · Please run /login", 1, "Invalid API key"],
    ["The disk is full", 1, "disk"],
  ]) {
    const { agent, requests } = sequenceAgent(Array(5).fill(failing(message)));
    await fails(run(job("", { agent, ...quickly(3) })), "AgentError", phrase);
    assert.equal(requests.length, starts);
  }
});

test("waiting for a usage limit to reset does not count as idle", async (s) => {
  const [reset, at] = [inSeconds(2), s.file("at")];
  const { agent } = sequenceAgent([failing(limitUntil(reset)), `date +%s >${at}`]);
  await run(job("", { agent, retry: { attempts: 2 }, idleTimeoutSeconds: 2 }));
  assert.ok(Number(s.read(at)) >= reset);
});

test("a retry's wait shows in ps, comes after sync out, and can be aborted", async (s) => {
  const [reset, controller] = [inSeconds(3600), new AbortController()];
  const script = `${commit("early")}; ${failing(limitUntil(reset))}`;
  const { provider: sandbox } = isolatedProvider();
  const options = {
    sandbox,
    ...onBranch("topic"),
    retry: { attempts: 2 },
    signal: controller.signal,
  };
  const running = run(job(script, options));
  const listed = await until("the wait", async () => {
    const { runs } = await ps(s);
    return runs.find((run) => run.phase === "waiting");
  });
  assert.equal(listed.reason, "usage-limit");
  assert.ok(new Date(listed.until) >= new Date(reset * 1000));
  assert.deepEqual(s.log("topic"), ["initial", "early"]);

  controller.abort("enough");
  assert.equal(await rejection(running), "enough");
  assert.deepEqual(readdirSync(".git/sandcastle/runs"), []);
});
