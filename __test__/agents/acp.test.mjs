// `acp()`, over a fake agent. external/agent-clis/acp.test.mjs has real ones.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { acp, interactive, noSandbox, Output, run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, fails, pick, rejection } from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { fakeAcp, received } from "../support/fake-acp/provider.mjs";
import { startRun } from "../support/history.mjs";
import { job, mergeToHead, verified } from "../support/jobs.mjs";
import { ourPids } from "../support/proc.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { COMPLETE, commit } from "../support/shell-agent.mjs";
import { needsLinux, test } from "../support/test.mjs";

const start = (agent, options) => run(job("", { agent, ...options }));
const withProc = { needs: [needsLinux("/proc")] };
const costs = (amount) => ({
  update: { sessionUpdate: "usage_update", used: 9, size: 90, cost: { amount, currency: "USD" } },
});

test("it works with permission, and gives text, tool calls, output, usage and cost", async (s) => {
  const usage = { inputTokens: 10, outputTokens: 2, cachedReadTokens: 7, totalTokens: 12 };
  const answer = ["<n>4", "2</n> <promise>COMP", "LETE</promise>"];
  const steps = [
    { print: "a banner" },
    { say: "Looking." },
    { shell: commit("a") },
    { say: "a subagent", as: "other-session" },
    ...answer.map((say) => ({ say })),
    costs(0.25),
    { end: { stopReason: "end_turn", usage } },
  ];
  const events = [];
  const result = await start(fakeAcp(s, { "<n>": steps }), {
    prompt: "in <n>",
    output: Output.string({ tag: "n" }),
    onEvent: (event) => events.push(event),
    ...mergeToHead,
  });

  assert.deepEqual(pick(result, "stdout", "output", "completionSignal", "costUsd", "totalUsage"), {
    stdout: answer.join(""),
    output: "42",
    completionSignal: COMPLETE,
    costUsd: 0.25,
    totalUsage: {
      inputTokens: 3,
      cacheCreationInputTokens: 0,
      cacheReadInputTokens: 7,
      outputTokens: 2,
    },
  });
  assert.deepEqual(
    [s.log(), result.iterations[0].contextWindow],
    [["initial", "a"], { tokens: 9, limit: 90 }],
  );
  const shown = events.filter(({ type }) => ["text", "toolCall"].includes(type));
  assert.equal(
    shown.map((it) => it.message ?? `[${it.name} ${it.formattedArgs}]`).join(""),
    `Looking.[execute ${commit("a")}]${answer.join("")}`,
  );
});

test("it is offered no files and no terminals, and gets none if it asks", async (s) => {
  const steps = [{ ask: "fs/read_text_file" }, { ask: "terminal/create" }];
  const { stdout } = await start(fakeAcp(s, { work: steps }));
  assert.equal(stdout.match(/-32601/g).length, 2);
  const [{ clientCapabilities }] = received(s, "initialize");
  assert.deepEqual(pick(clientCapabilities, "fs", "terminal"), {
    fs: { readTextFile: false, writeTextFile: false },
    terminal: false,
  });
});

test("replayed history is not a resumed turn's answer, nor earlier spending its cost", async (s) => {
  for (const replaysLate of [false, true]) {
    const prompts = { first: [costs(1)], second: [{ say: "HISTORY" }, costs(1.5)] };
    const agent = fakeAcp(s, prompts, { replayed: COMPLETE, replaysLate });
    const second = await (await start(agent, { prompt: "first" })).resume("second");
    assert.deepEqual(pick(second, "stdout", "completionSignal", "costUsd"), {
      stdout: '"first"\n"second"\n',
      completionSignal: undefined,
      costUsd: 0.5,
    });
  }
});

