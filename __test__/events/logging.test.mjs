// The log file, stdout logging and `onAgentStreamEvent`.
import assert from "node:assert/strict";
import { basename } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { run } from "@ai-hero/sandcastle";
import {
  assertExcludes,
  assertIncludes,
  assertInOrder,
  fails,
  lines,
  until,
} from "../support/assertions.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { runScript } from "../support/script.mjs";
import { COMPLETE, commit, emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const toFile = (s, extra) => ({
  logging: { type: "file", path: s.file("logs/run.log"), ...extra },
});
const logOf = (s) => s.read(s.file("logs/run.log"));
const toolCall = { type: "tool_call", name: "Bash", args: "npm test" };

test("the log records the whole run in plain text", async (s) => {
  const stream = emit(
    { type: "text", text: "Thinking" },
    toolCall,
    { type: "context_window", contextWindow: { tokens: 46_001, limit: 200_999 } },
    { type: "result", result: COMPLETE },
  );
  await run(
    job(`${commit("a")}; ${stream}`, {
      ...mergeToHead,
      ...toFile(s),
      name: "Fixer",
      maxIterations: 3,
      promptFile: s.write(s.file("prompt.md"), "!`echo 123456789`"),
      hooks: {
        host: { onSandboxReady: [{ command: "true host" }] },
        sandbox: { onSandboxReady: [{ command: "true sandbox" }] },
      },
    }),
  );
  const log = logOf(s)
    .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/, "TIME")
    .replace(/\d{8}-\d{6}-[0-9a-f]{6}/, "STAMP")
    .replaceAll(/\(\d+\.\ds\)/g, "(Ns)");

  assert.deepEqual(log.split("\n"), [
    "",
    "--- Run started: TIME ---",
    "Sandcastle Run",
    "  Agent: Fixer",
    "  Sandbox: no-sandbox",
    "  Max iterations: 3",
    "  Branch: sandcastle/fixer/STAMP",
    "Iteration 1/3",
    "Setting up sandbox",
    "  true sandbox",
    "  [host] true host",
    "Setting up sandbox done (Ns)",
    "Expanding shell expressions",
    "  echo 123456789 → ~3 tokens",
    "Expanding shell expressions done (Ns)",
    "Agent started",
    "Thinking",
    "Bash(npm test)",
    "Agent stopped",
    "Merging to main",
    "Merging to main done (Ns)",
    "Collecting commits",
    "Collecting commits done (Ns)",
    "Agent signaled completion after 1 iteration(s).",
    "Run complete: agent finished after 1 iteration(s).",
    "Context window: 47k / 200k",
    "",
  ]);
});

test("the default log is named after the branch and the run", async (s) => {
  const nameOf = async (options) => basename((await run(job("true", options))).logFilePath);
  assert.equal(await nameOf({ ...onBranch("a/b"), name: "My Run.1" }), "a-b-my-run.1.log");
  assert.match(await nameOf(mergeToHead), /^main-sandcastle-\d{8}-\d{6}-[0-9a-f]{6}\.log$/);
  assert.deepEqual(s.status(), []);
});

test("runs append, and a failure is logged before the call rejects", async (s) => {
  await run(job("echo one", toFile(s)));
  await fails(run(job("echo two; echo broke >&2; exit 2", toFile(s))), "AgentError");
  assertInOrder(logOf(s), [
    "Run started",
    "one\n",
    "Reached max iterations (1).",
    "Run started",
    "two\n",
    "Agent invocation failed: shell exited with code 2",
    "broke",
  ]);
});

