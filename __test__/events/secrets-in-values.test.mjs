// Secrets in checkpoints, and in the JavaScript values that errors carry.
import assert from "node:assert/strict";
import { inspect } from "node:util";
import { noSandbox, Output, run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, fails, rejection } from "../support/assertions.mjs";
import { job } from "../support/jobs.mjs";
import { runScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";
import { answerTo, checkpointFile, start, task, workflows } from "../support/workflows.mjs";

const KEY = 'sk-boundary-"0123456789';
const SECRET_PART = "0123456789";

function leaking(key) {
  const source = task("source", () => ({ said: `key ${key}` }));
  const forged = task("forged", () => "[$MY_API_KEY]");
  const ask = task(
    "ask",
    ({ interaction: { state, answer, suspend }, value }) =>
      answer
        ? [state, value(source).said, value(forged)]
        : suspend({ question: `Use ${key}?`, choices: [key, "no"] }, key),
    { after: [source, forged], interaction: { identity: "1", actors: ["ada"] } },
  );
  return [source, forged, ask];
}

test("a checkpoint holds no secret, and its tasks still get their exact values", async (s) => {
  s.write(".sandcastle/.env", `MY_API_KEY='${KEY}'\n`);
  const tasks = leaking(KEY);
  const asked = await start(tasks);
  assert.deepEqual(asked.value(tasks[0]), { said: `key ${KEY}` });
  assert.equal(asked.inputRequests[0].question, "Use [$MY_API_KEY]?");
  assertExcludes(s.read(checkpointFile(s.repo)), SECRET_PART);

  const done = await start(tasks, { answers: [answerTo(asked, "no")] });
  assert.deepEqual(done.value(tasks[2]), [KEY, `key ${KEY}`, "[$MY_API_KEY]"]);
  assertExcludes(s.read(checkpointFile(s.repo)), SECRET_PART);
});

test("a checkpoint does not restore a secret whose value has changed since", async (s) => {
  const script = async (_, workflows) => {
    const { start, task } = await import(workflows);
    const source = task("source", () => `key ${process.env.MY_API_KEY}`);
    console.log((await start([source])).value(source));
  };
  process.env.MY_API_KEY = KEY;
  await runScript(s, script, workflows);
  process.env.MY_API_KEY = "sk-another-key-altogether";
  const { stdout, stderr } = await runScript(s, script, workflows);
  assert.equal(stdout, "key [$MY_API_KEY]\n");
  assertIncludes(stderr, "MY_API_KEY has changed or is unset");
});

test("a resumed task gets back each form of a secret, under whichever name", async (s) => {
  const generated = "h8Fq2LxV0aTz7RkW4bNc9YdE";
  Object.assign(process.env, {
    DB: "pg://me:p%40ss-in-a-url@db",
    CACHE: "redis://:abc@db",
    AUTH: "Bearer after-a-scheme",
    PEM_KEY: 'line "one" of it\nline two of it\n',
    MAPS: generated,
    PLAIN: "under-another-name",
  });
  noSandbox({ env: { RENAMED_KEY: process.env.PLAIN } });
  const { DB, CACHE, PEM_KEY, PLAIN } = process.env;
  const parts = ["p@ss-in-a-url", "after-a-scheme", "line two of it", generated.slice(3, 20)];
  const value = [DB, CACHE, JSON.stringify(PEM_KEY), { [PLAIN]: parts }, "[$DB]"];
  const tasks = [task("source", () => value)];
  await start(tasks);
  assertExcludes(s.read(checkpointFile(s.repo)), ...parts, ":abc@", PLAIN);
  assert.deepEqual((await start(tasks)).value(tasks[0]), value);
});

test("a task's error is stored without its secret, and passed on as it is", async (s) => {
  process.env.MY_API_KEY = KEY;
  const thrown = new Error(`bad ${KEY}`);
  const result = await start([task("a", () => Promise.reject(thrown))]);
  assert.equal(result.errors[0], thrown);
  assert.equal(result.tasks[0].error, "bad [$MY_API_KEY]");
  const failure = await rejection((async () => result.unwrap())());
  assert.equal(failure.result, result);
  assertExcludes(inspect(failure, { depth: 9 }), SECRET_PART);
  assertExcludes(s.read(checkpointFile(s.repo)), SECRET_PART);
});

test("an error's cause is copied if it holds a secret, and otherwise passed on unchanged", async () => {
  const failWith = (thrown) => {
    const sandbox = {
      ...noSandbox({ env: { MY_API_KEY: KEY } }),
      create: () => Promise.reject(thrown),
    };
    return fails(run(job("true", { sandbox })), "WorktreeError");
  };
  const leaky = new RangeError(`bad ${KEY}`, { cause: new Error(KEY) });
  Object.assign(leaky, { args: [KEY], stderr: Buffer.from(KEY), code: 7, self: leaky });
  const error = await failWith(leaky);
  assertExcludes(inspect(error, { depth: 9 }) + error.cause.stderr, SECRET_PART);
  assert.ok(error.cause instanceof RangeError);
  assert.deepEqual([error.cause.code, error.cause.args], [7, ["[$MY_API_KEY]"]]);
  const harmless = new Error("harmless");
  assert.equal((await failWith(harmless)).cause, harmless);
});

test("a schema's issues and a refused option show no secret", async () => {
  process.env.MY_API_KEY = KEY;
  const validate = () => ({ issues: [{ message: `not ${KEY}`, received: KEY }] });
  const output = Output.object({ tag: "x", schema: { "~standard": { validate } } });
  const invalid = await rejection(run(job("echo '<x>1</x>'", { prompt: "<x>", output })));
  assertExcludes(inspect(invalid, { depth: 9 }), SECRET_PART);
  assert.equal(invalid.cause[0].received, "[$MY_API_KEY]");
  const refused = await rejection(run(job("true", { maxIterations: `${"x".repeat(40)}${KEY}` })));
  assertIncludes(refused.message, "[$MY_API_KEY]");
});