test(
  "a session moves between containers, without the agent's other files",
  withEngine,
  async (s) => {
    const capabilities = { loadSession: true, sessionCapabilities: { fork: {} } };
    const agent = fakeAcp(s, { "": [{ say: "HISTORY" }] }, { capabilities });
    const first = await start(agent, { prompt: "1", sandbox: container(s) });
    const forked = await (await first.resume("2")).fork("3");
    assert.equal(forked.stdout, '"1"\n"2"\n"3"\n');
    const [{ sessionId, sessionFilePath }] = first.iterations;
    assert.notEqual(forked.iterations[0].sessionId, sessionId);
    const files = execFileSync("tar", ["-tf", sessionFilePath], { encoding: "utf8" });
    assert.equal(files, `./.fake/sessions/${sessionId}\n`);
  },
);

test("sessions that each sandbox numbers alike are kept apart", withEngine, async (s) => {
  const agent = fakeAcp(s, { "": [], recall: [{ say: "HISTORY" }] }, { id: "20300101_1" });
  const begin = (prompt) => start(agent, { sandbox: container(s), prompt });
  const [first] = [await begin("apples"), await begin("pears")];
  assert.equal((await first.resume("recall")).stdout.trim(), '"apples"\n"recall"');
  assert.equal(received(s, "session/load")[0].sessionId, "20300101_1");
});

test("what an agent can't do is refused by name", async (s) => {
  const agent = fakeAcp(s, { "": [] }, { capabilities: {} });
  const first = await start(agent);
  await fails(first.resume("more"), "AgentError", "fake cannot resume", "session/load");
  await fails(first.fork("more"), "AgentError", "fake cannot fork");
  await assert.rejects(interactive({ agent, sandbox: noSandbox() }), /"fake" does not support/);
  const sandbox = bindMountProvider().provider;
  await assert.rejects(start(agent, { sandbox }), /fake speaks ACP, which needs a stdin/);
  assert.equal(received(s, "session/prompt").length, 1);
  assert.throws(() => acp({ name: "a" }), /command must be a non-empty string/);
  assert.throws(() => acp({ name: "a", command: "a", sessionDirs: [".."] }), /sessionDirs\[0\]/);
});

test("a session that is gone, or only said to be loaded, is reported", async (s) => {
  const resume = (config, steps) =>
    start(fakeAcp(s, { "": steps }, config), { resumeSession: "gone" });
  await fails(resume({}, []), "AgentError", "could not continue the session gone", "ENOENT");
  const refusal = [{ end: { stopReason: "refusal" } }];
  await fails(resume({ forgets: true }, refusal), "AgentError", "may not have the session");
  assertIncludes(
    s.read((await resume({ forgets: true }, [])).logFilePath),
    "may have started afresh",
  );
});

test("an agent that can't resume gets its task again with a repair", async (s) => {
  const prompts = { work: [{ shell: commit("a") }], "not accepted": [{ shell: commit("b") }] };
  await start(fakeAcp(s, prompts, { capabilities: {} }), verified("test -f b", { maxRepairs: 1 }));
  assertIncludes(received(s, "session/prompt")[1].prompt[0].text, "<task>\nwork\n</task>");
  assert.deepEqual(s.log(), ["initial", "a", "b"]);
});

