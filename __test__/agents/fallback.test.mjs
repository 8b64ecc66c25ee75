// `retry.fallback`: another agent takes the task over.
import assert from "node:assert/strict";
import { acp, codex, noSandbox, run } from "@ai-hero/sandcastle";
import {
  assertExcludes,
  assertIncludes,
  assertInOrder,
  fails,
  lines,
} from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { get, KEY, startServer } from "../support/egress.mjs";
import { entryPoints } from "../support/entry-points.mjs";
import { fakeAcp } from "../support/fake-acp/provider.mjs";
import { recorded } from "../support/history.mjs";
import { job, mergeToHead, verified } from "../support/jobs.mjs";
import { captureWarnings } from "../support/private-git.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit, emit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const failing = (message) => `${emit({ type: "error", message })}; exit 1`;
const limitedFor = (seconds) =>
  failing(`Claude AI usage limit reached|${Math.ceil(Date.now() / 1000) + seconds}`);
const OVERLOADED = failing("API Error: 529 Overloaded");
const spends = (inputTokens) => emit({ type: "usage", usage: { inputTokens } });

function named(name, scripts) {
  const { agent, requests } = sequenceAgent(scripts);
  const findByIdOnHost = async () => ({ path: "found", searchedRoot: "" });
  const sessionStorage = { ...agent.sessionStorage, findByIdOnHost };
  return { agent: { ...agent, name, sessionStorage }, requests };
}

for (const [where, sandboxOf] of Object.entries({
  host: noSandbox,
  isolated: () => isolatedProvider().provider,
})) {
  test(`${where}: the next agent gets the work so far and the prompt, and each is credited`, async (s) => {
    const first = named("first", [
      `${spends(5)}; ${commit("a")}; echo draft >b; ${limitedFor(3600)}`,
    ]);
    const second = named("second", [OVERLOADED]);
    const third = named("third", [
      `${spends(7)}; git add b && git commit -qm b`,
      commit("c"),
      commit("d"),
    ]);
    const retry = { fallback: [second.agent, third.agent] };
    const options = {
      agent: first.agent,
      prompt: "the task",
      retry,
      maxIterations: 2,
      ...mergeToHead,
    };
    const result = await run(job("", { ...options, sandbox: sandboxOf() }));

    assert.deepEqual([s.log(), s.read("b")], [["initial", "a", "b", "c"], "draft\n"]);
    assertInOrder(third.requests[0].prompt, ["the task", "Another agent began"]);
    assert.deepEqual(
      [third.requests[0].resumeSession, third.requests[1].prompt],
      [undefined, "the task"],
    );
    const credited = ({ agents }) =>
      agents.map((it) => [
        it.name,
        s.subjects(it.commits),
        it.totalUsage?.inputTokens,
        it.stoppedBy,
      ]);
    const expected = [
      ["first", ["a"], 5, "usage-limit"],
      ["second", [], undefined, "overloaded"],
      ["third", ["b", "c"], 7, undefined],
    ];
    assert.deepEqual(credited(result), expected);
    assert.deepEqual(
      (await recorded(s, result.runId)).agents.map((it) => [it.name, s.subjects(it.commits)]),
      expected.map((row) => row.slice(0, 2)),
    );
    assertIncludes(
      await cliSucceeds(s, ["report", result.runId]),
      "first (1 commit, usage-limit), then",
    );
    assertIncludes(s.read(result.logFilePath), "third takes over from second (overloaded)");
    assertExcludes(s.read(result.logFilePath), "Waiting");
  });
}

for (const [name, call] of Object.entries(entryPoints)) {
  test(`${name}: resume continues with the agent that finished`, async (s) => {
    const next = named("next", ["true", "true"]);
    const result = await call(s, job(OVERLOADED, { retry: { fallback: [next.agent] } }));
    await result.resume("more");
    assert.deepEqual(
      next.requests.map(({ resumeSession }) => resumeSession),
      [undefined, "s1"],
    );
  });
}

