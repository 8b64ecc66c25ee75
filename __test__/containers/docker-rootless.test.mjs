// Rootless Docker. As root, this file runs itself again as the engine's user.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { statSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { docker } from "@ai-hero/sandcastle/sandboxes/docker";
import { assertIncludes, fails, lines } from "../support/assertions.mjs";
import { cli } from "../support/cli/spawn.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { PACKAGE } from "../support/package.mjs";
import { NO_LEFTOVERS, outerEnv } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const { PATH, SANDCASTLE_TEST_ROOTLESS_DOCKER: state, SANDCASTLE_TEST_IMAGE: image } = outerEnv;

const needs = [
  () =>
    state ? undefined : 'no rootless Docker; as root, run eval "$(scripts/test-rootless-docker)"',
];

/** Builds an image whose user is `user`, with `build-image`. */
async function build(s, user) {
  process.env.DOCKER_HOST = `unix://${state}/home/docker.sock`;
  const imageName = `sandcastle-rootless:${randomUUID()}`;
  s.write(".sandcastle/Dockerfile", `FROM ${image}\nARG AGENT_UID\nARG AGENT_GID\nUSER ${user}\n`);
  s.write(".sandcastle/.gitignore", "*\n");
  const { code, stderr } = await cli(s, ["docker", "build-image", "--image-name", imageName]);
  assert.equal(code, 0, stderr);
  s.defer(() => execFileSync("docker", ["rmi", imageName], { stdio: "pipe" }));
  return { imageName, network: "none" };
}

if (process.getuid() === 0 || !state) {
  test("the tests of rootless Docker pass, as its user", { needs, timeout: 180_000 }, () => {
    const { status, stdout, stderr } = spawnSync(
      join(state, "as-rootless"),
      ["node", "--test-reporter=spec", "__test__/containers/docker-rootless.test.mjs"],
      {
        cwd: PACKAGE,
        env: { PATH, SANDCASTLE_TEST_ROOTLESS_DOCKER: state, SANDCASTLE_TEST_IMAGE: image },
        encoding: "utf8",
        timeout: 180_000,
      },
    );
    assert.equal(status, 0, stdout + stderr);
    assertIncludes(stdout, "pass 2");
  });
} else {
  test("an agent commits in an image from build-image, and its files are the user's", async (s) => {
    const options = await build(s, "$AGENT_UID:$AGENT_GID");
    const user = execFileSync("docker", [
      "inspect",
      "--format={{.Config.User}}",
      options.imageName,
    ]);
    assert.equal(String(user), "0:0\n");
    const done = await run(
      job(`id -u; echo $IS_SANDBOX; ${commit("a")}`, { sandbox: docker(options) }),
    );
    assert.deepEqual(
      [lines(done.stdout), s.log()],
      [
        ["0", "1"],
        ["initial", "a"],
      ],
    );
    assert.equal(statSync(join(s.repo, "a")).uid, process.getuid());
  });

  test("an image that was built for another uid works too, and doctor agrees", async (s) => {
    const options = await build(s, "1000:1000");
    await run(job(commit("a"), { sandbox: docker(options), ...mergeToHead }));
    assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
    const { stdout } = await cli(s, [
      "doctor",
      "--sandbox=docker",
      `--image-name=${options.imageName}`,
    ]);
    assert.match(stdout, /built for uid 1000$/m);

    const sandbox = docker({ ...options, containerUid: 7 });
    await fails(run(job("true", { sandbox })), "WorktreeError", "UID mismatch");
  });
}
