// `interactive()` on a real terminal.
import assert from "node:assert/strict";
import { pick, until } from "../support/assertions.mjs";
import { processTree } from "../support/process-tree.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsTmux, startInTerminal, terminalSettings } from "../support/terminal.mjs";
import { test } from "../support/test.mjs";

/** A session that SIGUSR2 aborts. Reads the terminal's settings before Node's exit resets them. */
async function session({ interactive, job, sandboxFrom, mergeToHead }, { script, options }) {
  const { execSync } = await import("node:child_process");
  const controller = new AbortController();
  process.on("SIGUSR2", () => controller.abort("stopped"));
  const call = job(script, {
    sandbox: sandboxFrom(options),
    signal: controller.signal,
    ...mergeToHead,
  });
  const outcome = await interactive(call).catch(String);
  return { outcome, settings: execSync("stty -g", { stdio: [0], encoding: "utf8" }) };
}

/** A question, a session and another question, twice over, as a menu loop would. */
async function conversation({ interactive, job, sandboxFrom }, { script, options }) {
  const { createInterface } = await import("node:readline/promises");
  const ask = async (question) => {
    const reader = createInterface({ input: process.stdin, output: process.stdout });
    const answer = await reader.question(question);
    reader.close();
    return answer;
  };
  const answers = [await ask("Question 0? ")];
  for (const round of [1, 2]) {
    await interactive(job(script, { sandbox: sandboxFrom(options), prompt: `${round}` }));
    answers.push(await ask(`Question ${round}? `));
  }
  return answers;
}

async function assertEnds(terminal, outcome) {
  const { value, ...end } = await terminal.ended();
  assert.deepEqual(end, { code: 0, restored: true }, terminal.screen());
  assert.equal(terminalSettings(value.settings), terminal.firstSettings());
  assert.deepEqual(value.outcome.exitCode ?? value.outcome, outcome);
}

/** Suspends itself as a full-screen program does, and exits with 7 once it is continued. */
const SUSPENDING = `node -e '
  process.stdin.setRawMode(true).once("data", () => {
    process.stdin.setRawMode(false);
    process.on("SIGCONT", () => process.exit(7)).kill(0, "SIGTSTP");
  });
  console.log("ready")'`;

