// Helpers for the workflow tests. A script in another process can import `workflows` to get them.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { defineTask, defineWorkflow } from "@ai-hero/sandcastle/workflow";
import { quote } from "./shell-agent.mjs";

export const workflows = import.meta.url;

export const checkpoint = { runId: "run" };
export const retrying = { ...checkpoint, resume: "retry-incomplete" };

/** Starts a workflow of these tasks, with a checkpoint. */
export const start = (tasks, options) =>
  defineWorkflow("flow", tasks).start({ checkpoint, ...options });

export const colour = { question: "Colour?", choices: ["red", "blue"], allowFreeText: false };

export const task = (key, perform = () => key, options = {}) =>
  defineTask({ key, perform, ...options });

/** A task that asks each question in turn, and returns the answers. */
export const asking = (key, questions, options = {}) =>
  defineTask({
    key,
    interaction: { identity: "1", actors: ["ada"] },
    perform({ interaction: { state = [], answer, suspend } }) {
      const answers = answer ? [...state, answer.value] : state;
      return answers.length < questions.length
        ? suspend(questions[answers.length], answers)
        : answers;
    },
    ...options,
  });

export const statuses = ({ tasks }) => Object.fromEntries(tasks.map((t) => [t.key, t.status]));

export function answerTo({ inputRequests: [{ executionId, key, id }] }, value, overrides) {
  return { executionId, key, requestId: id, actor: "ada", value, ...overrides };
}

export function decisionOn({ executionId, tasks }, action, overrides) {
  const { key, pause } = tasks.find(({ status }) => status === "paused");
  return {
    executionId,
    key,
    requestId: pause.id,
    actor: "ada",
    reason: "Fine",
    action,
    ...overrides,
  };
}

/** The file of the only run in the default store. */
export function checkpointFile(dir) {
  const folder = join(dir, ".sandcastle", "workflows");
  return join(
    folder,
    readdirSync(folder).find((name) => /^\w{64}\.json$/.test(name)),
  );
}

/** Resolves when `signal` is aborted. */
export const untilAborted = (signal) =>
  signal.aborted ? undefined : new Promise((resolve) => signal.addEventListener("abort", resolve));

export const block = (fields) => `<interaction>${JSON.stringify(fields)}</interaction>`;

/** Shell with which an agent ends its turn. */
export const asks = (question, rest) =>
  `printf '%s\\n' ${quote(block({ kind: "question", question, ...rest }))}`;
export const completes = (output) =>
  `printf '%s\\n' ${quote(block({ kind: "completed", output }))}`;

/** A script for `fakeClaude`: one part for each prompt that its conversation holds. */
export const byTurn = (...parts) =>
  `case $TURN in\n${parts.map((part, at) => `${at + 1}) ${part} ;;`).join("\n")}\n*) exit 9 ;;\nesac`;

/** The prompts in a transcript of `fakeClaude`'s, each cut to its first line. */
export const promptsIn = (transcript) =>
  transcript
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line))
    .filter(({ type }) => type === "user")
    .map(({ message }) => message.content.split("\n")[0].replace(/^The person's answer.*?: /, ""));
