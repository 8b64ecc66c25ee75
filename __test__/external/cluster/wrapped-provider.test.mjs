// `kubernetes()` with its `create` wrapped.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { createSandbox } from "@ai-hero/sandcastle";
import { newNamespace, withCluster } from "../../support/sandboxes/cluster.mjs";
import { test } from "../../support/test.mjs";

test("a wrapped provider keeps its history and its repository", withCluster, async (s) => {
  const provider = (await newNamespace(s)).sandbox();
  const sandbox = {
    ...provider,
    create: async (it) => ({ ...(await provider.create({ ...it })) }),
  };
  const cwd = s.init(s.file("other"));
  s.git("-C", cwd, "branch", "unrelated");
  const box = await s.open(createSandbox({ cwd, branch: "work", sandbox }));
  assert.equal((await box.exec("git branch -a --list '*unrelated'")).stdout, "");
  assert.notDeepEqual(readdirSync(join(cwd, ".git/sandcastle/pods")), []);
  assert.equal(s.exists(".git/sandcastle/pods"), false);
});
