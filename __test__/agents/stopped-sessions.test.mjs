// The sessions of runs that are stopped, and sessions that were never captured.
import assert from "node:assert/strict";
import { claudeCode, claudeHostSessionPath, Output, run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, rejection, until } from "../support/assertions.mjs";
import { claudePath, fakeClaude } from "../support/fake-claude/provider.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { container, dockerOptions, withEngine } from "../support/sandboxes/docker.mjs";
import { startScript } from "../support/script.mjs";
import { emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** A `claude` that writes its session, and then never ends. */
function hangingClaude(s) {
  const content = [{ type: "text", text: "Working.\n" }];
  const events = emit(
    { type: "system", subtype: "init", session_id: "id" },
    { type: "assistant", message: { content, usage: { input_tokens: 9 } } },
  );
  const folder = `~/.claude/projects/$(printf %s "$PWD" | tr -c 'A-Za-z0-9' -)`;
  // The custom provider kills only its shell, and a surviving child would keep this file running.
  const wait = "while kill -0 $PPID 2>/dev/null; do sleep 0.1; done";
  s.program("claude", `mkdir -p ${folder}; echo {} >${folder}/id.jsonl; ${events}; ${wait}`);
  const path = s.file("log");
  return {
    logging: { type: "file", path },
    working: () => until("the agent", () => s.exists(path) && s.read(path).includes("Working.")),
    assertSaved: () => assert.equal(s.read(claudeHostSessionPath(s.repo, "id")), "{}\n"),
  };
}

const inSandbox = (more) =>
  job("", { agent: claudeCode("m"), sandbox: bindMountProvider().provider, ...more });

test("an aborted run saves its session, and its log names it", async (s) => {
  const [{ logging, working, assertSaved }, stop] = [hangingClaude(s), new AbortController()];
  const ended = rejection(run(inSandbox({ logging, signal: stop.signal })));
  await working();
  stop.abort("enough");
  assert.equal(await ended, "enough");
  assertSaved();
  assertIncludes(s.read(logging.path), "Session id can be continued with resumeSession");
});

for (const [tag, limit] of Object.entries({
  AgentIdleTimeoutError: { idleTimeoutSeconds: 1 },
  BudgetExceededError: { budget: { tokens: 1 } },
})) {
  test(`a run that ends in ${tag} saves its session`, async (s) => {
    const { assertSaved } = hangingClaude(s);
    assert.equal((await fails(run(inSandbox(limit)), tag)).sessionId, "id");
    assertSaved();
  });
}

for (const [where, needs] of [
  ["a custom sandbox", {}],
  ["a container", withEngine],
]) {
  test(`SIGTERM saves the session from ${where}`, needs, async (s) => {
    const { logging, working, assertSaved } = hangingClaude(s);
    const options = needs === withEngine && dockerOptions(s, { env: claudePath(s) });
    const main = ({ run, claudeCode, docker, bindMountProvider }, { logging, options }) => {
      const sandbox = options ? docker(options) : bindMountProvider().provider;
      return run({ agent: claudeCode("m"), sandbox, prompt: "work", logging });
    };
    const { child, ended } = startScript(s, main, { logging, options });
    await working();
    child.kill("SIGTERM");
    assert.equal((await ended).code, 1);
    assertSaved();
  });
}

const uncaptured = (s, sandbox) => ({
  agent: fakeClaude(s, '[ $TURN = 1 ] || echo "<a>$TURN</a>"', { captureSessions: false }),
  sandbox,
  prompt: "<a>",
  output: Output.string({ tag: "a", maxRetries: 1 }),
  logging: { type: "file", path: s.file("log") },
  ...mergeToHead,
});

test(
  "an output retry resumes an uncaptured session that a mount shares with the host",
  withEngine,
  async (s) => {
    s.write(`${s.home}/.claude/projects/keep`, "");
    const sandbox = container(s, {
      env: claudePath(s),
      mounts: [{ hostPath: `${s.home}/.claude`, sandboxPath: "~/.claude" }],
    });
    const done = await run(uncaptured(s, sandbox));
    assert.deepEqual([done.output, (await done.resume("again")).stdout], ["2", "<a>3</a>"]);
  },
);

test("an output retry with no session to resume says so", async (s) => {
  const error = await fails(
    run(uncaptured(s, bindMountProvider().provider)),
    "StructuredOutputError",
  );
  assert.equal(error.iterations.length, 1);
  assertIncludes(s.read(s.file("log")), "output.maxRetries can't be used", "captureSessions");
});
