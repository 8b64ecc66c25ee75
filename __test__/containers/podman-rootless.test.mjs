// Runs podman.test.mjs again as an ordinary user.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { PACKAGE } from "../support/package.mjs";
import { needsPodman, podmanHome } from "../support/sandboxes/podman.mjs";
import { outerEnv } from "../support/scratch.mjs";
import { test } from "../support/test.mjs";

const timeout = 300_000;

test("Podman's tests and the contract pass rootless", { needs: [needsPodman], timeout }, () => {
  const { PATH, SANDCASTLE_TEST_PODMAN, SANDCASTLE_TEST_IMAGE, CI = "" } = outerEnv;
  const { status, stdout, stderr } = spawnSync(
    join(podmanHome, "as-rootless"),
    ["node", "--test-reporter=spec", "__test__/containers/podman.test.mjs"],
    {
      cwd: PACKAGE,
      env: { PATH, SANDCASTLE_TEST_PODMAN, SANDCASTLE_TEST_IMAGE, CI },
      encoding: "utf8",
      timeout,
    },
  );
  assert.equal(status, 0, stdout + stderr);
  assert.match(stdout, /✔ rootless podman: runs commands/);
});
