import assert from "node:assert/strict";
import { createSandbox } from "@ai-hero/sandcastle";
import { rejection } from "./support/checks.mjs";
import { places } from "./support/engine.mjs";
import { test } from "./support/harness.mjs";
import { family } from "./support/processes.mjs";

for (const { where, needs, sandbox } of places) {
  const open = (s, options) =>
    s.open(createSandbox({ branch: "work", sandbox: sandbox(s, options) }));

  test(`${where}: exec returns streams and exit codes faithfully`, { needs }, async (s) => {
    const { exec } = await open(s);
    assert.deepEqual(await exec("cat; echo err >&2; exit 3", { stdin: "in\r\n" }), {
      stdout: "in\r\n",
      stderr: "err\n",
      exitCode: 3,
    });
    assert.deepEqual(await exec("cat; pwd", { cwd: s.shared }), {
      stdout: `${s.shared}\n`,
      stderr: "",
      exitCode: 0,
    });
    assert.equal((await exec("kill -KILL $$")).exitCode, 137);
    assert.equal((await exec(String.raw`printf '\303'; sleep 0.1; printf '\251'`)).stdout, "é");

    const large = "é🏰\n".repeat(300_000);
    assert.ok((await exec("cat", { stdin: large })).stdout === large, "the echo differs");
    assert.equal((await exec("exit 5", { stdin: large })).exitCode, 5);
  });

  test(`${where}: onLine gets every line live, and the result is a tail`, { needs }, async (s) => {
    const { exec } = await open(s, { maxOutputTailChars: 9 });
    const [seen, gate] = [[], s.gate()];
    const onLine = (line) => {
      seen.push(line);
      gate.open();
    };
    const script = String.raw`echo live; ${gate.hold}; printf 'a\r\nb\r\nc\rd\n\nfour\nlast'`;
    const { stdout } = await exec(script, { onLine });
    assert.deepEqual(seen, ["live", "a", "b", "c", "d", "", "four", "last"]);
    assert.equal(stdout, "four\nlast");
  });

  test(`${where}: a throwing onLine kills the command and rejects`, { needs }, async (s) => {
    const [box, processes, thrown] = [await open(s), family(s), new Error("mine")];
    const onLine = (line) => {
      if (line === "now") throw thrown;
    };
    const running = box.exec(`${processes.start}; echo now; exec sleep 300`, { onLine });
    assert.equal(await rejection(running), thrown);
    assert.deepEqual(where === "host" ? processes.aliveOnHost() : await processes.aliveIn(box), []);
  });

  test(`${where}: a background child that holds stdout can't hang exec`, { needs }, async (s) => {
    const { exec } = await open(s);
    const gate = s.gate();
    const result = await exec(`(${gate.hold}) & echo started`);
    gate.open();
    assert.deepEqual(result, { stdout: "started\n", stderr: "", exitCode: 0 });
  });

  test(`${where}: close ends a running exec and refuses new ones`, { needs }, async (s) => {
    const [box, gate] = [await open(s), s.gate()];
    const running = box.exec(gate.hold).then(
      ({ exitCode }) => (exitCode === 0 ? "succeeded" : "failed"),
      () => "failed",
    );
    await gate.reached();
    await box.close();
    assert.equal(await running, "failed");
    await assert.rejects(box.exec("true"), /closed/);
  });
}
