// Which messages go through the script's `console`.
import assert from "node:assert/strict";
import { assertIncludes } from "../support/assertions.mjs";
import { runScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";

test("a script that replaces console's methods gets the messages, line by line", async (s) => {
  const { value, stdout, stderr } = await runScript(s, async ({ run, job, mergeToHead }) => {
    const seen = { log: [], error: [] };
    for (const name in seen) console[name] = (line) => seen[name].push(line);
    await run(job("echo work >left", { ...mergeToHead, name: "100%s" }));
    return seen;
  });
  assert.equal(stdout + stderr, "");
  assert.equal(value.log.length, 2);
  assert.match(value.log[0], /^\[100%s\] Started on branch \S+$/);
  assertIncludes(value.log[1], "tail -f");
  assertIncludes(value.error.join("\n"), ".sandcastle/worktrees");
});

test("the terminal display bypasses console.log, and a console.log that throws harms no run", async (s) => {
  const { stdout } = await runScript(s, async ({ run, job }) => {
    console.log = () => {
      throw new Error("broken");
    };
    await run(job("true"));
    await run(job("echo spoken", { logging: { type: "stdout" } }));
  });
  assertIncludes(stdout, "spoken");
});