test("when all have failed, the run waits for the one that is back first", async (s) => {
  const first = named("first", [limitedFor(3600)]);
  const second = named("second", [OVERLOADED, OVERLOADED, commit("a")]);
  const retry = { attempts: 3, maxWaitSeconds: 0.02, fallback: [second.agent] };
  await run(job("", { agent: first.agent, retry }));
  assert.deepEqual([first.requests.length, s.log()], [1, ["initial", "a"]]);

  const fallback = [shellAgent(OVERLOADED)];
  const spent = run(job(OVERLOADED, { retry: { ...retry, attempts: 2, fallback } }));
  assert.equal((await fails(spent, "AgentError", "Gave up after 2")).agents.length, 4);
});

test("an agent that had an outage is tried again before the run gives up", async (s) => {
  const first = named("first", [OVERLOADED, commit("b")]);
  const second = named("second", [commit("a"), limitedFor(3600)]);
  await run(job("", { agent: first.agent, retry: { fallback: [second.agent] }, maxIterations: 2 }));
  assert.deepEqual(s.log(), ["initial", "a", "b"]);
});

test("a new iteration goes back to the first agent once its limit has passed", async (s) => {
  const first = named("first", [failing("429 Rate limit. Please try again in 1s."), commit("b")]);
  const second = named("second", [`sleep 1.1; ${commit("a")}`]);
  const retry = { fallback: [second.agent] };
  const { agents } = await run(job("", { agent: first.agent, retry, maxIterations: 2 }));
  assert.deepEqual(
    agents.map(({ name, commits }) => [name, ...s.subjects(commits)]),
    [["first"], ["second", "a"], ["first", "b"]],
  );
});

test("an ACP agent hands over, and takes over", async (s) => {
  const limited = [{ shell: commit("a") }, { error: { code: 429, message: "Slow down" } }];
  const next = fakeAcp(
    s,
    { "Another agent began": [{ shell: commit("b") }] },
    {},
    { name: "next" },
  );
  const agent = fakeAcp(s, { work: limited });
  const { agents } = await run(job("", { agent, retry: { fallback: [next] } }));
  assert.deepEqual(
    agents.map(({ name, commits, stoppedBy }) => [name, s.subjects(commits), stoppedBy]),
    [
      ["fake", ["a"], "usage-limit"],
      ["next", ["b"], undefined],
    ],
  );
});

test("agents whose limits are short do not take turns without end", async () => {
  const brief = `sleep 1.1; ${failing("429 Rate limit reached. Please try again in 1s.")}`;
  const spent = run(job(brief, { retry: { fallback: [shellAgent(brief)] } }));
  assert.equal((await fails(spent, "AgentError", "429")).agents.length, 2);
});

test("a fallback whose key is refused is passed over", async (s) => {
  const keyless = named("keyless", [failing("Invalid API key · Please run /login")]);
  const first = named("first", [OVERLOADED, OVERLOADED, commit("a")]);
  const retry = { attempts: 3, maxWaitSeconds: 0.02, fallback: [keyless.agent] };
  await run(job("", { agent: first.agent, retry }));
  assert.deepEqual([keyless.requests.length, s.log()], [1, ["initial", "a"]]);
});

test("a budget that a fallback reports nothing for is said to have no effect", async (s) => {
  const warnings = captureWarnings(s);
  const retry = { fallback: [named("silent", ["true"]).agent] };
  await run(job(`${spends(5)}; ${OVERLOADED}`, { retry, budget: { tokens: 100 } }));
  assertIncludes(warnings(), "silent has reported no such figure");
});

