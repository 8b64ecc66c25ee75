// Agent providers that users write, including ones that throw or return the wrong thing.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { assertIncludes, pick, rejection } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const raise = (error) => () => {
  throw error;
};

test("an agent may be a class instance, with private state and env", async (s) => {
  class Agent {
    name = "instance";
    env = { WORD: "hello" };
    captureSessions = false;
    #suffix = "!";
    buildPrintCommand({ prompt }) {
      return { command: `echo "$WORD ${prompt}${this.#suffix}"` };
    }
    parseStreamLine(line) {
      return [{ type: "result", result: line + this.#suffix }];
    }
  }
  const options = { agent: new Agent(), prompt: "you" };
  assert.equal((await run({ ...options, sandbox: noSandbox() })).stdout, "hello you!!");
  const open = await openSandbox(s, bindMountProvider().provider);
  assert.equal((await open.run(options)).stdout, "hello you!!");
});

test("buildPrintCommand is called for each iteration, and always skips permissions", async () => {
  const calls = [];
  const buildPrintCommand = (options) => {
    calls.push(pick(options, "prompt", "dangerouslySkipPermissions", "resumeSession"));
    return { command: "cat" };
  };
  await run(job("", { agent: shellAgent("", { buildPrintCommand }), maxIterations: 2 }));
  const expected = { prompt: "work", dangerouslySkipPermissions: true, resumeSession: undefined };
  assert.deepEqual(calls, [expected, expected]);
});

test("a throwing buildPrintCommand rejects with the error as its cause", async (s) => {
  const thrown = new TypeError("mine");
  const agent = shellAgent("", { buildPrintCommand: raise(thrown) });
  const error = await rejection(run(job("", { agent, ...mergeToHead })));
  assertIncludes(error.message, "mine");
  assert.deepEqual([error.cause === thrown, s.leftovers()], [true, NO_LEFTOVERS]);
});

test("a throwing parseStreamLine kills the agent and rejects", async (s) => {
  const [processes, thrown] = [processTree(s), new Error("mine")];
  const agent = shellAgent(`${processes.start}; echo now; exec sleep 300`, {
    parseStreamLine: (line) => (line === "now" ? raise(thrown)() : []),
  });
  const error = await rejection(run(job("", { agent })));
  assert.equal(error.cause, thrown);
  assert.deepEqual(processes.aliveOnHost(), []);
});

test("a method that returns the wrong thing is named", async () => {
  const using = (overrides) => run(job("", { agent: shellAgent("echo line", overrides) }));
  await assert.rejects(using({ buildPrintCommand: () => "echo old" }), /buildPrintCommand/);
  await assert.rejects(using({ parseStreamLine: () => 42 }), /parseStreamLine/);
});
