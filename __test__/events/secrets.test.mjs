// Masking secrets in logs, stream events, the terminal and errors.
import assert from "node:assert/strict";
import { inspect } from "node:util";
import { createSandbox, createWorktree, Output, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertExcludes, assertIncludes, fails } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch, sandboxJob, verified } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { runScript } from "../support/script.mjs";
import { commit, emit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

// A process remembers every secret, so each test has values of its own.
const text = (text) => ({ type: "text", text });
const everything = (error) => inspect(error, { depth: 9, maxStringLength: null });

/** Options for verbose logging, and a function that returns everything logged. */
function watch(s) {
  const [events, path] = [[], s.file("log")];
  const onAgentStreamEvent = (event) => events.push(event);
  return {
    logging: { type: "file", path, verbose: true, onAgentStreamEvent },
    output: () => events.map((event) => event.message ?? "").join(""),
    shown: () => s.read(path) + JSON.stringify(events),
  };
}

test("secrets from every source are hidden, and the result keeps them", async (s) => {
  process.env.HOST_TOKEN = "from-the-host";
  s.write(
    ".sandcastle/.env",
    "FILE_KEY=from-the-file\nDB=pg://me:from-a-url@db\nMODE=production\n",
  );
  const script = 'echo "$HOST_TOKEN $FILE_KEY $AGENT_KEY $BOX_KEY $CALL_KEY $DB $MODE"';
  const { logging, output, shown } = watch(s);
  const worktree = await s.open(createWorktree(onBranch("work")));
  const { stdout } = await worktree.run({
    agent: shellAgent(script, { env: { AGENT_KEY: "from-the-agent" } }),
    sandbox: noSandbox({ env: { BOX_KEY: "from-the-box" } }),
    env: { CALL_KEY: "from-the-call" },
    prompt: "work",
    logging,
  });
  assert.equal(
    output(),
    "[$HOST_TOKEN] [$FILE_KEY] [$AGENT_KEY] [$BOX_KEY] [$CALL_KEY] pg://me:[$DB]@db production\n",
  );
  assertExcludes(shown(), "from-");
  assertIncludes(stdout, "from-the-host from-the-file");
});

test("a secret is hidden when pauses split it, and in a tool call", async (s) => {
  const box = await s.open(createSandbox({ branch: "work", sandbox: noSandbox() }));
  const chunks = ["It is opening-", "middle-", "closing. open"].map((it) => emit(text(it)));
  const tool = emit({ type: "tool_call", name: "Bash", args: "echo opening-middle-closing" });
  const env = { SPLIT_KEY: "opening-middle-closing" };
  const { logging, output, shown } = watch(s);
  const agent = shellAgent([...chunks, tool].join("; sleep 0.1; "), { env });
  await box.run(sandboxJob("", { agent, logging }));
  assert.equal(output(), "It is [$SPLIT_KEY]. open");
  assertIncludes(shown(), "Bash(echo [$SPLIT_KEY])");
  assertExcludes(shown(), "opening", "middle", "closing");
});

test("a secret split across chunks never shows its first characters, in text or raw events", async (s) => {
  const env = { LETTERS_KEY: "QZXJ-vwxyz-KKQQ" };
  const pieces = ["One.\nQ", "ZX", "J-vwxyz-K", "KQQ, Quite."];
  const lines = pieces.map((it, at) =>
    emit({ ...text(it), soFar: pieces.slice(0, at + 1).join("") }),
  );
  const { logging, output, shown } = watch(s);
  await run(job("", { agent: shellAgent(lines.join("; sleep 0.1; "), { env }), logging }));
  assert.equal(output(), "One.\n[$LETTERS_KEY], Quite.");
  assertExcludes(shown(), "QZXJ", "vwxyz", "KQQ", '"text":"ZX"');
});

test("a secret of several lines is hidden as it is, escaped, and line by line", async (s) => {
  const env = { PEM_KEY: 'quoted "alpha"\nbravo\\charlie\ndelta-echo' };
  const script = `printf '%s\\n' "$PEM_KEY"; printf '%s\\n' "$PEM_KEY" | cat -n; ${emit(text(env.PEM_KEY))}`;
  const { logging, shown } = watch(s);
  await run(job("", { agent: shellAgent(script, { env }), logging }));
  assertIncludes(shown(), "2\t[$PEM_KEY]");
  assertExcludes(shown(), "alpha", "charlie", "delta");
});

test("the terminal shows no secret in raw lines, hook output or notices", async (s) => {
  process.env.SHOWN_KEY = "on-the-terminal";
  const { stdout, stderr } = await runScript(s, async ({ run, job, bindMountProvider }) => {
    const close = () => Promise.reject(new Error("bad on-the-terminal"));
    const hooks = { host: { onSandboxReady: [{ command: "true on-the-terminal" }] } };
    const sandbox = bindMountProvider(() => ({ close })).provider;
    const logging = { type: "stdout", verbose: true };
    await run(job("echo say on-the-terminal", { sandbox, hooks, logging }));
  });
  assertIncludes(stdout + stderr, "true [$SHOWN_KEY]", "say [$SHOWN_KEY]", "bad [$SHOWN_KEY]");
  assertExcludes(stdout + stderr, "on-the-terminal");
});

const validate = (value) => ({ issues: [{ message: `not ${value}`, input: value }] });
const schema = { "~standard": { version: 1, vendor: "test", validate } };
const answering = (script) =>
  job(script, { prompt: "<a>", output: Output.object({ tag: "a", schema }) });
function refuse() {
  const key = process.env.ERROR_KEY;
  const request = { headers: new Map([["key", key]]), url: new URL(`http://localhost?${key}`) };
  return Promise.reject(Object.assign(new Error(`refused ${key}`), { request }));
}

for (const [where, tag, options] of [
  [
    "an answer that fails its schema",
    "StructuredOutput",
    answering('echo "<a>\\"$ERROR_KEY\\"</a>"'),
  ],
  ["an answer that is not JSON", "StructuredOutput", answering('echo "<a>$ERROR_KEY is it</a>"')],
  ["a check's output", "Verification", job(commit("a"), verified('echo "$ERROR_KEY"; false'))],
  ["a provider's own error", "Worktree", job("", { sandbox: bindMountProvider(refuse).provider })],
  [
    "stderr that its limit cuts inside the secret",
    "Agent",
    job(`{ printf %s "$ERROR_KEY"; printf %65526s .; } >&2; false`, mergeToHead),
  ],
]) {
  test(`no field or cause of the error holds a secret from ${where}`, async () => {
    process.env.ERROR_KEY = "zulu-yankee-xray-whiskey";
    const shown = everything(await fails(run(options), `${tag}Error`));
    assertIncludes(shown, "[$ERROR_KEY]");
    assertExcludes(shown, "zulu", "whiskey");
  });
}

test("a worktree's hook can't print a secret from .env into the error", async (s) => {
  const file = s.write(".sandcastle/.env", "READ_KEY=read-by-a-hook\n");
  const hooks = { host: { onWorktreeReady: [{ command: `cat ${file}; false` }] } };
  await fails(createWorktree({ ...onBranch("work"), hooks }), "ExecError", "READ_KEY=[$READ_KEY]");
});

test("a secret that a failing command prints is in neither the error nor the log", async (s) => {
  s.write(".sandcastle/.env", "API_TOKEN=hunter2hunter2\n");
  const leak = 'echo "bad token $API_TOKEN" >&2; exit 1';
  const hooks = { sandbox: { onSandboxReady: [{ command: leak }] } };
  for (const error of [
    await fails(run(job(leak)), "AgentError"),
    await fails(
      createSandbox({ branch: "work", hooks, sandbox: bindMountProvider().provider }),
      "ExecError",
    ),
  ]) {
    assertIncludes(error.message, "bad token [$API_TOKEN]");
  }
  assertExcludes(s.read(".sandcastle/logs/main.log"), "hunter2");
});