test(
  "under egress.login, a fallback with a key or a server of its own gets no login",
  withEngine,
  async (s) => {
    const [own, gateway] = [
      await startServer(s, { tls: true }),
      await startServer(s, { tls: true }),
    ];
    const claudeAiOauth = { accessToken: "the-users-login", expiresAt: Date.now() + 600_000 };
    s.write(`${s.home}/.claude/.credentials.json`, JSON.stringify({ claudeAiOauth }));
    const claude = ({ url }, env, then) => {
      const call = get(s, url, `authorization:\${ANTHROPIC_API_KEY:-$CLAUDE_CODE_OAUTH_TOKEN}`);
      const options = { name: "claude-code", env: { ANTHROPIC_BASE_URL: url, ...env } };
      return shellAgent(`${call} >/dev/null; ${then}`, options);
    };
    const fallback = [
      claude(gateway, {}, OVERLOADED),
      claude(own, { ANTHROPIC_API_KEY: KEY }, ":"),
    ];
    const options = { sandbox: container(s), egress: { login: true }, retry: { fallback } };
    await run(job("", { agent: claude(own, {}, OVERLOADED), ...options }));
    assert.deepEqual(
      own.requests.map((it) => it.authorization),
      ["the-users-login", KEY],
    );
    assertExcludes(JSON.stringify(gateway.requests), "the-users-login");
  },
);

test("any other failure is not handed over, nor is a run that continues a session", async () => {
  const next = named("next", []);
  const retry = { fallback: [next.agent] };
  await fails(run(job(failing("The disk is full"), { retry })), "AgentError", "disk");
  const first = await run(job("", { agent: named("first", ["true", OVERLOADED]).agent, retry }));
  await fails(first.resume("more"), "AgentError", "Overloaded");
  assert.deepEqual(next.requests, []);
});

test("a repair is handed over with its task and the check's output", async (s) => {
  const [first, next] = [named("first", [commit("a"), OVERLOADED]), named("next", [commit("b")])];
  const check = verified("echo b is missing; test -f b", { maxRepairs: 1 });
  await run(
    job("", {
      agent: first.agent,
      prompt: "the task",
      retry: { fallback: [next.agent] },
      ...check,
    }),
  );
  assertInOrder(next.requests[0].prompt, ["the task", "b is missing", "Another agent"]);
  assert.deepEqual(s.log(), ["initial", "a", "b"]);
});

test(
  "a fallback that lacks its CLI or its key fails the run before any work",
  withEngine,
  async (s) => {
    const sandbox = container(s, { env: { PATH: `${s.bin}:/usr/bin` } });
    const start = (agent, options) =>
      run(job(commit("a"), { sandbox, retry: { fallback: [agent] }, ...options }));
    await assert.rejects(
      start(codex("m")),
      /retry.fallback: codex can't start, since `codex` is not/,
    );
    await assert.rejects(start(acp({ name: "x", command: "A=1 nope --acp" })), /`nope` is not/);
    s.program("codex", "true");
    await assert.rejects(start(codex("m")), /codex has no key. Set CODEX_API_KEY/);
    await assert.rejects(start(codex("m"), { budget: { usd: 1 } }), /codex reports no cost/);
    await assert.rejects(start("codex"), /retry.fallback\[0\] must be an agent/);
    assert.deepEqual(s.log(), ["initial"]);
    await start(codex("m", { env: { CODEX_API_KEY: "key" } }));
  },
);

test("a fallback does not get the key or the server of the agent's own env", async (s) => {
  s.write(".sandcastle/.env", "ANTHROPIC_API_KEY=shared\n");
  const env = { ANTHROPIC_API_KEY: "own", ANTHROPIC_BASE_URL: "http://127.0.0.1:1" };
  const next = shellAgent(`echo "$ANTHROPIC_API_KEY,$ANTHROPIC_BASE_URL,$B" >${s.file("env")}`, {
    env: { B: "b" },
  });
  await run(job("", { agent: shellAgent(OVERLOADED, { env }), retry: { fallback: [next] } }));
  assert.deepEqual(lines(s.read(s.file("env"))), ["shared,,b"]);
});

test("an agent with a server and a key of its own gets no other key", async (s) => {
  s.write(".sandcastle/.env", "ANTHROPIC_API_KEY=shared\n");
  const own = { ANTHROPIC_BASE_URL: "http://127.0.0.1:1", ANTHROPIC_AUTH_TOKEN: "own" };
  const note = `echo "$ANTHROPIC_API_KEY,$ANTHROPIC_AUTH_TOKEN" >>${s.file("keys")}`;
  for (const [first, next] of [
    [{}, own],
    [own, {}],
  ]) {
    const retry = { fallback: [shellAgent(note, { env: next })] };
    await run(job("", { agent: shellAgent(`${note}; ${OVERLOADED}`, { env: first }), retry }));
  }
  assert.deepEqual(lines(s.read(s.file("keys"))), ["shared,", ",own", ",own", "shared,"]);
});

