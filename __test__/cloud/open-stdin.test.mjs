// Each SDK adapter writes to a running program's stdin. Only Rust asks for that, so the test takes
// Rust's place: it calls the adapter that the provider gave to the addon.
import assert from "node:assert/strict";
import { mock } from "node:test";
import { binding } from "../../dist/binding.js";
import { until } from "../support/assertions.mjs";
import { fakeCloud, needsCloud } from "../support/fake-cloud/providers.mjs";
import { test } from "../support/test.mjs";

for (const name of ["vercel", "daytona"]) {
  test(`${name}: a program answers each line of stdin`, { needs: [needsCloud] }, async (s) => {
    const { mock: starts } = mock.method(binding, "startCloudSandbox");
    s.defer(() => starts.restore());
    await s.open((await fakeCloud(s, name)).provider().create({ env: {} }));
    const [, adapter] = starts.calls[0].arguments;
    assert.equal(adapter.streamsStdin, true);

    const script = 'while read -r line && [ "$line" ]; do echo "got $line"; done; echo end';
    const lines = ["one", "two"];
    let [stdout, sent, finish] = ["", 0];
    const program = {
      sendOutput(isStderr, text) {
        if (!isStderr) stdout += text;
      },
      async nextInput() {
        if (sent > 0) await until("the answer", () => stdout.includes(`got ${lines[sent - 1]}`));
        return sent < lines.length ? `${lines[sent++]}\n` : null;
      },
      finished: () =>
        new Promise((resolve) => {
          finish = resolve;
        }),
    };
    await adapter.run([{ argv: ["sh", "-c", script], sudo: false, hasStdin: true }, program]);
    finish();
    assert.equal(stdout, "got one\ngot two\nend\n");
  });
}
