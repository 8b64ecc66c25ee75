// A container's PID 1: reaping orphans, and running the image's entrypoint.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { until } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import {
  container,
  dockerCli,
  engine,
  needsEngine,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanSandbox } from "../support/sandboxes/podman.mjs";
import { outerEnv } from "../support/scratch.mjs";
import { test } from "../support/test.mjs";

async function assertReaps({ exec }) {
  await exec("for n in $(seq 20); do (true &); done");
  await until("no zombie", async () => !(await exec("ps -eo stat=")).stdout.includes("Z"));
}

for (const [name, needs, provider] of [
  ["docker", [needsEngine], container],
  ["podman", [needsPodman], podmanSandbox],
]) {
  test(`${name}: orphans are reaped, also after \`pkill sleep\``, { needs }, async (s) => {
    const box = await openSandbox(s, provider(s));
    await assertReaps(box);
    assert.equal((await box.exec("pkill sleep && kill 1")).exitCode, 0);
    await assertReaps(box);
  });
}

function buildImage(s, instructions) {
  const imageName = `sandcastle-entrypoint:${randomUUID()}`;
  const input = `FROM ${engine().image}\n${instructions}\nCMD ["sleep", "1000"]\n`;
  execFileSync("docker", ["build", "-qt", imageName, "-"], { input, env: outerEnv, stdio: "pipe" });
  s.defer(() => dockerCli("rmi", imageName));
  return imageName;
}

test("an image's own entrypoint and command still run, once", withEngine, async (s) => {
  const entry = s.program("entry", `echo "$#: $*" >>${s.file("ran")}; exec "$@"`);
  const imageName = buildImage(s, `ENTRYPOINT ["${entry}"]`);
  await assertReaps(await openSandbox(s, container(s, { imageName })));
  assert.equal(s.read(s.file("ran")), "2: sleep 1000\n");
});

test("an image that drops its base's entrypoint runs its command", withEngine, async (s) => {
  const imageName = buildImage(s, 'ENTRYPOINT [""]');
  await assertReaps(await openSandbox(s, container(s, { imageName })));
});
