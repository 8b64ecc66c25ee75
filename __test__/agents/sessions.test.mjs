// Capturing, resuming and forking sessions.
import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { claudeHostSessionPath, run } from "@ai-hero/sandcastle";
import { fails, lines } from "../support/assertions.mjs";
import { entryPoints } from "../support/entry-points.mjs";
import { claudePath, fakeClaude } from "../support/fake-claude/provider.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { commit, emit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const idOf = (result) => result.iterations.at(-1).sessionId;
const entries = (s, path) => lines(s.read(path)).map((line) => JSON.parse(line));
const echoTurn = 'echo "$TURN:$(cat)"';

for (const [name, start] of Object.entries(entryPoints)) {
  test(`${name}: resume continues a session, fork copies it, and a fork resumes`, async (s) => {
    const options = { agent: fakeClaude(s, echoTurn), sandbox: bindMountProvider().provider };
    const first = await start(s, { ...options, prompt: "a" });
    const resumed = await first.resume("b");
    const forked = await resumed.fork("c");
    const forkResumed = await forked.resume("d");
    const parentAgain = await resumed.resume("e");

    const results = [first, resumed, forked, forkResumed, parentAgain];
    assert.deepEqual(
      results.map(({ stdout }) => stdout),
      ["1:a", "2:b", "3:c", "4:d", "3:e"],
    );
    const [parent, child] = [idOf(first), idOf(forked)];
    assert.notEqual(parent, child);
    assert.deepEqual(results.map(idOf), [parent, parent, child, child, parent]);
  });
}

test(
  "a session moves between containers, with its cwd rewritten each way",
  withEngine,
  async (s) => {
    const script = `cat ~/.claude/projects/*/*.jsonl >${s.file("inside")} 2>/dev/null; ${echoTurn}`;
    const sandbox = container(s, { env: claudePath(s) });
    const first = await run({ agent: fakeClaude(s, script), sandbox, prompt: "a", ...mergeToHead });
    const second = await first.resume("b");

    const sessionFilePath = claudeHostSessionPath(s.repo, idOf(first));
    assert.deepEqual(second.iterations, [
      {
        sessionId: idOf(first),
        sessionFilePath,
        usage: {
          inputTokens: 200,
          cacheCreationInputTokens: 20,
          cacheReadInputTokens: 3000,
          outputTokens: 4,
        },
        contextWindow: { tokens: 3220 },
      },
    ]);
    const cwds = (path) => entries(s, path).map(({ cwd }) => cwd);
    assert.deepEqual(cwds(sessionFilePath), Array(4).fill(s.repo));
    assert.deepEqual(cwds(s.file("inside")), Array(2).fill("/home/agent/workspace"));
  },
);

test("on the host a session resumes after its worktree is gone", async (s) => {
  const agent = fakeClaude(s, `${commit("turn$TURN")}; ${echoTurn}`);
  const second = await (await run(job("", { agent, ...mergeToHead }))).resume("more");
  assert.deepEqual([second.stdout, s.subjects(second.commits)], ["2:more", ["turn2"]]);
  assert.deepEqual(s.log(), ["initial", "turn1", "turn2"]);
});

test("resume runs once with a literal prompt, and repeats the other options", async (s) => {
  const first = await run(
    job("", {
      agent: fakeClaude(s, echoTurn),
      promptFile: s.write(s.file("prompt.md"), "{{A}}"),
      promptArgs: { A: "a" },
      maxIterations: 2,
      hooks: { sandbox: { onSandboxReady: [{ command: `echo ran >>${s.file("hook")}` }] } },
    }),
  );
  const second = await first.resume("{{A}}", { completionSignal: "2:" });
  assert.deepEqual([second.stdout, second.completionSignal], ["2:{{A}}", "2:"]);
  assert.equal(lines(s.read(s.file("hook"))).length, 3);
});

test("sessions work in a folder with an emoji and a dollar sign", async (s) => {
  const cwd = s.init(join(s.root, "🏰 $HOME"));
  const { provider: sandbox } = bindMountProvider();
  const first = await run({ agent: fakeClaude(s, echoTurn), sandbox, cwd, prompt: "a" });
  assert.equal((await first.resume("b")).stdout, "2:b");
  const folder = cwd.replace(/[^A-Za-z0-9]/g, "-");
  assert.equal(
    dirname(first.iterations[0].sessionFilePath),
    `${s.home}/.claude/projects/${folder}`,
  );
});

