// `sandcastle interactive`.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { assertIncludes, pick } from "../support/assertions.mjs";
import {
  cliFails,
  cliSucceeds,
  confinedCli,
  confinedEnv,
  imageWith,
} from "../support/cli/confined.mjs";
import { init } from "../support/cli/init.mjs";
import { cliInTerminal } from "../support/cli/spawn.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { engine, withEngine } from "../support/sandboxes/docker.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsTmux } from "../support/terminal.mjs";
import { test } from "../support/test.mjs";

const ON_HOST = ["interactive", "--agent", "codex", "--sandbox", "no-sandbox"];

const fake = (s, script) => s.program("codex", script);

const short = (s, ref) => s.git("rev-parse", ref).slice(0, 7);

test("without a terminal, interactive names the flags that it lacks", async (s) => {
  assertIncludes(await cliFails(s, ["interactive"]), "pass --agent and --sandbox");
  assertIncludes(await cliFails(s, ["interactive", "--agent", "x"]), "claude-code, pi, codex");
  assertIncludes(await cliFails(s, ["interactive", "--sandbox", "x"]), "docker, podman");
  assertIncludes(await cliFails(s, [...ON_HOST, "--branch", "a b"]), "not a valid branch name");
});

test("a session on a branch ends with its commits, what it left, and its exit code", async (s) => {
  const odd = String.raw`git commit -q --allow-empty -m "$(printf 'odd\033[2J')"`;
  fake(s, `printf '%s\\n' "$@" >${s.file("argv")}; ${commit("one")}; ${odd}; echo >draft; exit 3`);
  const args = [...ON_HOST, "--model", "m-1", "--branch", "idea", "say $(hi)"];
  const { code, stdout } = await confinedCli(s, args);
  assert.equal(code, 3);
  assertIncludes(s.read(s.file("argv")), "--model\nm-1\n", "say $(hi)\n");
  assertIncludes(
    stdout,
    `2 commits on idea:
  ${short(s, "idea~")} one
  ${short(s, "idea")} odd?[2J
To merge: git merge idea
The worktree is kept at .sandcastle/worktrees/idea
`,
  );
  assert.deepEqual(s.log(), ["initial"]);
});

test("a session that is stopped still lists its commits", async (s) => {
  const gate = s.gate();
  confinedEnv(s, "sleep");
  fake(s, `${commit("one")}; ${gate.wait}`);
  const session = confinedCli(s, ON_HOST);
  await gate.reached();
  const [, id] = /^(\w+) .* interactive$/m.exec(await cliSucceeds(s, ["ps"]));
  assertIncludes(await cliFails(s, ["logs"]), "is an interactive session");
  await cliSucceeds(s, ["stop", id]);
  const { code, stdout, stderr } = await session;
  assert.equal(code, 1);
  assertIncludes(stdout, `1 commit on main:\n  ${short(s, "main")} one\n`);
  assertIncludes(stderr, "stopped by `sandcastle stop`");
});

test("a session takes its agent, model, image and keys from the project", withEngine, async (s) => {
  const image = imageWith(s, { claude: `#!/bin/sh\n${commit("said", "$KEY $*")}\n` });
  s.write(".sandcastle/main.ts", `claudeCode("m-2"); docker({ imageName: "${image}" });`);
  s.write(".sandcastle/.env", "KEY=k\n");
  s.git("worktree", "add", "-q", s.file("linked"));
  const stdout = await cliSucceeds(s, ["interactive"], {
    cwd: s.file("linked"),
    env: engine().env,
  });
  assertIncludes(stdout, `1 commit on linked:\n  ${short(s, "linked")} said\n`);
  assert.equal(s.git("show", "linked:said"), "k --dangerously-skip-permissions --model m-2");
});

test("on a terminal, interactive asks for what is missing", { needs: [needsTmux] }, async (s) => {
  fake(s, `echo "ready: $*"; read -r name; ${commit("$name")}`);
  const terminal = cliInTerminal(s, ["interactive"], confinedEnv(s));
  await terminal.shows("Which agent?");
  terminal.press("Down", "Down", "Enter");
  await terminal.shows("Which model?");
  terminal.press("Enter");
  await terminal.shows("Where should it run?");
  const count = terminal.screen().split("Where should it run?")[1].match(/[●○]/g).length;
  terminal.press(...Array(count - 1).fill("Down"), "Enter");
  await terminal.shows("ready: --model gpt-");
  terminal.type("typed\n");
  assert.deepEqual(pick(await terminal.ended(), "code", "restored"), { code: 0, restored: true });
  assertIncludes(terminal.screen(), `1 commit on main:\n  ${short(s, "main")} typed\n`);
});

test("after init, a session runs in the native sandbox that init picked", {
  needs: [needsTmux, needsBwrap],
}, async (s) => {
  await init(s, { agent: "codex", sandbox: "bwrap" });
  fake(s, `echo "ready in $HOME"; read -r name; ${commit("$name")}`);
  const terminal = cliInTerminal(s, ["interactive"], confinedEnv(s, "bwrap"));
  await terminal.shows("ready in /home/agent");
  terminal.type("typed\n");
  assert.deepEqual(pick(await terminal.ended(), "code", "restored"), { code: 0, restored: true });
  assert.deepEqual(s.log(), ["initial", "typed"]);
});

test("when the scripts use several sandboxes, a confining one is preselected", {
  needs: [needsTmux],
}, async (s) => {
  s.write(".sandcastle/main.ts", 'codex("m-3"); noSandbox(); podman();');
  const terminal = cliInTerminal(s, ["interactive"], confinedEnv(s));
  await terminal.shows("● podman");
  terminal.press("C-c");
  await terminal.ended();
});

test("the merge command works as printed, beside a tag and under merge.ff=only", async (s) => {
  s.git("branch", "idea");
  s.git("tag", "idea");
  s.git("config", "merge.ff", "only");
  s.commit("mine", "");
  fake(s, commit("one"));
  const [, command] = /^To merge: (.+)$/m.exec(
    await cliSucceeds(s, [...ON_HOST, "--branch", "idea"]),
  );
  execSync(command, { cwd: s.repo, stdio: "pipe" });
  assert.deepEqual(s.log().slice(1), ["mine", "one"]);
});
