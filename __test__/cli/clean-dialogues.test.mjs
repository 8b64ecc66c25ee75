// `sandcastle clean` and the worktrees that dialogues still need.
import assert from "node:assert/strict";
import fs from "node:fs";
import { noSandbox } from "@ai-hero/sandcastle";
import { defineInteractiveAgentTask } from "@ai-hero/sandcastle/workflow";
import { assertIncludes } from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { test } from "../support/test.mjs";
import {
  answerTo,
  asking,
  asks,
  byTurn,
  checkpoint,
  checkpointFile,
  colour,
  completes,
  start,
} from "../support/workflows.mjs";

const dialogue = (s) =>
  defineInteractiveAgentTask({
    key: "talk",
    repository: ".",
    agent: fakeClaude(s, byTurn(asks("Sure?"), completes(1))),
    brief: "Build it",
    actors: ["ada"],
    sandboxProvider: noSandbox(),
  });

test("clean keeps a dialogue's worktree and branch until its workflow is over", async (s) => {
  const agentTask = dialogue(s);
  const tasks = [agentTask, asking("later", [colour], { after: [agentTask] })];
  const first = await start(tasks, { checkpoint });
  assertIncludes(await cliSucceeds(s, ["clean", "--save"]), "may be waiting for an answer");
  const second = await start(tasks, { checkpoint, answers: [answerTo(first, "yes")] });
  assertIncludes(await cliSucceeds(s, ["clean"]), "has tasks left");
  await start(tasks, { checkpoint, answers: [answerTo(second, "red")] });
  await cliSucceeds(s, ["clean"]);
  assert.deepEqual(
    [s.leftovers(), fs.readdirSync(".git/sandcastle/dialogues")],
    [NO_LEFTOVERS, []],
  );
});

test("clean removes a dialogue's worktree once its checkpoint is deleted", async (s) => {
  await start([dialogue(s)], { checkpoint });
  fs.rmSync(checkpointFile(s.repo));
  await cliSucceeds(s, ["clean"]);
  assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
});