test("subagent transcripts are captured beside the session", async (s) => {
  const script = `for file in ~/.claude/projects/*/*.jsonl; do
    dir="\${file%.jsonl}/subagents/nested"; [ -e "$file" ] && mkdir -p "$dir" &&
    echo "{\\"cwd\\":\\"$PWD\\"}" >"$dir/agent-1.jsonl"; done; echo ok`;
  const options = {
    agent: fakeClaude(s, script),
    sandbox: bindMountProvider().provider,
    ...mergeToHead,
  };
  const [{ sessionFilePath }] = (await (await run(job("", options))).resume("b")).iterations;
  const transcript = sessionFilePath.replace(/\.jsonl$/, "/subagents/agent-1.jsonl");
  assert.deepEqual(entries(s, transcript), [{ cwd: s.repo }]);
});

test("captureSessions: false keeps the session off the host", async (s) => {
  const agent = fakeClaude(s, echoTurn, { captureSessions: false });
  const done = await run(job("", { agent, sandbox: bindMountProvider().provider }));
  assert.deepEqual(
    [done.iterations[0].sessionFilePath, s.exists(s.home, ".claude")],
    [undefined, false],
  );
  await assert.rejects(done.resume("b"), /resumeSession "[0-9a-f-]+" not found/);
});

test("a failed capture is a SessionCaptureError, and loses no commit", async (s) => {
  const { provider } = bindMountProvider(() => ({
    copyFileOut: () => Promise.reject(new Error("full")),
  }));
  const options = { agent: fakeClaude(s, commit("a")), sandbox: provider, ...mergeToHead };
  const error = await fails(run(job("", options)), "SessionCaptureError", "capture failed", "full");
  assert.match(error.sessionId, /^[0-9a-f-]{36}$/);
  assert.deepEqual(s.log("--branches"), ["initial", "a"]);
});

test("a failed run's session can be resumed from its error", async (s) => {
  const agent = fakeClaude(s, `${echoTurn}; [ $TURN = 2 ]`);
  const { sessionId } = await fails(run(job("", { agent })), "AgentError");
  assert.equal((await run(job("", { agent, resumeSession: sessionId }))).stdout, "2:work");
});

test("resume and fork are refused for an agent or session that can't support them", async (s) => {
  const done = await run(job("true"));
  await assert.rejects(done.resume("b"), /no sessionId was captured/);
  await assert.rejects(done.fork("b"), /no sessionId was captured/);
  await assert.rejects(run(job("true", { resumeSession: "id" })), /does not support resumeSession/);

  const agent = fakeClaude(s, "true");
  await assert.rejects(run(job("", { agent, resumeSession: "id" })), /"id" not found under/);
  const noFork = { ...agent, sessionStorage: { ...agent.sessionStorage, canFork: false } };
  const forking = run(job("", { agent: noFork, resumeSession: "id", forkSession: true }));
  assert.equal((await fails(forking, "ForkNotSupportedError")).agentProvider, "claude-code");
});

test("a custom sessionStorage is called with the provider's handle", async (s) => {
  const calls = [];
  const record =
    (name) =>
    async ({ handle, ...rest }) => {
      calls.push([name, rest, (await handle.exec("echo reachable")).stdout]);
    };
  const usage = {
    inputTokens: 1,
    cacheCreationInputTokens: 2,
    cacheReadInputTokens: 3,
    outputTokens: 4,
  };
  const agent = shellAgent(emit({ type: "session_id", sessionId: "id" }), {
    captureSessions: true,
    parseSessionUsage: JSON.parse,
    sessionStorage: {
      captureToHost: record("capture"),
      resumeIntoSandbox: record("resume"),
      existsOnHost: async () => true,
      findByIdOnHost: async () => ({ path: "/stored/id", searchedRoot: "/stored" }),
      hostSessionFilePath: (_, id) => `/stored/${id}`,
      readHostSession: async () => JSON.stringify(usage),
    },
  });
  const done = await run(
    job("", { agent, sandbox: bindMountProvider().provider, resumeSession: "id" }),
  );

  const given = { hostCwd: s.repo, sandboxCwd: s.repo, sessionId: "id" };
  assert.deepEqual(calls, [
    ["resume", given, "reachable\n"],
    ["capture", given, "reachable\n"],
  ]);
  assert.deepEqual(done.iterations, [
    { sessionId: "id", sessionFilePath: "/stored/id", usage, contextWindow: undefined },
  ]);
});
