// Structured output: tags, schemas and output retries.
import assert from "node:assert/strict";
import { Output, run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, pick } from "../support/assertions.mjs";
import { entryPoints } from "../support/entry-points.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { commit, emit, quote } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const schema = (validate) => ({ "~standard": { version: 1, vendor: "test", validate } });
const anything = schema((value) => ({ value }));
const prompt = "Answer in <plan> and <risk> tags.";
const answering = (text, output, options) =>
  job(`printf '%s\\n' ${quote(text)}`, { prompt, output, ...options });

for (const [name, start] of Object.entries(entryPoints)) {
  test(`${name}: the output is the schema's own value`, async (s) => {
    const toSet = schema(async (list) => ({ value: new Set(list) }));
    const output = Output.object({ tag: "plan", schema: toSet });
    const text = "<plan>[0]</plan> <plan>\n```json\n[1, 2]\n```\n</plan>";
    assert.deepEqual((await start(s, answering(text, output))).output, new Set([1, 2]));
  });

  test(`${name}: tags give each tag's trimmed text`, async (s) => {
    const text = '<risk> none </risk>\n<plan>\n{"a": 1}\n</plan>';
    const done = await start(s, answering(text, { tags: ["plan", "risk"] }));
    assert.deepEqual(done.structured, { plan: '{"a": 1}', risk: "none" });
  });

  test(`${name}: a retry explains the error and keeps the first attempt's work`, async (s) => {
    const agent = fakeClaude(
      s,
      `cat >${s.file("prompt$TURN")}; ${commit("turn$TURN")}
      if [ $TURN = 1 ]; then echo '<plan>{oops</plan>'; else echo '<plan>7</plan>'; fi`,
    );
    const output = Output.object({ tag: "plan", schema: anything, maxRetries: 2 });
    const done = await start(s, job("", { agent, prompt, output }));

    assert.deepEqual(
      [done.output, s.subjects(done.commits), done.iterations.length],
      [7, ["turn1", "turn2"], 2],
    );
    const syntaxError = await Promise.resolve("{oops")
      .then(JSON.parse)
      .catch((error) => error);
    assertIncludes(s.read(s.file("prompt2")), "invalid JSON", "{oops", syntaxError.message);
  });
}

test("a tag is taken from the result first, then from earlier text", async () => {
  const stream = emit(
    { type: "text", text: "<plan>early</plan> <risk>lo" },
    { type: "text", text: "w</risk>" },
    { type: "result", result: "<plan>final</plan>" },
  );
  const outputOf = async (tag) =>
    (await run(job(stream, { prompt, output: Output.string({ tag }) }))).output;
  assert.deepEqual([await outputOf("plan"), await outputOf("risk")], ["final", "low"]);
});

test("a missing tag is an error that comes after the merge", async (s) => {
  const output = { tags: ["plan", "risk"] };
  const running = run(
    job(`${commit("a")}; echo '<plan>x</plan>'`, { prompt, output, ...mergeToHead }),
  );
  const error = await fails(running, "StructuredOutputError", "not found in agent output");
  assert.deepEqual(pick(error, "name", "tag", "rawMatched", "branch", "commits"), {
    name: "StructuredOutputError",
    tag: "risk",
    rawMatched: undefined,
    branch: "main",
    commits: [{ sha: s.git("rev-parse", "HEAD") }],
  });
});

test("bad JSON and schema issues come back as the cause", async () => {
  const issues = [{ message: "too small" }];
  const output = Output.object({ tag: "plan", schema: schema(() => ({ issues })) });
  const failure = (text, phrase) =>
    fails(run(answering(text, output)), "StructuredOutputError", phrase);

  const syntax = await failure("<plan> { </plan>", "invalid JSON");
  assert.deepEqual([syntax.rawMatched, syntax.cause.name], [" { ", "SyntaxError"]);
  assert.deepEqual((await failure("<plan>1</plan>", "failed schema validation")).cause, issues);
});

test("when the retries run out, the error carries every attempt's commits", async (s) => {
  const agent = fakeClaude(s, `${commit("turn$TURN")}; echo no tag`);
  const output = Output.string({ tag: "plan", maxRetries: 1 });
  const error = await fails(run(job("", { agent, prompt, output })), "StructuredOutputError");
  assert.deepEqual(s.subjects(error.commits), ["turn1", "turn2"]);
  assert.match(error.sessionId, /^[0-9a-f-]{36}$/);
});

test("a tag that the prompt never mentions is refused before the agent runs", async (s) => {
  const options = { prompt, output: Output.string({ tag: "answer" }) };
  await assert.rejects(
    run(job("touch ran", options)),
    /<answer>.*not found in the resolved prompt/s,
  );
  assert.equal(s.exists("ran"), false);
});

test("resume drops the first output option and takes a new one", async (s) => {
  const agent = fakeClaude(s, 'echo "<plan>p$TURN</plan><risk>r$TURN</risk>"');
  const first = await run(job("", { agent, prompt, output: Output.string({ tag: "plan" }) }));
  const second = await first.resume("Go on.");
  const third = await second.resume(prompt, { output: Output.string({ tag: "risk" }) });
  assert.deepEqual([first.output, second.output, third.output], ["p1", undefined, "r3"]);
});
