// The contract that every sandbox must pass, run on each provider that needs no cluster.
import assert from "node:assert/strict";
import { noSandbox } from "@ai-hero/sandcastle";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { openSandbox } from "../support/entry-points.mjs";
import { fakeCloud, needsCloud } from "../support/fake-cloud/providers.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { sandboxContract } from "../support/sandboxes/contract.mjs";
import { container, hostAndDocker, needsEngine } from "../support/sandboxes/docker.mjs";
import { needsPodman, podmanSandbox } from "../support/sandboxes/podman.mjs";
import { test } from "../support/test.mjs";

sandboxContract({ name: "no-sandbox", provider: () => noSandbox() });
sandboxContract({ name: "docker", needs: [needsEngine], provider: container });
sandboxContract({ name: "podman", needs: [needsPodman], provider: podmanSandbox });
sandboxContract({ name: "bwrap", needs: [needsBwrap], provider: () => bwrap() });
for (const name of ["vercel", "daytona"]) {
  const provider = async (s) => (await fakeCloud(s, name)).provider();
  sandboxContract({ name, needs: [needsCloud], provider });
}

for (const { where, needs, sandbox } of hostAndDocker) {
  test(`${where}: createSandbox's exec keeps the provider's tail`, { needs }, async (s) => {
    const provider = sandbox(s, { maxOutputTailChars: 9 });
    const box = await openSandbox(s, provider);
    const options = { stdin: "one\ntwo\nfour\nlast", onLine() {} };
    assert.equal((await box.exec("cat", options)).stdout, "four\nlast");
    await box.close();
    await assert.rejects(box.exec("true"), /closed/);
  });
}
