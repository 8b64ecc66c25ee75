// Running a function as a user's script, in a Node process of its own.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { watchChild } from "./child-output.mjs";

const from = (specifier) => JSON.stringify(import.meta.resolve(specifier));

/**
 * Writes `main` out as a user's script. Only its source text is copied, so it can use nothing but
 * its arguments: the package with the helpers below, and `data`. `value()` gives what it returned.
 */
export function writeScript(s, main, data = {}) {
  const path = join(s.root, `script-${randomUUID()}.mjs`);
  const result = `${path}.json`;
  s.write(
    path,
    `import { writeFileSync } from "node:fs";
import * as sandcastle from ${from("@ai-hero/sandcastle")};
import * as backlog from ${from("@ai-hero/sandcastle/backlog")};
import { docker } from ${from("@ai-hero/sandcastle/sandboxes/docker")};
import { noSandbox } from ${from("@ai-hero/sandcastle/sandboxes/no-sandbox")};
import * as agents from ${from("./shell-agent.mjs")};
import * as isolated from ${from("./sandboxes/isolated.mjs")};
import * as jobs from ${from("./jobs.mjs")};
import * as providers from ${from("./sandboxes/bind-mount.mjs")};
const sandboxFrom = (options) => (options ? docker(options) : noSandbox());
const tools = { ...sandcastle, ...backlog, ...agents, ...isolated, ...jobs, ...providers, docker, noSandbox, sandboxFrom };
const value = await (${main})(tools, ${JSON.stringify(data)});
writeFileSync(${JSON.stringify(result)}, JSON.stringify({ value }));
`,
  );
  return { path, value: () => (s.exists(result) ? JSON.parse(s.read(result)).value : undefined) };
}

/** Starts `main` in a Node process of its own, on pipes. `prefix` is a command to wrap it in. */
export function startScript(s, main, data, { prefix = [], detached = false } = {}) {
  const script = writeScript(s, main, data);
  const [file, ...args] = [...prefix, process.execPath, script.path];
  const child = spawn(file, args, { detached });
  const { text, ended: closed } = watchChild(child);
  s.defer(() => {
    child.kill("SIGKILL");
    for (const stream of child.stdio) stream.destroy();
  });
  const ended = closed.then((end) => ({ ...end, value: script.value() }));
  const succeeded = ended.then((end) => {
    assert.equal(end.code, 0, `The script ended with ${end.signal ?? end.code}:\n${end.stderr}`);
    return end;
  });
  succeeded.catch(() => {});
  return { child, text, ended, succeeded };
}

/** Runs `main` to a clean exit, and returns its `stdout`, `stderr` and `value`. */
export function runScript(s, main, data, { input = "", ...options } = {}) {
  const script = startScript(s, main, data, options);
  script.child.stdin.end(input);
  return script.succeeded;
}
