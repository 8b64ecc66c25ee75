import assert from "node:assert/strict";
import { createSandbox } from "@ai-hero/sandcastle";
import { sandboxContract } from "./support/contract.mjs";
import { places } from "./support/engine.mjs";
import { test } from "./support/harness.mjs";
import { sandboxes } from "./support/sandboxes.mjs";

for (const sandbox of sandboxes) sandboxContract(sandbox);

for (const { where, needs, sandbox } of places) {
  test(`${where}: createSandbox's exec keeps the provider's tail`, { needs }, async (s) => {
    const provider = sandbox(s, { maxOutputTailChars: 9 });
    const box = await s.open(createSandbox({ branch: "work", sandbox: provider }));
    const options = { stdin: "one\ntwo\nfour\nlast", onLine() {} };
    assert.equal((await box.exec("cat", options)).stdout, "four\nlast");
    await box.close();
    await assert.rejects(box.exec("true"), /closed/);
  });
}
