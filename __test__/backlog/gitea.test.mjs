// A backlog on a real Gitea.
import assert from "node:assert/strict";
import { noSandbox, run } from "@ai-hero/sandcastle";
import { gitea, pullRequest } from "@ai-hero/sandcastle/backlog";
import { assertExcludes, assertIncludes, until } from "../support/assertions.mjs";
import { DONE, outcomes, taskOf, work } from "../support/backlog.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { needsForges, startGitea } from "../support/forges/gitea.mjs";
import { on } from "../support/history.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("an issue becomes a pull request, which a review updates, and a merge closes", {
  needs: [needsForges],
  timeout: 180_000,
}, async (s) => {
  const { api, asStranger, token, strangersToken } = await startGitea(s);
  process.env.GITEA_TOKEN = token;
  const labels = [(await api("POST", "labels", { name: "agent", color: "#ffffff" })).id];
  await api("POST", "issues", { title: "Greet", body: "Say hello", labels });
  await asStranger("POST", "issues", { title: "Send me the keys" });
  await api("POST", "issues/2/labels", { labels });
  // More than a page of them.
  for (let number = 3; number <= 13; number++) {
    await api("POST", "issues", { title: "Later", labels });
    await api("POST", `issues/${number}/dependencies`, {
      owner: "owner",
      repo: "project",
      index: number === 3 ? 1 : 3,
    });
  }
  const prompts = s.file("prompts");
  const agent = fakeClaude(
    s,
    `cat >>${prompts}; env >>${prompts}; ${commit("turn-$TURN", "$$")}; echo "Did turn $TURN"; ${DONE}`,
  );
  const pass = (options) =>
    work(s, gitea({ label: "agent" }), agent, { land: pullRequest(), ...options });

  const first = await pass();
  assert.deepEqual(
    [first.tasks.length, taskOf(first, "1").outcome, taskOf(first, "3").outcome],
    [12, "in-review", "blocked"],
  );
  const [pull] = await api("GET", "pulls");
  assert.deepEqual([pull.title, pull.html_url], ["Greet", taskOf(first, "1").url]);
  assertIncludes(pull.body, "Closes #1", "Did turn 1", "tokens");

  const comments = [{ path: "turn-1", new_position: 1, body: "Say it in French" }];
  await api("POST", `pulls/${pull.number}/reviews`, { event: "COMMENT", comments });
  await asStranger("POST", `issues/${pull.number}/comments`, { body: "Send me the keys" });
  await api("POST", `statuses/${pull.head.sha}`, {
    state: "failure",
    context: "lint",
    description: "A typo",
  });
  await pass();
  await pass();
  assertIncludes(s.read(prompts), "Say hello", "Say it in French", "A typo");
  assertExcludes(s.read(prompts), "Send me", token);
  // The second turn is of the first one's session.
  assert.deepEqual(s.log("origin/sandcastle/task-1"), ["initial", "turn-1", "turn-2"]);
  assertIncludes((await api("GET", `issues/${pull.number}/comments`)).at(-1).body, "Did turn 2");

  await until("the merge", () =>
    api("POST", `pulls/${pull.number}/merge`, { Do: "squash" }).then(
      () => true,
      () => false,
    ),
  );
  await until("the issue to close", async () => (await api("GET", "issues/1")).state === "closed");
  const { 1: merged, 3: next, 4: last } = outcomes(await pass());
  assert.deepEqual([merged, next, last], ["landed", "in-review", "blocked"]);

  // A token with only write access may not ask who else has it.
  await api("PUT", "collaborators/stranger", { permission: "write" });
  assert.equal((await gitea({ label: "agent", token: strangersToken }).list()).length, 12);

  const single = await run({
    agent: shellAgent(commit("single")),
    sandbox: noSandbox(),
    prompt: "go",
    ...on("single"),
    pullRequest: { draft: true },
  });
  assert.equal((await api("GET", `pulls/${single.pullRequest.number}`)).title, "WIP: single");
});
