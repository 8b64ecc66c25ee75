// The real Claude Code's interface, on a terminal.
import assert from "node:assert/strict";
import { docker, host, offline } from "../../support/agent-clis/isolation.mjs";
import { lines } from "../../support/assertions.mjs";
import { needsBwrap } from "../../support/sandboxes/bwrap.mjs";
import { NO_LEFTOVERS } from "../../support/scratch.mjs";
import { commit, quote } from "../../support/shell-agent.mjs";
import { needsTmux, startInTerminal } from "../../support/terminal.mjs";
import { test } from "../../support/test.mjs";

async function session(tools, { offline, options, commands, skipFirstRun }) {
  const { startOfflineAgent } = await import(offline);
  // The CLI's default permission mode calls an endpoint that the scripted model lacks.
  const permissionMode = options ? undefined : "default";
  const model = await startOfflineAgent("claudeCode", commands, { permissionMode });
  const result = await tools.interactive({
    agent: model.agent,
    sandbox: options?.module ? (await import(options.module)).bwrap() : tools.sandboxFrom(options),
    prompt: "task-one",
    hooks: { sandbox: { onSandboxReady: [{ command: skipFirstRun }] } },
    ...tools.mergeToHead,
  });
  model.close();
  return result;
}

function skipFirstRun(s) {
  const trusted = { hasTrustDialogAccepted: true };
  const runOptions = {
    hasCompletedOnboarding: true,
    bypassPermissionsModeAccepted: true,
    customApiKeyResponses: { approved: ["dummy"], rejected: [] },
    projects: { [s.repo]: trusted, WORKTREE: trusted },
  };
  return `echo ${quote(JSON.stringify(runOptions))} | sed "s|WORKTREE|$PWD|" >~/.claude.json`;
}

const commands = { "task-one": commit("one") };

const bwrap = {
  where: "bwrap",
  needs: [...host.needs, needsBwrap],
  isolate: (s, name) => ({
    ...host.isolate(s, name),
    options: { module: import.meta.resolve("@ai-hero/sandcastle/sandboxes/bwrap") },
  }),
};

for (const { where, isolate, needs } of [host, docker, bwrap]) {
  const onTerminal = { needs: [...needs, needsTmux], timeout: 120_000 };
  test(
    `${where}: Claude Code's TUI follows a resize, and its commit is merged`,
    onTerminal,
    async (s) => {
      const { prefix, options } = isolate(s, "claudeCode");
      const data = { offline, options, commands, skipFirstRun: skipFirstRun(s) };
      const terminal = startInTerminal(s, session, data, { columns: 100, rows: 40, prefix });
      // The input box is drawn with rules as wide as the window.
      const drawsAt = (width) =>
        terminal.waitFor(`a rule of ${width} columns`, () =>
          lines(terminal.screen()).some((line) => line.trim() === "─".repeat(width)),
        );

      if (!options) {
        await terminal.shows("Do you want to proceed");
        // The dialog ignores keys for a moment after it opens.
        await terminal.waitFor("the dialog to close", () => {
          if (!terminal.screen().includes("Do you want to proceed")) return true;
          terminal.press("Enter");
          return false;
        });
      }
      await terminal.shows("Finished task-one.");
      await drawsAt(100);
      terminal.resize(130, 45);
      await drawsAt(130);
      terminal.type("/exit");
      await terminal.shows("/exit");
      terminal.press("Enter");

      const { code, restored, value } = await terminal.ended();
      assert.deepEqual({ code, restored }, { code: 0, restored: true }, terminal.screen());
      assert.deepEqual([value.exitCode, s.subjects(value.commits)], [0, ["one"]]);
      assert.deepEqual(s.log(), ["initial", "one"]);
      assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
    },
  );
}
