// `sandcastle steer`, for agents that must be stopped to be given a message.
import assert from "node:assert/strict";
import { assertExcludes, assertIncludes, assertInOrder } from "../support/assertions.mjs";
import { cliFails, cliSucceeds } from "../support/cli/confined.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { recorded, startRun } from "../support/history.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { startScript } from "../support/script.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { COMPLETE, commit, emit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const TOOL = emit({ type: "tool_call", name: "Bash", args: "ls" });
const steer = (s, text) => cliSucceeds(s, ["steer", "a", text]);

async function assertResumes(s, options) {
  const [gate, beat] = [s.gate(), s.file("beat")];
  const first = `${commit("a")}; echo draft >b; ${TOOL}; (while echo >>${beat}; do sleep 0.02; done) & ${gate.wait}`;
  const second = `rm ${beat}; sleep 0.2; [ ! -e ${beat} ] && git add b && git commit -qm b && echo done`;
  const { agent, requests } = sequenceAgent([first, second]);
  const call = startRun(s, agent, { name: "a", prompt: "first task", ...options });
  await gate.reached();
  assertIncludes(await steer(s, "-n 'use' $(tabs)"), "session was resumed");

  const { commits, iterations, logFilePath } = await call;
  assert.deepEqual([s.subjects(commits), iterations.length], [["a", "b"], 1]);
  assert.equal(requests[1].resumeSession, "s1");
  assertIncludes(requests[1].prompt, "carry on", "\n-n 'use' $(tabs)\n");
  assertExcludes(requests[1].prompt, "first task");
  assertIncludes(s.read(logFilePath), "resumed with the message:\n-n 'use' $(tabs)");
}

test("the agent is killed, and its session is resumed with its work in place", (s) =>
  assertResumes(s));

test("so it is in a container", withEngine, (s) => assertResumes(s, { sandbox: container(s) }));

test("an agent with no sessions starts afresh, and later iterations get the messages too", async (s) => {
  const gates = [s.gate("1"), s.gate("2")];
  const scripts = [...gates.map((it) => `echo '${COMPLETE}'; ${it.wait}`), "true", "true"];
  const { agent, requests } = sequenceAgent(scripts, { canResume: false });
  const call = startRun(s, agent, { name: "a", prompt: "first task", maxIterations: 2 });
  for (const [at, gate] of gates.entries()) {
    await gate.reached();
    assertIncludes(await steer(s, `message ${at}`), "started afresh");
  }
  assert.equal((await call).completionSignal, undefined);
  for (const { prompt } of requests.slice(2))
    assertInOrder(prompt, ["first task", "message 0", "message 1"]);
  assert.equal(requests.length, 4);
});

test("a `claude` that is a script gets plain stdin, and starts afresh if it has no session yet", async (s) => {
  const gate = s.gate();
  const agent = fakeClaude(
    s,
    `prompt=$(cat); case $prompt in *hurry*) echo "$prompt" ;; *) ${gate.wait} ;; esac`,
  );
  const call = startRun(s, agent, { name: "a" });
  await gate.reached();
  assertIncludes(await steer(s, "hurry"), "started afresh");
  assert.match((await call).stdout, /^go\n\n.*\n<message>\nhurry\n<\/message>$/);
});

test("between turns a message waits for the next, and the record says if there was none", async (s) => {
  const [hook, check] = [s.gate("hook"), s.gate("check")];
  const { agent, requests } = sequenceAgent([commit("a")]);
  const hooks = { sandbox: { onSandboxReady: [{ command: hook.wait }] } };
  const events = [];
  const onEvent = ({ type, text, delivery }) => type === "steered" && events.push([text, delivery]);
  const call = startRun(s, agent, { name: "a", hooks, verify: { command: check.wait }, onEvent });
  await hook.reached();
  assertIncludes(await steer(s, "early"), "Queued: the run is starting");
  hook.open();
  await check.reached();
  assertIncludes(await steer(s, "late"), "Queued: the run is verifying");
  check.open();
  const { runId } = await call;
  assertInOrder(requests[0].prompt, ["go", "early"]);
  assert.deepEqual(events, [
    ["early", "prompt"],
    ["late", "undelivered"],
  ]);
  assertIncludes(
    (await recorded(s, runId)).notices.join(),
    "ended before its agent got the message",
  );
  assertIncludes(await cliFails(s, ["steer", "a", "later"]), "has ended, as landed");
});

test("a bad message is refused, and one that is not taken in time is withdrawn", async (s) => {
  const gate = s.gate();
  const main = ({ run, shellAgent, noSandbox }, { script }) =>
    run({ agent: shellAgent(script), sandbox: noSandbox(), prompt: "go", name: "a" });
  const script = startScript(s, main, { script: `${gate.wait}; sleep 0.5; cat` });
  await gate.reached();
  assertIncludes(await cliFails(s, ["steer", "a", " \n"]), "blank");
  assertIncludes(await cliFails(s, ["steer", "a", "x".repeat(70_000)]), "64 KiB");
  assertIncludes(await cliFails(s, ["steer", "b", "hello"]), "No live run");
  script.child.kill("SIGSTOP");
  assertIncludes(
    await cliFails(s, ["steer", "--timeout", "1", "a", "hello"]),
    "withdrawn",
    "suspended",
  );
  script.child.kill("SIGCONT");
  gate.open();
  assert.equal((await script.succeeded).value.stdout, "go");
});

test("an agent that its sandbox can't kill gets the message after its turn", async (s) => {
  const gate = s.gate();
  const { provider } = bindMountProvider((handle) => ({
    exec: (command, { cwd, stdin, onLine } = {}) => handle.exec(command, { cwd, stdin, onLine }),
  }));
  const { agent, requests } = sequenceAgent([`${TOOL}; ${gate.wait}`, "true"], {
    canResume: false,
  });
  const call = startRun(s, agent, { name: "a", sandbox: provider });
  await gate.reached();
  assertIncludes(await cliSucceeds(s, ["steer", "a", "hurry", "--timeout=2"]), "Queued");
  assert.equal(requests.length, 1);
  gate.open();
  await call;
  assertIncludes(requests[1].prompt, "hurry");
});
