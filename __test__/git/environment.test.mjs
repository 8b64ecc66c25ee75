// A script that a git hook or alias starts inherits the variables that locate git's repository.
import assert from "node:assert/strict";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { lines } from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const SETTINGS = {
  GIT_CONFIG_PARAMETERS: "'user.name=From dash c'",
  GIT_CONFIG_COUNT: "1",
  GIT_CONFIG_KEY_0: "user.email",
  GIT_CONFIG_VALUE_0: "counted@example.com",
};

/** Every variable that git lists as repository-local, each set to a path that must not be created. */
function inherited(s) {
  const names = [...lines(s.git("rev-parse", "--local-env-vars")), "GIT_QUARANTINE_PATH"];
  const locating = names.filter((name) => !(name in SETTINGS));
  const env = Object.fromEntries(locating.map((name) => [name, s.file("elsewhere")]));
  return {
    env: { ...env, ...SETTINGS },
    note: (who) =>
      `echo ${who}: ${locating.map((name) => `$${name}`).join("")} >>${s.file("seen")}`,
    seen: () => lines(s.read(s.file("seen"))).sort(),
  };
}

test("no command inherits git's repository variables, and all keep the user's settings", async (s) => {
  const { env, note, seen } = inherited(s);
  const hook = (who) => [{ command: note(who) }];
  const promptFile = s.write(s.file("prompt.md"), `!\`${note("block")}\``);
  // An empty value is filled from the script's environment.
  s.write(".sandcastle/.env", "GIT_DIR=\n");
  Object.assign(process.env, env);
  try {
    await run(
      job(`${note("agent")}; ${commit("a")}`, {
        ...mergeToHead,
        promptFile,
        verify: { command: note("check") },
        hooks: {
          host: { onWorktreeReady: hook("host hook") },
          sandbox: { onSandboxReady: hook("sandbox hook") },
        },
      }),
    );
    await (await openSandbox(s, noSandbox())).exec(note("exec"));
  } finally {
    for (const name of Object.keys(env)) delete process.env[name];
  }
  assert.deepEqual(seen(), ["agent:", "block:", "check:", "exec:", "host hook:", "sandbox hook:"]);
  assert.equal(s.git("log", "-1", "--format=%s %an %ae"), "a From dash c counted@example.com");
  assert.equal(s.exists(s.file("elsewhere")), false);
});

for (const [kind, make] of Object.entries({
  "bind-mount": bindMountProvider,
  isolated: isolatedProvider,
})) {
  test(`a custom ${kind} provider that passes on process.env gets no repository variables`, async (s) => {
    const env = { GIT_DIR: join(s.repo, ".git"), GIT_INDEX_FILE: join(s.repo, ".git/index") };
    const exports = Object.entries(env).map(([name, value]) => `export ${name}=${value}; `);
    const { provider } = make(({ exec }) => ({
      exec: (command, options) => exec(exports.join("") + command, options),
    }));
    Object.assign(process.env, env);
    try {
      await run(job(commit("a"), { ...onBranch("idea"), sandbox: provider }));
    } finally {
      for (const name of Object.keys(env)) delete process.env[name];
    }
    assert.deepEqual([s.log("idea"), s.log(), s.status()], [["initial", "a"], ["initial"], []]);
  });
}

test("a session that `sandcastle interactive` starts gets no repository variables", async (s) => {
  const { env, note, seen } = inherited(s);
  s.program("codex", `${note("session")}; ${commit("a")}`);
  const args = ["interactive", "--agent=codex", "--sandbox=no-sandbox", "--branch=idea"];
  await cliSucceeds(s, args, { env });
  assert.deepEqual(seen(), ["session:"]);
  assert.deepEqual([s.log("idea"), s.log()], [["initial", "a"], ["initial"]]);
});
