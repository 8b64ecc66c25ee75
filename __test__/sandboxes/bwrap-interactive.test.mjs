// `interactive()` in `bwrap()`, on a real terminal and on pipes.
import assert from "node:assert/strict";
import { assertIncludes, pick, until } from "../support/assertions.mjs";
import { pidsWith } from "../support/proc.mjs";
import { needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript, startScript, writeScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsTmux, startInTerminal } from "../support/terminal.mjs";
import { test } from "../support/test.mjs";

const onTerminal = { needs: [needsBwrap, needsTmux] };

/** One session through `entry`, aborted by SIGUSR2. `unread` is what it left on the script's stdin. */
async function session(tools, { script, shared, module, entry }) {
  const { bwrap } = await import(module);
  const mounts = [{ hostPath: shared, sandboxPath: shared }];
  const sandbox = bwrap({ mounts, env: { MARK: shared } });
  const controller = new AbortController();
  process.on("SIGUSR2", () => controller.abort("stopped"));
  const call = tools.sandboxJob(script, { signal: controller.signal });
  const handle = await {
    sandbox: () => tools.createSandbox({ branch: "idea", sandbox }),
    worktree: () => tools.createWorktree(tools.onBranch("idea")),
  }[entry]?.();
  const options = entry === "sandbox" ? call : { ...call, sandbox };
  const pending =
    handle?.interactive(options) ?? tools.interactive({ ...options, ...tools.mergeToHead });
  const outcome = await pending.then(
    ({ exitCode }) => exitCode,
    (error) => error._tag ?? error,
  );
  await handle?.close();
  return { outcome, unread: process.stdin.readableLength };
}

const module = import.meta.resolve("@ai-hero/sandcastle/sandboxes/bwrap");
const data = (s, script, entry) => ({ script, shared: s.shared, module, entry });
const start = (s, script, entry) => startInTerminal(s, session, data(s, script, entry));
const alive = (s) => pidsWith("environ", `MARK=${s.shared}`);

async function assertEnds(terminal, outcome) {
  const expected = { code: 0, restored: true, value: { outcome, unread: 0 } };
  assert.deepEqual(await terminal.ended(), expected, terminal.screen());
}

for (const [entry, branch] of [
  ["call", "main"],
  ["sandbox", "idea"],
  ["worktree", "idea"],
]) {
  test(`${entry}: the agent is confined, reads the keyboard and commits`, onTerminal, async (s) => {
    const script = `echo "$1 in $HOME on $TERM"; read -r name </dev/tty; ${commit("$name")}; exit 5`;
    const terminal = start(s, script, entry);
    await terminal.shows(
      `work in /home/agent on ${terminal.tmux("show", "-gv", "default-terminal")}`,
    );
    terminal.type("typed\n");
    await assertEnds(terminal, 5);
    assert.deepEqual(s.log(branch), ["initial", "typed"]);
    assert.deepEqual(alive(s), []);
  });
}