test("garbage, a login and a death each get a clear error", withProc, async (s) => {
  const fail = (agent, phrases, options) => fails(start(agent, options), "AgentError", ...phrases);
  const plain = (command) => acp({ name: "x", command });
  const notAcp = "x did not answer as an ACP agent";
  await fail(plain("echo 'Usage: x'; exit 2"), [notAcp, "exit code 2", "Usage: x"]);
  await fail(plain("yes nonsense"), [notAcp, "nonsense"]);
  await fail(plain("no-such-agent"), [notAcp, "not found"]);
  await fail(plain("sleep 600"), [notAcp], { idleTimeoutSeconds: 1 });
  const asks = plain("echo 'Not logged in. Enter the code:'; sleep 600");
  assert.equal(
    (await fail(asks, [notAcp, "Enter the code"], { idleTimeoutSeconds: 2 })).reason,
    "auth",
  );
  await fail(plain("echo 'Open this link' >&2; seq 1001; cat >/dev/null"), [notAcp, "this link"]);
  const waits = fakeAcp(s, {}, { printsAndWaits: "Visit this page" });
  await fail(waits, ["did not open a session", "this page"], { idleTimeoutSeconds: 5 });

  const login = fakeAcp(s, { "": [] }, { needsLogin: true, lingers: true });
  assert.equal((await fail(login, ["needs a login", "Sign in first", "api-key"])).reason, "auth");
  await start(fakeAcp(s, { "": [] }, { needsLogin: true }, { authMethod: "api-key" }));
  await fail(fakeAcp(s, { "": [] }, { version: 2 }), ["speaks version 2"]);
  await fail(fakeAcp(s, { "": [{ end: { stopReason: "max_tokens" } }] }), ["max_tokens"]);
  const dies = fakeAcp(s, { "": [{ shell: commit("a") }, { say: "almost" }, { exit: 3 }] });
  const { commits } = await fail(dies, ["ended before it had answered (exit code 3)"], mergeToHead);
  assert.deepEqual([s.subjects(commits), ourPids(s)], [["a"], []]);
});

test("a rate limit is retried in the same session", async (s) => {
  const limited = [{ shell: "true" }, { error: { code: 429, message: "Slow down" } }];
  const agent = fakeAcp(s, { work: limited, "Carry on": [{ say: "HISTORY" }, costs(0.5)] });
  const { stdout, costUsd } = await start(agent, { retry: { attempts: 2, maxWaitSeconds: 0.01 } });
  assertIncludes(stdout, '"work"\n', "Carry on");
  assert.equal(costUsd, 0.5);
});

test("an abort cancels the prompt, and kills an agent that ignores that", withProc, async (s) => {
  for (const [at, ignoresCancel] of [false, true].entries()) {
    const [gate, stopper] = [s.gate(`gate-${at}`), new AbortController()];
    const agent = fakeAcp(s, { "": [{ shell: gate.wait }] }, { ignoresCancel, lingers: true });
    const call = start(agent, { signal: stopper.signal });
    await gate.reached(call);
    stopper.abort("enough");
    assert.equal(await rejection(call), "enough");
    assert.deepEqual([received(s, "session/cancel").length, ourPids(s)], [at + 1, []]);
  }
});

test("its cost counts against the budget as it works", async (s) => {
  const agent = fakeAcp(s, { "": [costs(3), { shell: s.gate().wait }] });
  assert.equal((await fails(start(agent, { budget: { usd: 2 } }), "BudgetExceededError")).spent, 3);
});

test("steering cancels the prompt, and sends the message to the same session", async (s) => {
  for (const ignoresCancel of [false, true]) {
    const gate = s.gate(`gate-${ignoresCancel}`);
    const prompts = {
      go: [{ say: `${COMPLETE}\n` }, { shell: gate.wait }],
      tabs: [{ say: "HISTORY" }],
    };
    const call = startRun(s, fakeAcp(s, prompts, { ignoresCancel }), { name: "a" });
    await gate.reached();
    assertIncludes(await cliSucceeds(s, ["steer", "a", "use tabs"]), "session was resumed");
    const { stdout, completionSignal } = await call;
    assertIncludes(stdout, '"go"\n', "use tabs");
    assertExcludes(stdout.slice(5), '"go');
    assert.equal(completionSignal, undefined);
  }
});

test("a provider that wraps its methods still speaks ACP", async (s) => {
  const [inner, seen] = [fakeAcp(s, { "": [{ shell: 'test "$A" && touch wrapped' }] }), []];
  await start({
    ...inner,
    buildPrintCommand: (request) => ({
      command: `A=1 ${inner.buildPrintCommand(request).command}`,
    }),
    parseStreamLine: (line) => seen.push(line) && inner.parseStreamLine(line),
  });
  assert.ok(s.exists("wrapped") && seen.some((line) => line.includes("end_turn")));
});
