// Each case hangs one user callback, and aborts once it is called. The cases run concurrently,
// since most wait for a grace period.
import assert from "node:assert/strict";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { Output, run } from "@ai-hero/sandcastle";
import { fails } from "../support/assertions.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { commit, emit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const WORK = `${commit("work")}; ${emit({ type: "session_id", sessionId: "id" })}; echo '<x>1</x>'`;

const mounted = (methods) => ({ sandbox: bindMountProvider(() => methods).provider });
const agent = (methods) => ({ agent: shellAgent(WORK, methods) });
const storing = (methods, more) => ({
  ...mounted({}),
  ...agent({
    captureSessions: true,
    sessionStorage: {
      captureToHost: async () => {},
      resumeIntoSandbox: async () => {},
      existsOnHost: async () => true,
      hostSessionFilePath: () => "/session",
      readHostSession: async () => "",
      ...methods,
    },
    ...more,
  }),
});

const beforeWork = {
  create: (hang) => ({ sandbox: { ...bindMountProvider().provider, create: hang } }),
  exec: (hang) => mounted({ exec: hang, close: hang }),
  copyIn: (hang) => ({ sandbox: isolatedProvider(() => ({ copyIn: hang })).provider }),
  buildPrintCommand: (hang) => agent({ buildPrintCommand: hang }),
  existsOnHost: (hang) => ({ ...storing({ existsOnHost: hang }), resumeSession: "id" }),
  resumeIntoSandbox: (hang) => ({ ...storing({ resumeIntoSandbox: hang }), resumeSession: "id" }),
};

const afterWork = {
  parseStreamLine: (hang) => agent({ parseStreamLine: hang }),
  captureToHost: (hang) => storing({ captureToHost: hang }),
  hostSessionFilePath: (hang) => storing({ hostSessionFilePath: hang }),
  readHostSession: (hang) => storing({ readHostSession: hang }, { parseSessionUsage() {} }),
  parseSessionUsage: (hang) => storing({}, { parseSessionUsage: hang }),
  validate: (hang) => ({
    prompt: "<x>",
    output: Output.object({ tag: "x", schema: { "~standard": { validate: hang } } }),
  }),
  close: (hang) => mounted({ close: hang }),
  isolatedClose: (hang) => ({ sandbox: isolatedProvider(() => ({ close: hang })).provider }),
};

test("an abort ends a run whichever callback hangs, and its commits stay", async (s) => {
  const cases = Object.entries({ ...beforeWork, ...afterWork });
  await Promise.all(
    cases.map(async ([name, options]) => {
      const controller = new AbortController();
      const hang = () => new Promise(() => controller.abort(name));
      const { signal } = controller;
      const running = run(job(WORK, { ...onBranch(name), ...options(hang), signal }));
      // A run whose work is all done may still succeed.
      await running.catch((reason) => assert.equal(reason, name));
      assert.ok(signal.aborted, `${name} was never called`);
      if (name in afterWork) assert.deepEqual(s.log(name), ["initial", "work"], name);
    }),
  );
});

test("the idle timeout ends a run whose agent provider hangs", async (s) => {
  // These promises are unreachable, and their garbage collection must not change the outcome.
  setFlagsFromString("--expose-gc");
  const collecting = setInterval(runInNewContext("gc"), 100);
  s.defer(() => clearInterval(collecting));
  for (const name of ["buildPrintCommand", "parseStreamLine"]) {
    const stuck = shellAgent("echo line", { [name]: () => new Promise(() => {}) });
    await fails(run(job("", { agent: stuck, idleTimeoutSeconds: 0.3 })), "AgentIdleTimeoutError");
  }
});
