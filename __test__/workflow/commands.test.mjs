// `sandcastle questions` and `sandcastle answer`.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { createWorkflowCheckpointStore, defineApprovalTask } from "@ai-hero/sandcastle/workflow";
import { assertIncludes, assertInOrder, pick } from "../support/assertions.mjs";
import { cli, cliInTerminal } from "../support/cli/spawn.mjs";
import { needsTmux } from "../support/terminal.mjs";
import { test } from "../support/test.mjs";
import {
  answerTo,
  asking,
  checkpoint,
  checkpointFile,
  colour,
  start,
  task,
} from "../support/workflows.mjs";

const ship = defineApprovalTask({ key: "ship", prompt: "Ship it?", actors: ["ada", "bob"] });

async function says(s, args, code, ...phrases) {
  const ended = await cli(s, args);
  assert.equal(ended.code, code, ended.stderr);
  assertIncludes(code === 0 ? ended.stdout : ended.stderr, ...phrases);
  return ended;
}

test("questions lists open requests from any subfolder, and skips an unreadable checkpoint", async (s) => {
  assert.deepEqual(pick(await cli(s, ["questions", "--json"]), "code", "stdout"), {
    code: 0,
    stdout: "[]\n",
  });
  const open = await start([asking("ask", [colour]), ship]);
  const [request] = open.inputRequests;
  const { stdout } = await cli(s, ["questions"], { cwd: dirname(s.write("sub/file", "")) });
  assertInOrder(stdout, [
    "Ship it?",
    "approve",
    "ada or bob",
    request.id.slice(0, 8),
    "ask in flow, run run",
    "Colour?",
    "red",
    "blue",
  ]);

  s.write(join(dirname(checkpointFile(s.repo)), `${"0".repeat(64)}.json`), "{");
  const listed = JSON.parse((await says(s, ["questions", "--json"], 1, "is corrupt")).stdout);
  assert.deepEqual(
    listed.map(({ kind }) => kind),
    ["approval", "question"],
  );
  assert.deepEqual(listed[1], {
    ...request,
    workflow: "flow",
    runId: "run",
    kind: "question",
    actors: ["ada"],
  });
});

test("answer refuses a bad reply at once, and records a good one for the next start()", async (s) => {
  const ask = asking("ask", [colour]);
  const open = await start([ask, ship]);
  const { id } = open.inputRequests[0];
  await says(s, ["answer"], 1, "Several are waiting");
  await says(s, ["answer", "nope", "red"], 1, "No waiting question");
  await says(s, ["answer", "ask"], 1, "no terminal");
  await says(s, ["answer", "ask", "green"], 1, "one of the choices");
  await says(s, ["answer", "ask", "red", "--actor", "eve"], 1, "not among its actors");
  await says(s, ["answer", "ship", "approve"], 1, "--actor");
  await says(s, ["answer", "ship", "yes", "--actor", "bob"], 1, "one of the actions");

  await says(s, ["answer", id.slice(0, 8), "red"], 0, "Recorded");
  await says(s, ["answer", id, "red"], 0, "already recorded");
  await says(s, ["answer", id, "blue"], 1, "already settled");
  await says(s, ["answer", "ship", "approve", "--actor", "bob", "--reason", "Good"], 0, "Recorded");
  await says(s, ["questions"], 0, "No questions are waiting");
  await assert.rejects(
    start([ask, ship], { answers: [answerTo(open, "blue")] }),
    /already settled/,
  );

  const result = await start([ask, ship]);
  assert.deepEqual(
    [result.value(ask), pick(result.value(ship), "actor", "reason")],
    [["red"], { actor: "bob", reason: "Good" }],
  );
});

test("an answer is literal, and is safe while the run's other tasks are running", async (s) => {
  const literal = "--x $(touch x) {{KEY}}\n";
  const directory = s.file("store");
  const store = createWorkflowCheckpointStore({ transporter: { directory } });
  const ask = asking("ask", [{ question: "What?" }]);
  const busy = task(
    "busy",
    async () => void (await says(s, ["answer", "--dir", directory, "ask", literal], 0)),
  );
  const tasks = [ask, busy, task("later")];
  assert.deepEqual((await start(tasks, { checkpoint: { ...checkpoint, store } })).errors, []);
  assert.deepEqual((await start(tasks, { checkpoint: { ...checkpoint, store } })).value(ask), [
    literal,
  ]);
});

test("a mistyped flag is not taken for an answer, unless it comes after --", async (s) => {
  const tasks = ["a", "b", "c"].map((key) => asking(key, [{ question: "What?" }]));
  await start(tasks);
  await says(s, ["answer", "a", "--acter=bob"], 1, "Did you mean --actor?", "<id> -- ");
  await says(s, ["answer", "a", "--", "x", "--actor=ada"], 1, "flags before `--`");
  await says(s, ["answer", "a", "--actor=ada", "--", "--acter=bob"], 0, "Recorded");
  await says(s, ["answer", "--", "b", "--help"], 0, "Recorded");
  await says(s, ["answer", "c", "--force", "--actor", "ada"], 0, "Recorded");
  const { value } = await start(tasks);
  assert.deepEqual(tasks.flatMap(value), ["--acter=bob", "--help", "--force"]);
});

test("control codes in an agent's question never reach the terminal", async (s) => {
  const odd = "a\x1b[2J\x07\x9b\r\u202eb";
  await start([asking("ask", [{ question: odd, choices: [odd], allowFreeText: false }])]);
  const ended = await Promise.all(
    [["questions", "--json"], ["questions"], ["answer", "ask", "c"]].map((args) => cli(s, args)),
  );
  for (const { stdout, stderr } of ended) {
    assert.doesNotMatch((stdout + stderr).replaceAll("\n", ""), /[\p{Cc}\u202e]/u);
  }
  assert.equal(JSON.parse(ended[0].stdout)[0].question, odd);
});

test("answer asks on the terminal for what it wasn't given", { needs: [needsTmux] }, async (s) => {
  const ask = asking("ask", [{ question: "Colour?", choices: ["red"] }]);
  await start([ask, ship]);
  const terminal = cliInTerminal(s, ["answer"]);
  for (const prompt of ["Which one?", "Something else"]) {
    await terminal.shows(prompt);
    terminal.press("Down", "Enter");
  }
  await terminal.shows("Type your answer");
  terminal.type("teal");
  terminal.press("Enter");
  assert.deepEqual(pick(await terminal.ended(), "code", "restored"), { code: 0, restored: true });
  assert.deepEqual((await start([ask, ship])).value(ask), ["teal"]);
});

test("examples/workflow.ts runs", () => {
  const example = fileURLToPath(new URL("../../examples/workflow.ts", import.meta.url));
  const args = ["--import", import.meta.resolve("tsx"), example];
  const stdout = execFileSync(process.execPath, args, { encoding: "utf8" });
  assertInOrder(stdout, ["waiting-input", "Which language?", "paused", "done", "Bonjour"]);
});
