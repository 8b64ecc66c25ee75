// The commands and stream parsers of the built-in agents other than Claude Code.
import assert from "node:assert/strict";
import { codex, copilot, cursor, opencode, pi, run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { job } from "../support/jobs.mjs";
import { emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const request = { prompt: "it's", dangerouslySkipPermissions: true };
const extraArgs = ["--x", "a b"];
const parse = (agent, line) => agent.parseStreamLine(JSON.stringify(line));

test("the text of each command is stable, since users edit it", () => {
  const text = (agent, forkSession) =>
    agent.buildPrintCommand({ ...request, resumeSession: "s", forkSession }).command;
  assert.deepEqual(
    [
      text(codex("m", { effort: "new", extraArgs })),
      text(codex("m", { approvalsReviewer: "auto_review" }), true),
      text(pi("m", { thinking: "off", extraArgs }), true),
      text(cursor("m", { extraArgs })),
      text(opencode("m", { variant: "v", agent: "a", extraArgs }), true),
      text(copilot("m", { effort: "low", extraArgs })),
    ],
    [
      `codex exec resume 's' --json --dangerously-bypass-approvals-and-sandbox --x 'a b' -m 'm' -c 'model_reasoning_effort="new"' -`,
      `codex exec fork 's' --json -c 'approval_policy="on-request"' -c 'sandbox_mode="danger-full-access"' -c 'approvals_reviewer="auto_review"' -m 'm' -`,
      "pi -p --mode json --model 'm' --thinking off --fork 's' --x 'a b'",
      "agent --print --output-format stream-json --x 'a b' --model 'm'  --force --resume='s' 'it'\\''s'",
      "opencode run --format json --x 'a b' --model 'm' --variant 'v' --agent 'a' --dangerously-skip-permissions --session 's' --fork 'it'\\''s'",
      "copilot -p 'it'\\''s' --output-format json --model 'm' --allow-all-tools --effort low --resume='s' --x 'a b'",
    ],
  );
});

test("only a prompt that argv can't carry moves to stdin", () => {
  for (const agent of [cursor("m"), opencode("m"), copilot("m")]) {
    const build = (prompt) => agent.buildPrintCommand({ ...request, prompt });
    assert.equal(build("x".repeat(100_000)).stdin, undefined);
    // Quoting makes each apostrophe four bytes.
    for (const prompt of ["---\na", "é".repeat(70_000), "'".repeat(40_000), "a\0b"]) {
      const { command, stdin } = build(prompt);
      assert.deepEqual([command.includes(prompt.slice(0, 3)), stdin === prompt], [false, true]);
    }
  }
});

test("an interactive prompt is never taken for an option", () => {
  assert.deepEqual(
    [codex, pi, cursor, opencode, copilot].map((make) =>
      make("m", { extraArgs: ["--x"] }).buildInteractiveArgs({ ...request, prompt: "-a" }),
    ),
    [
      ["codex", "--x", "--model", "m", "--", "-a"],
      ["pi", "--x", "--model", "m", " -a"],
      ["agent", "--x", "--model", "m", "--force", "--", "-a"],
      ["opencode", "--x", "--model", "m", "--prompt=-a"],
      ["copilot", "--x", "--model", "m", "--interactive=-a"],
    ],
  );
});

test("a bad option, or a fork that the CLI lacks, is refused by name", () => {
  assert.throws(() => codex("m", { approvalsReviewer: "auto" }), /must be "user" or "auto_review"/);
  assert.throws(() => pi("m", { extraArgs: "--x" }), /extraArgs must be a list/);
  assert.throws(() => opencode(), /model must be a string/);
  for (const agent of [cursor("m"), copilot("m")]) {
    assert.equal(agent.sessionStorage.canFork, false);
    assert.throws(
      () => agent.buildPrintCommand({ ...request, resumeSession: "s", forkSession: true }),
      {
        _tag: "ForkNotSupportedError",
        agentProvider: agent.name,
      },
    );
  }
});

test("a tool call with no known main argument shows its whole input", () => {
  const called = (name, args) => [{ type: "tool_call", name, args }];
  const started = (name, args) =>
    parse(cursor("m"), {
      type: "tool_call",
      subtype: "started",
      tool_call: { function: { name, arguments: args } },
    });
  assert.deepEqual(started("run", '{"command":"ls"}'), called("Bash", "ls"));
  assert.deepEqual(started("grep", '{"for":"x"}'), called("grep", '{"for":"x"}'));
  const part = {
    type: "tool",
    tool: "read",
    state: { status: "completed", input: { b: 1, a: 2 } },
  };
  assert.deepEqual(
    parse(opencode("m"), { type: "tool_use", part }),
    called("read", '{"b":1,"a":2}'),
  );
});

test("only a successful retry clears pi's error, also through a wrapped parser", async () => {
  const ended = (message) => ({ type: "agent_end", messages: [{ role: "assistant", ...message }] });
  const retried = (success) => {
    const command = emit(
      ended({ stopReason: "error", errorMessage: "overloaded" }),
      { type: "auto_retry_end", success },
      ended({ content: [{ type: "text", text: "done" }] }),
    );
    const base = pi("m");
    const parseStreamLine = (line) => base.parseStreamLine(line);
    return run(
      job("", { agent: { ...base, parseStreamLine, buildPrintCommand: () => ({ command }) } }),
    );
  };
  assert.equal((await retried(true)).stdout, "done");
  await fails(retried(false), "AgentError", "overloaded");
});
