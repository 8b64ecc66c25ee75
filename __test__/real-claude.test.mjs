import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, realpathSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { commit, quote } from "./support/agents.mjs";
import { lines } from "./support/checks.mjs";
import { dockerOptions, engine, needsEngine } from "./support/engine.mjs";
import { program, test } from "./support/harness.mjs";
import { outerEnv, TIDY } from "./support/scratch.mjs";
import { runScript } from "./support/script.mjs";
import { needsTmux, startInTerminal } from "./support/terminal.mjs";

const { SANDCASTLE_TEST_CLAUDE: cli, SANDCASTLE_TEST_NETNS: engineNetns } = outerEnv;
const offline = import.meta.resolve("./support/offline.mjs");
const unshare = ["unshare", "--net", ...(process.getuid() === 0 ? [] : ["--map-root-user"])];
const nsenter = ["nsenter", `--net=${engineNetns}`];

const needsCli = () =>
  cli && existsSync(cli) ? undefined : "SANDCASTLE_TEST_CLAUDE does not name the Claude Code CLI";

const needsToRun = (command, reason) => () =>
  spawnSync(command[0], [...command.slice(1), "true"]).status === 0 ? undefined : reason;

const onlyEnv = (s, extra = {}) => [
  "env",
  "-i",
  ...Object.entries({
    PATH: process.env.PATH,
    HOME: s.home,
    TMPDIR: s.tmp,
    TERM: "xterm-256color",
    LANG: "C.UTF-8",
    GIT_CONFIG_NOSYSTEM: "1",
    ...extra,
  }).map(([key, value]) => `${key}=${value}`),
];

function onHost(s) {
  symlinkSync(realpathSync(cli), join(s.bin, "claude"));
  const withLoopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  return { prefix: [...unshare, ...onlyEnv(s), ...withLoopback], options: null };
}

function inDocker(s) {
  // The image may lack this library, which the CLI links.
  const librt = execFileSync("ldd", [cli], { encoding: "utf8" }).match(/\/\S+\/librt\.so\.1/) ?? [];
  const options = dockerOptions(s, {
    network: "host",
    env: {
      PATH: "/home/agent/cli:/usr/local/bin:/usr/bin:/bin",
      LD_LIBRARY_PATH: "/home/agent/cli",
    },
    mounts: [[cli, "claude"], ...librt.map((path) => [path, basename(path)])].map(
      ([path, name]) => ({
        hostPath: realpathSync(path),
        sandboxPath: `~/cli/${name}`,
        readonly: true,
      }),
    ),
  });
  return { prefix: [...nsenter, ...onlyEnv(s, engine().env)], options };
}

const setups = [
  {
    where: "host",
    isolate: onHost,
    needs: [needsCli, program("ip"), needsToRun(unshare, "can't make a network namespace")],
  },
  {
    where: "docker",
    isolate: inDocker,
    needs: [
      needsCli,
      needsEngine,
      needsToRun(nsenter, "SANDCASTLE_TEST_NETNS does not name the engine's network namespace"),
    ],
  },
];

async function runResumeFork({ run, claudeCode, place, merging }, { offline, options, commands }) {
  const model = await (await import(offline)).startOfflineModel(commands);
  const agent = claudeCode("claude-opus-4-8", { env: model.env });
  const first = await run({ agent, sandbox: place(options), prompt: "task-one", ...merging });
  const resumed = await first.resume("task-two");
  const forked = await resumed.fork("task-three");
  model.close();
  return [first, resumed, forked];
}

async function session(tools, { offline, options, commands, skipFirstRun }) {
  const model = await (await import(offline)).startOfflineModel(commands);
  const result = await tools.interactive({
    // The CLI's own default mode asks the model's server for a check that ours lacks.
    agent: tools.claudeCode("claude-opus-4-8", {
      env: model.env,
      permissionMode: options ? undefined : "default",
    }),
    sandbox: tools.place(options),
    prompt: "task-one",
    hooks: { sandbox: { onSandboxReady: [{ command: skipFirstRun }] } },
    ...tools.merging,
  });
  model.close();
  return result;
}

function skipFirstRun(s) {
  const trusted = { hasTrustDialogAccepted: true };
  const settings = {
    hasCompletedOnboarding: true,
    bypassPermissionsModeAccepted: true,
    customApiKeyResponses: { approved: ["dummy"], rejected: [] },
    projects: { [s.repo]: trusted, WORKTREE: trusted },
  };
  return `echo ${quote(JSON.stringify(settings))} | sed "s|WORKTREE|$PWD|" >~/.claude.json`;
}

const commands = {
  "task-one": commit("one"),
  "task-two": commit("two"),
  "task-three": commit("three"),
};

for (const { where, isolate, needs } of setups) {
  const timeout = 120_000;

  test(`${where}: the real CLI runs, resumes and forks`, { needs, timeout }, async (s) => {
    const { prefix, options } = isolate(s);
    const data = { offline, options, commands };
    const results = (await runScript(s, runResumeFork, data, { prefix })).value;

    assert.deepEqual(
      results.map(({ stdout, commits }) => [stdout, s.subjects(commits)]),
      [
        ["Finished task-one.", ["one"]],
        ["Finished task-one + task-two.", ["two"]],
        ["Finished task-one + task-two + task-three.", ["three"]],
      ],
    );
    assert.deepEqual(s.log(), ["initial", "one", "two", "three"]);
    assert.deepEqual(s.leftovers(), TIDY);
    const [first, resumed, forked] = results.map(({ iterations }) => iterations[0]);
    assert.equal(resumed.sessionId, first.sessionId);
    assert.notEqual(forked.sessionId, first.sessionId);
    assert.deepEqual(first.contextWindow, { tokens: 3211 });
    if (options) {
      assert.ok(forked.sessionFilePath.startsWith(s.home) && s.exists(forked.sessionFilePath));
      assert.equal(forked.usage.cacheReadInputTokens, 3000);
    }
  });

  const onTerminal = { needs: [...needs, needsTmux], timeout };
  test(
    `${where}: the real TUI follows a resize, and its commit is merged`,
    onTerminal,
    async (s) => {
      const { prefix, options } = isolate(s);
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
      assert.deepEqual(s.leftovers(), TIDY);
    },
  );
}