test("a burst reaches the log and the callback in order", async (s) => {
  const events = [];
  const onAgentStreamEvent = (event) => events.push(event);
  const call = JSON.stringify({ type: "tool_call", name: "Step", args: "&" });
  const script = `seq 1000 | sed 's/.*/text &\\\n${call}/'`;
  await run(job(script, toFile(s, { onAgentStreamEvent })));

  const expected = Array.from({ length: 1000 }, (_, n) => [
    `text ${n + 1}`,
    `Step(${n + 1})`,
  ]).flat();
  assert.deepEqual(
    lines(logOf(s)).filter((line) => /^(text |Step\()/.test(line)),
    expected,
  );
  assert.deepEqual(
    events
      .filter(({ type }) => type !== "raw")
      .map((event) => event.message?.trim() ?? `${event.name}(${event.formattedArgs})`),
    expected,
  );
});

test("stream events are of three kinds, with their iteration and time", async (s) => {
  const events = [];
  const onAgentStreamEvent = (event) => {
    events.push({ ...event, timestamp: event.timestamp instanceof Date });
    throw new Error("harmless");
  };
  const session = { type: "session_id", sessionId: "id" };
  const script = `echo hi; ${emit(toolCall, session)}`;
  await run(job(script, { ...toFile(s, { onAgentStreamEvent }), maxIterations: 2 }));

  const each = [
    { type: "raw", line: "hi" },
    { type: "text", message: "hi\n" },
    { type: "raw", line: JSON.stringify(toolCall) },
    { type: "toolCall", name: "Bash", formattedArgs: "npm test" },
    { type: "raw", line: JSON.stringify(session) },
  ];
  assert.deepEqual(
    events,
    [1, 2].flatMap((iteration) => each.map((event) => ({ ...event, iteration, timestamp: true }))),
  );
});

test("unfinished text reaches the log while the agent works", async (s) => {
  const gate = s.gate();
  const running = run(job(`${emit({ type: "text", text: "half a" })}; ${gate.wait}`, toFile(s)));
  await gate.reached(running);
  await until("the text", () => logOf(s).includes("half a"));
  gate.open();
  await running;
  assertIncludes(logOf(s), "half a\nAgent stopped");
});

test("only a verbose log keeps raw lines", async (s) => {
  const script = emit({ type: "session_id", sessionId: "raw-only" });
  await run(job(script, toFile(s)));
  assertExcludes(logOf(s), "raw-only");
  await run(job(script, toFile(s, { verbose: true })));
  assertIncludes(logOf(s), '{"type":"session_id","sessionId":"raw-only"}\n');
});

test("an unused prompt argument is a warning in the log", async (s) => {
  const promptFile = s.write(s.file("prompt.md"), "no placeholders");
  await run(job("true", { promptFile, promptArgs: { SPARE: 1 }, ...toFile(s) }));
  assertInOrder(logOf(s), ["SPARE", "was provided but not referenced"]);
});

test("file mode prints only where the log is", async (s) => {
  const { stdout, stderr } = await runScript(s, ({ run, job }) => run(job("echo words")));
  assert.deepEqual(
    [lines(stripVTControlCharacters(stdout)), stderr],
    [["[Agent] Started on branch main", "  tail -f .sandcastle/logs/main.log"], ""],
  );
});

test("stdout mode prints from every entry point, in step with the script's own output", async (s) => {
  const { stdout } = await runScript(s, async (tools) => {
    const { run, createSandbox, createWorktree, noSandbox, job, onBranch } = tools;
    const sandbox = await createSandbox({ branch: "a", sandbox: noSandbox() });
    const worktree = await createWorktree(onBranch("b"));
    for (const [name, start] of Object.entries({ run, sandbox: sandbox.run, tree: worktree.run })) {
      console.log(`before ${name}`);
      await start(job(`echo from ${name}`, { logging: { type: "stdout" } }));
    }
    await Promise.all([sandbox.close(), worktree.close()]);
  });
  const names = ["run", "sandbox", "tree"];
  assertInOrder(
    stdout,
    names.flatMap((name) => [`before ${name}`, "Agent started", `from ${name}`, "Agent stopped"]),
  );
  assert.equal(s.exists(".sandcastle/logs"), false);
});