for (const { where, options, left, ...backend } of hostAndDocker) {
  const needs = [...backend.needs, needsTmux];
  const start = (s, script, main = session) =>
    startInTerminal(s, main, { script, options: options(s) });

  test(`${where}: Ctrl-Z doesn't leave the agent suspended for good`, {
    needs,
  }, async (s) => {
    const terminal = start(s, SUSPENDING);
    await terminal.shows("ready");
    terminal.press("C-z");
    await assertEnds(terminal, 7);
  });

  test(`${where}: the agent has the window's size from the start, and follows it`, {
    needs,
  }, async (s) => {
    const gate = s.gate();
    const terminal = start(
      s,
      `echo "first $(stty size)."; trap 'echo "then $(stty size)."' WINCH; echo watching
      ${gate.wait}; ${commit("a")}; exit 5`,
    );
    await terminal.shows("watching");
    assert.match(terminal.screen(), /^first 31 101\.$/m);
    terminal.resize(120, 40);
    await terminal.shows("then 40 120.");
    gate.open();
    await assertEnds(terminal, 5);
    assert.deepEqual(s.log(), ["initial", "a"]);
  });

  test(`${where}: Ctrl-C goes to the agent and not to the script`, { needs }, async (s) => {
    const terminal = start(s, `trap '${commit("a")}; exit 42' INT; echo armed; ${s.gate().wait}`);
    await terminal.shows("armed");
    terminal.press("C-c");
    await assertEnds(terminal, 42);
    assert.deepEqual(s.log(), ["initial", "a"]);
  });

  test(`${where}: an agent in raw mode gets every key, and the terminal is restored`, {
    needs,
  }, async (s) => {
    const terminal = start(s, `stty raw -echo; echo armed; head -c 11 >${s.file("keys")}`);
    await terminal.shows("armed");
    // Ctrl-P Ctrl-Q would detach the `docker` command.
    terminal.press("C-c", "C-z", "C-d", "C-p", "C-q", "Enter", "Up");
    terminal.type("é");
    await assertEnds(terminal, 0);
    assert.equal(s.read(s.file("keys")), "\x03\x1a\x04\x10\x11\r\x1b[Aé");
  });

  test(`${where}: the agent's last output is all shown`, { needs }, async (s) => {
    const terminal = start(s, "seq 20000; echo the end");
    await assertEnds(terminal, 0);
    assert.match(terminal.screen(), /^19999\n20000\nthe end$/m);
  });

  test(`${where}: abort kills the agent and restores the terminal`, { needs }, async (s) => {
    const processes = processTree(s);
    const terminal = start(s, `stty raw -echo; ${processes.hang}`);
    await processes.started();
    terminal.kill("SIGUSR2");
    await assertEnds(terminal, "stopped");
    assert.deepEqual(left(s, processes), []);
  });

  test(`${where}: SIGTERM kills the agent and restores the terminal`, { needs }, async (s) => {
    const processes = processTree(s);
    const terminal = start(s, `stty raw -echo; ${processes.hang}`);
    await processes.started();
    terminal.kill("SIGTERM");
    assert.deepEqual(pick(await terminal.ended(), "code", "restored"), { code: 1, restored: true });
    assert.deepEqual(left(s, processes), []);
  });

  test(`${where}: closing the window ends the agent`, { needs }, async (s) => {
    const processes = processTree(s);
    const terminal = start(s, processes.hang);
    await processes.started();
    assert.notDeepEqual(left(s, processes), []);
    await terminal.closeWindow();
    await until("the agent to be stopped", () => left(s, processes).length === 0);
  });

  test(`${where}: the script and the agent take turns at stdin, losing no key`, {
    needs,
  }, async (s) => {
    const script = `echo "Session $1?"; read -r line; echo "$line" >>${s.file("heard")}`;
    const terminal = start(s, script, conversation);
    for (const [question, answer] of [
      ["Question 0?", "zero"],
      ["Session 1?", "agent one"],
      ["Question 1?", "one"],
      ["Session 2?", "agent two"],
      ["Question 2?", "two"],
    ]) {
      await terminal.shows(question);
      terminal.type(answer);
      terminal.press("Enter");
    }
    const value = ["zero", "one", "two"];
    assert.deepEqual(await terminal.ended(), { code: 0, restored: true, value });
    assert.equal(s.read(s.file("heard")), "agent one\nagent two\n");
  });
}

const onTerminal = { needs: [needsTmux] };

const asking = ({ interactive, job }, { promptFile, received }) =>
  interactive(job(`printf %s "$1" >${received}`, { promptFile })).then(
    () => "ran",
    () => "rejected",
  );

function startAsking(s) {
  const promptFile = s.write(s.file("prompt.md"), "{{A}} {{B}} {{A}}");
  return startInTerminal(s, asking, { promptFile, received: s.file("received") });
}

test("missing prompt arguments are asked for, once each", onTerminal, async (s) => {
  const terminal = startAsking(s);
  for (const [key, answer] of Object.entries({ A: "first", B: "second" })) {
    await terminal.shows(`Enter value for {{${key}}}`);
    terminal.type(answer);
    terminal.press("Enter");
  }
  assert.deepEqual(await terminal.ended(), { code: 0, restored: true, value: "ran" });
  assert.equal(s.read(s.file("received")), "first second first");
});

test(
  "Ctrl-C at the question for a prompt argument ends the call before the agent starts",
  onTerminal,
  async (s) => {
    const terminal = startAsking(s);
    await terminal.shows("Enter value for {{A}}");
    terminal.press("C-c");
    assert.deepEqual(await terminal.ended(), { code: 0, restored: true, value: "rejected" });
    assert.equal(s.exists(s.file("received")), false);
  },
);