/** Claude Code's usual server, whose key is in `.env`, and a vendor's, with the `env` that names it. */
async function twoServers(s) {
  const [usual, vendor] = [
    await startServer(s, { tls: true }),
    await startServer(s, { tls: true }),
  ];
  s.write(".sandcastle/.env", `ANTHROPIC_API_KEY=${KEY}\nANTHROPIC_BASE_URL=${usual.url}\n`);
  const own = { ANTHROPIC_BASE_URL: vendor.url, ANTHROPIC_AUTH_TOKEN: "the-vendors-own-token" };
  return { usual, vendor, own };
}

for (const isListed of [false, true]) {
  const title = `nor does the proxy give it another key, ${isListed ? "though" : "not"} in \`secrets\``;
  test(title, withEngine, async (s) => {
    const { usual, vendor, own } = await twoServers(s);
    process.env.ANTHROPIC_API_KEY = KEY;
    const egress = { secrets: isListed ? { ANTHROPIC_API_KEY: [usual.host] } : {} };
    const claude = ({ url }, env, then) => {
      const call = get(s, url, "x-api-key:$ANTHROPIC_API_KEY,$ANTHROPIC_AUTH_TOKEN");
      const look = `cat .sandcastle/.env >>${s.file("seen")}`;
      return shellAgent(`${call} >/dev/null; ${look}; ${then}`, { name: "claude-code", env });
    };
    const agents = [
      [usual, {}],
      [vendor, own],
    ];
    for (const [first, next] of [agents, agents.toReversed()]) {
      const [agent, retry] = [claude(...first, OVERLOADED), { fallback: [claude(...next, ":")] }];
      await run(job("", { agent, retry, sandbox: container(s), egress }));
    }
    assert.deepEqual(
      [usual, vendor].map(({ requests }) => requests.map((it) => it["x-api-key"])),
      [Array(2).fill(`${KEY},`), Array(2).fill(",the-vendors-own-token")],
    );
    assert.equal(s.read(s.file("seen")), "");
  });
}

test("the fallback of such an agent uses the login, not the shared key", withEngine, async (s) => {
  const { own } = await twoServers(s);
  s.write(".sandcastle/.env", `ANTHROPIC_API_KEY=${KEY}\n`);
  const claudeAiOauth = { accessToken: "the-users-login", expiresAt: Date.now() + 600_000 };
  s.write(`${s.home}/.claude/.credentials.json`, JSON.stringify({ claudeAiOauth }));
  const name = "claude-code";
  const show = shellAgent(`echo "$ANTHROPIC_API_KEY,\${CLAUDE_CODE_OAUTH_TOKEN:+login}"`, { name });
  const options = { sandbox: container(s), egress: { login: true }, retry: { fallback: [show] } };
  const agent = shellAgent(OVERLOADED, { name, env: own });
  assert.equal((await run(job("", { agent, ...options }))).stdout.trim(), ",login");
});

test(
  "under egress, a fallback reaches its own API, with a stand-in for its key",
  withEngine,
  async (s) => {
    const { url, requests } = await startServer(s, { tls: true });
    const script = `${get(s, url, "x-key: $GEMINI_API_KEY")} >/dev/null; echo $GEMINI_API_KEY >${s.file("key")}`;
    const next = shellAgent(script, { env: { GEMINI_API_KEY: KEY, GOOGLE_GEMINI_BASE_URL: url } });
    await run(job(OVERLOADED, { sandbox: container(s), egress: {}, retry: { fallback: [next] } }));
    assert.equal(requests[0]["x-key"], KEY);
    assertExcludes(s.read(s.file("key")), KEY);
  },
);
