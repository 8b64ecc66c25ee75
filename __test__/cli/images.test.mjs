// `build-image` and `remove-image`.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { assertExcludes, assertIncludes, lines, until } from "../support/assertions.mjs";
import { cli, startCli } from "../support/cli/spawn.mjs";
import { isRunning } from "../support/proc.mjs";
import { engine, needsEngine } from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanEnv } from "../support/sandboxes/podman.mjs";
import { test } from "../support/test.mjs";

const ENGINES = [
  { name: "docker", file: "Dockerfile", needs: [needsEngine], env: () => engine().env },
  { name: "podman", file: "Containerfile", needs: [needsEngine, needsPodman], env: podmanEnv },
];

for (const { name, file, needs, env } of ENGINES) {
  test(`${name}: the build context never includes .env, logs or worktrees`, {
    needs,
  }, async (s) => {
    Object.assign(process.env, env());
    // The name keeps the step from being cached.
    const image = `sandcastle-context:${randomUUID()}`;
    const run = (...args) => cli(s, [name, ...args, "--image-name", image]);
    const copied = async (...flags) => {
      const { code, stdout, stderr } = await run("build-image", ...flags);
      assert.equal(code, 0, stdout + stderr);
      assert.ok(stdout.endsWith("Build complete!\n"));
      assertExcludes(stdout + stderr, "\x1b");
      assert.equal((await run("remove-image")).stdout, "Image removed.\n");
      return lines(stdout)
        .flatMap((line) => line.match(/^\/ctx\/(.*)/)?.[1] ?? [])
        .sort();
    };
    const recipe = `FROM ${engine().image}\nCOPY . /ctx\nRUN find /ctx ! -type d; echo ${image} >&2\n`;
    // As 0.13.0 leaves it, with no .dockerignore.
    s.write(`.sandcastle/${file}`, recipe);
    for (const path of [".env", ".env.local", ".env.example", "logs/a.log", "worktrees/w/a"]) {
      s.write(`.sandcastle/${path}`, "KEY=secret");
    }
    assert.deepEqual(await copied(), [".env.example", file]);

    for (const path of ["api/.env", "keys", "big/a", "docs/a.md", "docs/keep.md"])
      s.write(path, "x");
    fs.symlinkSync("keys", ".env");
    fs.symlinkSync("README.md", "link");
    s.write(".dockerignore", ".git\nbig\ndocs\n!docs/keep.md\n!.sandcastle/.env\n");
    const before = s.status();
    assert.deepEqual(await copied(`--${file.toLowerCase()}`, `.sandcastle/${file}`), [
      ".dockerignore",
      ".sandcastle/.env.example",
      `.sandcastle/${file}`,
      "README.md",
      "docs/keep.md",
      "link",
    ]);
    assert.deepEqual(s.status(), before);

    const again = await run("remove-image");
    assert.equal(again.code, 1);
    assert.match(again.stderr, /^(Docker|Podman) operation failed: .* does not exist/);
  });
}

test("a build that can't start says why, and blames no engine", async (s) => {
  assertIncludes((await cli(s, ["docker", "build-image"])).stderr, "No .sandcastle/ found");
  s.write(".sandcastle/Dockerfile", "");
  const { code, stderr } = await cli(s, ["docker", "build-image", "--dockerfile", "typo"]);
  assert.deepEqual([code, stderr], [1, `Docker operation failed: ${s.repo}/typo does not exist\n`]);
});

test("Docker gets the user's ids, and any amount of output is shown", async (s) => {
  s.write(".sandcastle/Dockerfile", "");
  s.program("docker", `echo "$*"; yes ${"x".repeat(9999)} | head -n 1100; printf end >&2`);
  const { code, stdout, stderr } = await cli(s, ["docker", "build-image"]);
  assert.deepEqual([code, stderr, lines(stdout).length], [0, "end\n", 1103]);
  const ids = [`AGENT_UID=${process.getuid()}`, `AGENT_GID=${process.getgid()}`];
  assertIncludes(lines(stdout)[1], "--tag=sandcastle:repo", ...ids);
});

const STOPS = {
  "a signal": ({ child }) => child.kill("SIGTERM"),
  "a closed pipe": ({ child }) => child.stdout.destroy(),
};

for (const [cause, stop] of Object.entries(STOPS)) {
  test(`output is live, and ${cause} ends the build and leaves nothing`, async (s) => {
    s.write(".sandcastle/Dockerfile", "");
    s.program("docker", "echo $$ >&2; while :; do echo step; sleep 0.05; done");
    const build = startCli(s, ["docker", "build-image"]);
    await until("both streams", () => build.text.stdout.includes("step") && build.text.stderr);
    stop(build);
    const { code, stderr } = await build.ended;
    assert.notEqual(code, 0);
    assert.match(stderr, /^\d+\n(Terminated\n)?$/);
    await until("the builder to end", () => !isRunning(Number.parseInt(stderr, 10)));
    assert.deepEqual(fs.readdirSync(".sandcastle"), ["Dockerfile"]);
  });
}