test("the agent follows the window's size, and gets Ctrl-C", onTerminal, async (s) => {
  const terminal = start(
    s,
    `trap 'echo "then $(stty size)."' WINCH; trap 'sleep 0.1; ${commit("a")}; exit 42' INT
    echo "first $(stty size)."; while :; do sleep 0.03; done`,
  );
  await terminal.shows("first 31 101.");
  terminal.resize(120, 40);
  await terminal.shows("then 40 120.");
  terminal.press("C-c");
  await assertEnds(terminal, 42);
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("Ctrl-C ends an agent that does not handle it", onTerminal, async (s) => {
  const terminal = start(s, "echo ready; exec sleep 300");
  await terminal.shows("ready");
  terminal.press("C-c");
  await assertEnds(terminal, 130);
});

test("a shell inside has job control", onTerminal, async (s) => {
  const terminal = start(s, "PS1='inside> ' exec bash --norc");
  await terminal.shows("inside>");
  terminal.type("sh -c 'echo job $((1 + 1)); read -r line; echo \"got $line\"'\n");
  await terminal.shows("job 2");
  terminal.press("C-z");
  await terminal.shows("Stopped");
  terminal.type("fg\nmore\n");
  await terminal.shows("got more");
  terminal.type("exit 3\n");
  await assertEnds(terminal, 3);
});

test("Ctrl-Z suspends the script, and fg brings the session back", onTerminal, async (s) => {
  const { path } = writeScript(s, session, data(s, 'echo ready; read -r line; echo "got $line"'));
  const shell = async (_, { path }) => {
    const { spawnSync } = await import("node:child_process");
    const env = { ...process.env, PS1: "outside> ", SCRIPT: path };
    spawnSync("bash", ["--norc"], { stdio: "inherit", env });
  };
  const terminal = startInTerminal(s, shell, { path });
  await terminal.shows("outside>");
  terminal.type("node $SCRIPT\n");
  await terminal.shows("ready");
  terminal.press("C-z");
  await terminal.shows("Stopped");
  terminal.type("fg; exit\nmore\n");
  await terminal.shows("got more");
  assert.equal((await terminal.ended()).code, 0);
});

test(
  "the agent never gets the user's terminal, and leaves no keys for the script",
  onTerminal,
  async (s) => {
    const gate = s.gate();
    const devices = "stat -L -c %t:%T /proc/$$/fd/[012] /dev/console";
    const terminal = start(s, `echo "devices $(${devices} 2>&1 | xargs)"; ${gate.wait}`);
    await terminal.shows("devices ");
    terminal.tmux("run-shell", `stat -c %t:%T #{pane_tty} >${s.file("tty")}`);
    const [, own] = /devices (\S+)/.exec(terminal.screen());
    assert.match(own, /^88:/);
    assert.notEqual(own, s.read(s.file("tty")).trim());
    assertIncludes(terminal.screen(), `devices ${own} ${own} ${own} ${own}\n`);
    // Keys that wait in the sandbox's terminal may be ones that it typed itself, with TIOCSTI.
    terminal.type("waiting\n");
    await terminal.shows("waiting");
    gate.open();
    await assertEnds(terminal, 0);
  },
);

const IGNORES_SIGNALS = "stty raw -echo; setsid sleep 300 & echo ready; exec sleep 300";

test("abort kills the agent and restores the terminal", onTerminal, async (s) => {
  const terminal = start(s, IGNORES_SIGNALS);
  await terminal.shows("ready");
  terminal.kill("SIGUSR2");
  await assertEnds(terminal, "stopped");
  assert.deepEqual(alive(s), []);
});

for (const [what, end] of [
  ["closing the window", (terminal) => terminal.closeWindow()],
  ["SIGKILL", (terminal) => terminal.kill("SIGKILL")],
]) {
  test(`${what} ends the agent`, onTerminal, async (s) => {
    const terminal = start(s, IGNORES_SIGNALS);
    await terminal.shows("ready");
    assert.notDeepEqual(alive(s), []);
    await end(terminal);
    await until("the agent to be stopped", () => alive(s).length === 0);
  });
}

test("on pipes, each stream is passed on whole", withBwrap, async (s) => {
  const input = "line\n".repeat(100_000);
  const script = "sleep 300 & cat; echo complaint >&2; exit 4";
  const ended = await runScript(s, session, data(s, script), { input });
  assert.deepEqual(pick(ended.value, "outcome"), { outcome: 4 });
  assertIncludes(ended.stdout, input);
  assertIncludes(ended.stderr, "complaint");
});

test(
  "with no input at all, a session runs, and reads the end of its input",
  withBwrap,
  async (s) => {
    const prefix = ["sh", "-c", 'exec "$@" </dev/null', "sh"];
    const script = `cat && ${commit("a")}; exit 3`;
    const { value } = await startScript(s, session, data(s, script), { prefix }).succeeded;
    assert.deepEqual([value.outcome, s.log(), s.leftovers()], [3, ["initial", "a"], NO_LEFTOVERS]);
  },
);
