// Huge or malformed agent output, and stream callbacks that fail.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, rejection } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { runScript } from "../support/script.mjs";
import { COMPLETE, commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const MB = 1_000_000;
const large = { timeout: 180_000 };

const letters = (bytes) => `head -c ${bytes} /dev/zero | tr '\\0' x`;

/** Runs `script`, passes each line to `see`, and expects the completion signal. */
async function watch(script, see, options) {
  const parseStreamLine = (line) => {
    if (line === COMPLETE) return [{ type: "result", result: line }];
    see(line);
    return [];
  };
  const agent = shellAgent(`${script}; echo '${COMPLETE}'`, { parseStreamLine });
  assert.equal((await run(job("", { ...options, agent }))).completionSignal, COMPLETE);
}

for (const { where, needs, sandbox } of hostAndDocker) {
  test(`${where}: 300 MB of output all reaches the parser`, { needs, ...large }, async (s) => {
    const lengths = new Map();
    const see = ({ length }) => lengths.set(length, (lengths.get(length) ?? 0) + 1);
    await watch(`yes "$(${letters(9999)})" | head -c ${300 * MB}`, see, { sandbox: sandbox(s) });
    assert.deepEqual([...lengths], [[9999, 30_000]]);
  });

  test(`${where}: a 50 MB line arrives whole`, { needs, ...large }, async (s) => {
    const lengths = [];
    const script = `${letters(50 * MB)}; echo; echo next`;
    await watch(script, ({ length }) => lengths.push(length), { sandbox: sandbox(s) });
    assert.deepEqual(lengths, [50 * MB, 4]);
  });

  test(`${where}: invalid UTF-8 is replaced, and split characters joined`, { needs }, async (s) => {
    const seen = [];
    const script = String.raw`printf 'a\377b\0c\ncut \303\n'; printf '\376' >&2
      printf '\360\237'; sleep 0.1; printf '\217'; sleep 0.1; printf '\260\n'`;
    await watch(script, (line) => seen.push(line), { sandbox: sandbox(s) });
    assert.deepEqual(seen, ["a\ufffdb\0c", "cut \ufffd", "🏰"]);
  });

  test(`${where}: a 5 MB prompt arrives whole, or may go unread`, { needs }, async (s) => {
    const prompt = "é🏰 $x\n".repeat(MB / 2);
    const open = await openSandbox(s, sandbox(s));
    const output = async (script) => (await open.run({ agent: shellAgent(script), prompt })).stdout;
    const digest = createHash("sha256").update(prompt).digest("hex");
    assert.deepEqual([await output("sha256sum"), await output("echo no")], [`${digest}  -`, "no"]);
  });
}

test("a line over 256 MiB fails the run, and loses no commit", large, async (s) => {
  // The line never ends, so the run can only settle by stopping the agent.
  const error = await rejection(run(job(`${commit("a")}; cat /dev/zero`, mergeToHead)));
  assertIncludes(error.message, "256 MiB");
  assert.deepEqual(s.log(s.branches("sandcastle")[0]), ["initial", "a"]);
});

test(
  "unstreamed output over 256 MiB fails an exec, and the sandbox stays usable",
  large,
  async (s) => {
    const open = await openSandbox(s);
    assertIncludes((await rejection(open.exec("cat /dev/zero"))).message, "256 MiB");
    assert.equal((await open.exec("echo fine")).stdout, "fine\n");
  },
);

// These run as scripts, where an unhandled rejection would end the process.

test("a stream callback that rejects, or never settles, does no harm", async (s) => {
  const { value } = await runScript(s, async ({ run, job }) => {
    const callbacks = [() => Promise.reject(new Error("mine")), () => new Promise(() => {})];
    const output = [];
    for (const onAgentStreamEvent of callbacks) {
      const logging = { type: "file", path: `${process.env.TMPDIR}/log`, onAgentStreamEvent };
      output.push((await run(job("echo one; echo two", { logging }))).stdout);
    }
    return output;
  });
  assert.deepEqual(value, ["one\ntwo", "one\ntwo"]);
});

test("a parser that rejects fails the run, and not the process", async (s) => {
  const { value } = await runScript(s, ({ run, job, shellAgent }) => {
    const parseStreamLine = () => Promise.reject(new Error("mine"));
    const agent = shellAgent("seq 3; exec sleep 300", { parseStreamLine });
    return run(job("", { agent })).catch((error) => error.message);
  });
  assertIncludes(value, "mine");
});

test("an onLine that rejects is ignored", async (s) => {
  const { value } = await runScript(s, async ({ createSandbox, noSandbox }) => {
    const open = await createSandbox({ branch: "work", sandbox: noSandbox() });
    const onLine = () => Promise.reject(new Error("mine"));
    const first = await open.exec("seq 3", { onLine });
    const { stdout } = await open.exec("echo fine");
    await open.close();
    return [first.stdout, stdout];
  });
  assert.deepEqual(value, ["1\n2\n3", "fine\n"]);
});
