// Custom providers that leave a command's stdin open, and never write to it.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdirSync, readdirSync } from "node:fs";
import { run } from "@ai-hero/sandcastle";
import { assertExcludes, fails } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, verified } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const SECRET = "it's a $ecret\nof two lines";

/** An `exec` that can't see the host's temporary folders, and records its commands. */
function execWithoutStdin(s, commands, passes = () => false) {
  const env = { PATH: process.env.PATH, HOME: s.file("home"), TMPDIR: s.file("tmp") };
  for (const folder of [env.HOME, env.TMPDIR]) mkdirSync(folder, { recursive: true });
  return (command, { cwd, stdin } = {}) =>
    new Promise((resolve) => {
      commands.push(command);
      const inside = command.replaceAll(`${s.tmp}/sandcastle-`, "/absent/");
      const child = execFile("sh", ["-c", inside], { cwd, env }, (error, stdout, stderr) =>
        resolve({ stdout, stderr, exitCode: error?.code ?? 0 }),
      );
      s.defer(() => child.stdin.destroy());
      if (passes(stdin)) child.stdin.end(stdin);
    });
}

const broken = { copyFileIn: async () => {} };
const providers = {
  "an isolated provider with no stdin": (exec) => isolatedProvider(() => ({ exec: exec() })),
  "an isolated provider with no empty stdin": (exec) =>
    isolatedProvider(() => ({ exec: exec(Boolean) })),
  "a bind-mount provider with no stdin": (exec) => bindMountProvider(() => ({ exec: exec() })),
  "a bind-mount provider with stdin and no copying": (exec) =>
    bindMountProvider(() => ({ exec: exec(Boolean), ...broken })),
};

for (const [name, make] of Object.entries(providers)) {
  test(`${name} syncs, verifies and gets the agent's env`, async (s) => {
    const commands = [];
    const { provider } = make((passes) => execWithoutStdin(s, commands, passes));
    await run(job(commit("first"), { sandbox: provider, ...verified("test -f first") }));
    assert.deepEqual(s.log(), ["initial", "first"]);

    const sandbox = await openSandbox(s, provider);
    for (const file of ["one", "two"]) {
      const agent = shellAgent(commit(file, "$API_KEY"), { env: { API_KEY: SECRET } });
      await sandbox.run({ agent, prompt: "work" });
      assert.equal(s.git("show", `work:${file}`), SECRET);
    }
    assertExcludes(commands.join("\n"), "ecret");
    assert.deepEqual(readdirSync(s.file("tmp")), []);
  });
}

test("a provider on the host needs neither stdin nor copying for the agent's env", async (s) => {
  const { provider, calls } = bindMountProvider(() => broken);
  const agent = shellAgent(commit("key", "$API_KEY"), { env: { API_KEY: SECRET } });
  await (await openSandbox(s, provider)).run({ agent, prompt: "work" });
  assert.equal(s.git("show", "work:key"), SECRET);
  assertExcludes(JSON.stringify(calls.exec), "ecret");
});

test("a provider that has no way to receive the agent's env fails instead of dropping it", async (s) => {
  const exec = execWithoutStdin(s, [], () => true);
  const { provider } = bindMountProvider(() => ({
    exec: (it, { cwd }) => exec(it, { cwd }),
    ...broken,
  }));
  const agent = shellAgent("true", { env: { API_KEY: SECRET } });
  await fails((await openSandbox(s, provider)).run({ agent, prompt: "x" }), "ExecError", "stdin");
});

for (const branches of [1, 450]) {
  test(`a shallow clone with ${branches} boundary commits syncs in without stdin`, async (s) => {
    const commitOn = (at) =>
      `commit refs/heads/b${at}\ncommitter U <u@example.com> ${at} +0000\ndata 0\nfrom main\n\n`;
    s.write(s.file("stream"), Array.from({ length: branches }, (_, at) => commitOn(at)).join(""));
    s.git("-c", `alias.load=!git fast-import --quiet <${s.file("stream")}`, "load");
    const cwd = s.file("shallow");
    s.git(
      "clone",
      "-q",
      "--bare",
      "--depth=1",
      "--no-single-branch",
      `file://${s.repo}`,
      `${cwd}/.git`,
    );
    s.git("-C", cwd, "config", "core.bare", "false");
    s.git("-C", cwd, "reset", "-q", "--hard");
    const { provider } = isolatedProvider(() => ({ exec: execWithoutStdin(s, []) }));
    const sandbox = await openSandbox(s, provider, { cwd });
    const { stdout } = await sandbox.exec("git fsck >&2 && cat .git/shallow");
    assert.equal(stdout, s.read(cwd, ".git/shallow"));
  });
}
