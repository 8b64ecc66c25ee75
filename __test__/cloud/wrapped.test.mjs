// A cloud provider behaves the same when a user's `create` wraps it.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { fakeCloud, needsCloud } from "../support/fake-cloud/providers.mjs";
import { job } from "../support/jobs.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const needs = [needsCloud];

for (const name of ["vercel", "daytona"]) {
  test(`${name}: a wrapped sandbox's own files are replaced`, { needs }, async (s) => {
    const provider = (await fakeCloud(s, name)).provider();
    async function create(options) {
      const handle = await provider.create(options);
      assert.equal((await handle.exec("touch from-the-image")).exitCode, 0);
      return {
        ...handle,
        exec: (...args) => handle.exec(...args),
        copyFileOut: (...args) => handle.copyFileOut(...args),
      };
    }
    const script = `[ ! -e from-the-image ] && ${commit("a")}`;
    await run(job(script, { sandbox: { ...provider, create } }));
    assert.deepEqual(s.log(), ["initial", "a"]);
  });
}
