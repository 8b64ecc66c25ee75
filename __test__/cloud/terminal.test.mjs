// interactive() on a Vercel sandbox's PTY.
import assert from "node:assert/strict";
import { assertIncludes } from "../support/assertions.mjs";
import { fakeCloud, needsCloud } from "../support/fake-cloud/providers.mjs";
import { HttpError } from "../support/fake-cloud/server.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsTmux, startInTerminal } from "../support/terminal.mjs";
import { needsProgram, test } from "../support/test.mjs";

const onPipes = { needs: [needsCloud, needsProgram("script")] };
const onTerminal = { needs: [...onPipes.needs, needsTmux] };

/** A session that SIGUSR2 aborts. Reads the terminal's settings before Node's exit resets them. */
async function session({ interactive, job }, { connection, script, asks }) {
  const { execSync } = await import("node:child_process");
  const sandbox = (await import(connection.module)).connectToCloud(connection, {
    env: { WORD: "a=b" },
  });
  const controller = new AbortController();
  process.on("SIGUSR2", () => controller.abort("stopped"));
  const call = job(script, { sandbox, signal: controller.signal });
  const outcome = await interactive(call).then(({ exitCode }) => exitCode, String);
  if (!process.stdin.isTTY) return { outcome };
  const settings = execSync("stty -g", { stdio: [0], encoding: "utf8" });
  if (!asks) return { outcome, settings };
  console.log("Next?");
  const answer = await new Promise((resolve) => process.stdin.once("data", resolve));
  process.stdin.pause();
  return { outcome, settings, answer: String(answer) };
}

async function start(s, script, more) {
  const cloud = await fakeCloud(s, "vercel");
  const terminal = startInTerminal(s, session, { connection: cloud.connection, script, ...more });
  const assertEnds = async (expected) => {
    const value = { ...expected, settings: terminal.firstSettings() };
    assert.deepEqual(await terminal.ended(), { code: 0, restored: true, value }, terminal.screen());
    assert.equal(cloud.sandboxes.size, 0);
  };
  return { cloud, terminal, assertEnds };
}

test("keys, window sizes, the exit code and commits all get through", onTerminal, async (s) => {
  const script = `trap 'echo interrupted' INT
    echo "size $(stty size) $WORD"
    until [ "$(stty size)" = "20 70" ]; do sleep 0.05; done; echo resized
    until read -r name; do :; done; ${commit("$name")}; exit 7`;
  const { terminal, assertEnds } = await start(s, script, { asks: true });
  await terminal.shows("size 31 101 a=b");
  terminal.resize(70, 20);
  await terminal.shows("resized");
  terminal.press("C-c");
  await terminal.shows("interrupted");
  terminal.type("typed\r");
  await terminal.shows("Next?");
  terminal.type("more\r");
  await assertEnds({ outcome: 7, answer: "more\n" });
  assert.deepEqual(s.log(), ["initial", "typed"]);
});

test("an abort ends the session and restores the terminal", onTerminal, async (s) => {
  const { terminal, assertEnds } = await start(s, "trap '' HUP; echo ready; exec sleep 60");
  await terminal.shows("ready");
  terminal.kill("SIGUSR2");
  await assertEnds({ outcome: "stopped" });
});

test("a dropped connection fails the session", onTerminal, async (s) => {
  const { cloud, terminal } = await start(s, "echo ready; exec sleep 60");
  await terminal.shows("ready");
  cloud.dropSockets();
  const { value } = await terminal.ended();
  assertIncludes(value.outcome, "without an exit code");
  assert.deepEqual([value.settings, cloud.sandboxes.size], [terminal.firstSettings(), 0]);
});

test("piped input ends, and a PTY that is slow to start is awaited", onPipes, async (s) => {
  const cloud = await fakeCloud(s, "vercel");
  cloud.intercept(/^WS/, () => Promise.reject(new HttpError(502)), 1);
  const data = { connection: cloud.connection, script: 'echo "got <$(cat)>"' };
  const { stdout, value } = await runScript(s, session, data, { input: "no line feed" });
  assertIncludes(stdout, "got <no line feed>");
  assert.deepEqual(value, { outcome: 0 });
});
