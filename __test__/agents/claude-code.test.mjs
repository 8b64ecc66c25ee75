// `claudeCode()`: its command, stream and session helpers, and overriding its methods.
import assert from "node:assert/strict";
import {
  claudeCode,
  encodeProjectPath,
  findClaudeSessionOnHost,
  run,
  transferClaudeSession,
} from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { job } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const parse = (line) => claudeCode("m").parseStreamLine(JSON.stringify(line));

test("buildPrintCommand gives the flags for each option, and the prompt on stdin", () => {
  const build = (options, call) =>
    claudeCode("it's", options).buildPrintCommand({
      prompt: "hi",
      dangerouslySkipPermissions: true,
      ...call,
    });
  const format = "--output-format stream-json --model 'it'\\''s'";
  assert.deepEqual(build(), {
    command: `claude --print --verbose --dangerously-skip-permissions ${format} -p -`,
    stdin: "hi",
  });
  assert.equal(
    build({ effort: "max", permissionMode: "plan" }, { resumeSession: "id", forkSession: true })
      .command,
    `claude --print --verbose --permission-mode plan ${format} --effort max --resume 'id' --fork-session -p -`,
  );
});

test("buildInteractiveArgs adds the prompt and skips permissions only when asked", () => {
  const build = (prompt, dangerouslySkipPermissions) =>
    claudeCode("m").buildInteractiveArgs({ prompt, dangerouslySkipPermissions });
  assert.deepEqual(build("", false), ["claude", "--model", "m"]);
  assert.deepEqual(build("hi", true), [
    "claude",
    "--dangerously-skip-permissions",
    "--model",
    "m",
    "hi",
  ]);
});

test("unknown model and effort strings reach the CLI as single arguments", async (s) => {
  s.program("claude", `printf '%s\\n' "$@"`);
  const agent = claudeCode("next $(model)", { effort: "extra; high" });
  const args = lines((await run(job("", { agent }))).stdout);
  const after = (flag) => args[args.indexOf(flag) + 1];
  assert.deepEqual([after("--model"), after("--effort")], ["next $(model)", "extra; high"]);
});

test("stream lines become events", () => {
  const content = [
    { type: "text", text: "a" },
    { type: "tool_use", name: "Read", input: { file_path: "x" } },
    { type: "text", text: "b" },
    { type: "tool_use", name: "Bash", input: { command: "ls" } },
  ];
  const usage = { input_tokens: 1, cache_read_input_tokens: 20 };
  const shown = [
    { type: "text", text: "ab" },
    { type: "tool_call", name: "Bash", args: "ls" },
  ];
  assert.deepEqual(parse({ type: "assistant", message: { content, usage } }), [
    ...shown,
    { type: "context_window", contextWindow: { tokens: 21 } },
  ]);
  assert.deepEqual(parse({ type: "system", subtype: "init", session_id: "id" }), [
    { type: "session_id", sessionId: "id" },
  ]);
  assert.deepEqual(parse({ type: "result", result: "bad", is_error: true }), [
    { type: "error", message: "bad" },
  ]);
  for (const line of ["", "text", "{broken", "null", '{"type":"assistant","message":7}']) {
    assert.deepEqual(claudeCode("m").parseStreamLine(line), []);
  }
});

test("a text cut in the middle of an emoji does not lose its line", () => {
  const [event] = parse({ type: "result", result: "done \ud83c" });
  assert.deepEqual([event?.type, event?.result.slice(0, 5)], ["result", "done "]);
});

test("a start-up failure is read from the result's errors", async (s) => {
  s.program(
    "claude",
    `${emit({ type: "result", is_error: true, errors: ["No conversation"] })}; exit 1`,
  );
  const error = await fails(run(job("", { agent: claudeCode("m") })), "AgentError");
  assert.equal(lines(error.message).at(-1), "No conversation");
});

test("a background subagent's repeated init and result are allowed", async (s) => {
  const init = { type: "system", subtype: "init", session_id: "id" };
  s.program(
    "claude",
    emit(init, { type: "result", result: "a" }, init, { type: "result", result: "b" }),
  );
  const done = await run(job("", { agent: claudeCode("m") }));
  assert.deepEqual([done.stdout, done.iterations[0].sessionId], ["b", "id"]);
});

test("project folders are named as the CLI names them", () => {
  const paths = ["/a/my_repo.v1/", "C:\\", "/a/🏰", `/${"a".repeat(200)}`];
  assert.deepEqual(paths.map(encodeProjectPath), [
    "-a-my-repo-v1",
    "C--",
    "-a---",
    `-${"a".repeat(199)}-b6ymvl`,
  ]);
});

test("a transfer rewrites only a cwd that matches exactly", () => {
  const session = (cwd) => `{"z":"/old","cwd":"${cwd}","a":1}\n\nbroken\n{"cwd":"/old/sub"}\n`;
  assert.equal(transferClaudeSession(session("/old"), "/old", "/new"), session("/new"));
});

test("hostProjectsDir moves the captured sessions", async (s) => {
  const hostProjectsDir = s.file("projects");
  const agent = fakeClaude(s, "true", { sessionStorage: { hostProjectsDir } });
  const done = await run(job("", { agent, sandbox: bindMountProvider().provider }));
  const [{ sessionId, sessionFilePath }] = done.iterations;
  assert.deepEqual(await findClaudeSessionOnHost(sessionId, hostProjectsDir), {
    path: sessionFilePath,
    searchedRoot: hostProjectsDir,
  });
  assert.equal(s.exists(s.home, ".claude"), false);
});

test("a spread provider keeps its built-in parts and uses the overridden ones", async (s) => {
  const base = fakeClaude(s, 'echo "$TURN $WRAPPED $EXTRA $(cat)"');
  const agent = {
    ...base,
    env: { ...base.env, EXTRA: "extra" },
    buildPrintCommand(options) {
      const { command, stdin } = base.buildPrintCommand(options);
      return { command: `WRAPPED=wrapped ${command}`, stdin: stdin.toUpperCase() };
    },
  };
  const first = await run({ agent, sandbox: bindMountProvider().provider, prompt: "a" });
  const second = await first.resume("b");
  assert.deepEqual([first.stdout, second.stdout], ["1 wrapped extra A", "2 wrapped extra B"]);
  assert.equal(second.iterations[0].usage.inputTokens, 200);
});

test("a method replaced in place is the one that runs", async (s) => {
  const agent = fakeClaude(s, "echo quiet");
  const { parseStreamLine } = agent;
  agent.parseStreamLine = (line) => parseStreamLine(line.replaceAll("quiet", "LOUD"));
  assert.equal((await run(job("", { agent }))).stdout, "LOUD");
});

test("a method borrowed from another built-in keeps that one's settings", async (s) => {
  s.program("claude", 'echo "$@"');
  const agent = {
    ...claudeCode("first"),
    buildPrintCommand: claudeCode("second").buildPrintCommand,
  };
  assert.match((await run(job("", { agent }))).stdout, /--model second /);
});
