// The dashboard, in a real Chromium.
import assert from "node:assert/strict";
import { noSandbox } from "@ai-hero/sandcastle";
import { defineApprovalTask, defineInteractiveAgentTask } from "@ai-hero/sandcastle/workflow";
import { assertIncludes } from "../support/assertions.mjs";
import { memoryTracker, taskAgent, work } from "../support/backlog.mjs";
import { needsBrowser, openDashboard } from "../support/browser.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { on, startRun } from "../support/history.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit, emit, quote, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import { asking, colour, start } from "../support/workflows.mjs";

const inBrowser = { needs: [needsBrowser], timeout: 120_000 };
const sees = (scope, text) => scope.getByText(text).first().waitFor();
const group = (page, name) => page.getByRole("region", { name });

test(
  "a live run is followed from the empty page to its diff, and steered on the way",
  inBrowser,
  async (s) => {
    s.commit("notes.txt", "one\ntwo\nthree\n");
    const { page } = await openDashboard(s);
    await sees(page, "No runs yet");

    const [first, second] = [s.gate("1"), s.gate("2")];
    const tool = emit({ type: "tool_call", name: "Bash", args: "npm test" });
    const edit = "printf 'one\\n2\\nthree\\n' >notes.txt; git commit -qam 'Use a digit'";
    const { agent, requests } = sequenceAgent([
      `echo Reading; ${first.wait}; ${tool}; ${second.wait}`,
      edit,
    ]);
    const call = startRun(s, agent, { name: "digits", verify: { command: "echo 3 passed" } });
    await group(page, "Working").getByRole("link", { name: "digits" }).click();
    const feed = page.getByRole("log");
    await sees(feed, "Reading");
    first.open();
    await sees(feed, "npm test");

    await page.getByLabel("Message for the agent").fill("Use digits");
    await page.keyboard.press("Enter");
    await sees(page.getByRole("status"), "session was resumed");
    await sees(feed, "Landed on main");
    await sees(feed, "Use digits");
    assertIncludes(requests[1].prompt, "Use digits");
    await sees(page.getByLabel("Timeline"), "verifying");

    await page.getByRole("link", { name: "checks" }).click();
    await sees(page.locator("pre"), "3 passed");
    await page.getByRole("link", { name: "changes" }).click();
    await sees(page, "Use a digit");
    await page.locator(".diff").waitFor();
    const rows = await page
      .locator(".diff tr")
      .evaluateAll((all) => all.map((row) => [...row.cells].map((it) => it.textContent)));
    assert.deepEqual(rows.slice(1), [
      ["1", "1", " one"],
      ["2", "", "-two"],
      ["", "2", "+2"],
      ["3", "3", " three"],
    ]);

    await page.keyboard.press("Escape");
    await sees(group(page, "Done"), "landed");
    assert.equal(
      await page.locator(".chart a").getAttribute("href"),
      `#/runs/${(await call).runId}`,
    );
  },
);

test(
  "a question and an approval are answered, and the workflow goes on with them",
  inBrowser,
  async (s) => {
    const tasks = [
      asking("paint", [colour]),
      asking("name", [{ question: "Name?" }]),
      defineApprovalTask({ key: "ship", prompt: "Ship it?", actors: ["ada", "bo"] }),
    ];
    await start(tasks);
    const { page } = await openDashboard(s);
    const card = (text) => page.getByRole("article").filter({ hasText: text });
    await card("Colour?").getByRole("button", { name: "blue" }).click();
    await sees(card("Colour?"), "Recorded");
    await card("Name?").getByLabel("Your answer").fill("Sandy");
    await page.keyboard.press("Enter");
    await sees(card("Name?"), "Recorded");
    const approve = card("Ship it?").getByRole("button", { name: "approve" });
    assert.ok(await approve.isDisabled());
    await page.getByLabel("Who is answering").selectOption("bo");
    await approve.click();
    await sees(card("Ship it?"), "Recorded");

    const result = await start(tasks);
    assert.deepEqual([result.value(tasks[0]), result.value(tasks[1])], [["blue"], ["Sandy"]]);
    assert.deepEqual(
      [result.tasks[2].decision.action, result.tasks[2].decision.actor],
      ["approve", "bo"],
    );
  },
);

test(
  "a dialogue's question is on its run's page, and its branch is not offered for merging",
  inBrowser,
  async (s) => {
    const block = `<interaction>${JSON.stringify({ kind: "question", ...colour })}</interaction>`;
    const agent = fakeClaude(s, `${commit("a")}; echo ${quote(block)}`);
    const options = { repository: s.repo, agent, brief: "Paint", actors: ["ada"] };
    await start([
      defineInteractiveAgentTask({ ...options, key: "paint", sandboxProvider: noSandbox() }),
    ]);
    const { page } = await openDashboard(s);
    await group(page, "Done").getByRole("link", { name: "paint" }).click();
    await page.getByRole("log").waitFor();
    await page.getByRole("button", { name: "red" }).click();
    await sees(page, "Recorded");
  },
);

test("a run is found and stopped by keyboard in a narrow, dark window", inBrowser, async (s) => {
  await startRun(s, "true", { name: "other" });
  const gate = s.gate();
  const call = startRun(s, `${commit("a")}; echo ${"w".repeat(300)}; ${gate.wait}`, {
    name: "slow",
  });
  await gate.reached();
  const { page, server } = await openDashboard(s, {
    viewport: { width: 360, height: 640 },
    colorScheme: "dark",
  });
  const assertFits = async () =>
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await sees(group(page, "Done"), "other");
  await assertFits();
  await page.keyboard.press("/");
  await page.keyboard.type("SLOW");
  await group(page, "Done").waitFor({ state: "detached" });
  for (const key of ["Escape", "j", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("button", { name: "Stop", exact: true }).press("Enter");
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  assert.equal((await call).name, "AbortError");
  await sees(group(page, "Outcome"), "1 unmerged commit");
  await assertFits();

  assert.equal(await background(), "rgb(12, 13, 16)");
  await page.getByLabel("Use the light theme").press("Enter");
  assert.equal(await background(), "rgb(247, 247, 248)");

  await page.goto(`${server.url}#/runs/00000000`);
  await sees(page.getByRole("alert"), "No recorded run");
  await page.keyboard.press("Escape");
  server.child.kill();
  await sees(page.getByRole("alert"), "does not answer");
});

test("output, names, diffs and errors are shown as text", inBrowser, async (s) => {
  const markup = "<img src=x onerror=alert(1)>";
  const script = [
    emit(
      { type: "text", text: `\x1b[31m${markup}\x1b[0m\n` },
      { type: "tool_call", name: markup, args: markup },
    ),
    `printf '%s\\n' ${quote(`${markup}\u202e`)} >${quote(markup)}`,
    `git add . && git commit -qm ${quote(markup)}`,
  ].join("; ");
  const verify = { command: `echo ${quote(markup)}; false` };
  const { runId } = await startRun(s, script, {
    name: markup,
    prompt: markup,
    verify,
    ...on("<img/src=x>"),
  });
  const { page, server } = await openDashboard(s);
  for (const [route, selector, text] of [
    ["", ".row strong", markup],
    [`runs/${runId}`, ".said", markup],
    [`runs/${runId}/checks`, ".block pre", markup],
    [`runs/${runId}/prompt`, ".prompt", markup],
    [`runs/${runId}/changes`, ".added td:last-child", `+${markup}‹U+202e›`],
  ]) {
    await page.goto(`${server.url}#/${route}`);
    assert.equal(await page.locator(selector).first().textContent(), text);
    assert.equal(await page.locator("img").count(), 0);
  }
});

test("a long run opens at its end, and pages back to its start", inBrowser, async (s) => {
  const lines = `seq 600 | sed 's/.*/{"type":"tool_call","name":"n&","args":"${"x".repeat(900)}"}/'`;
  const { runId } = await startRun(s, lines);
  const { page, server } = await openDashboard(s);
  await page.goto(`${server.url}#/runs/${runId}`);
  await sees(page, "n600");
  const [names, earlier] = [
    page.locator(".tool strong"),
    page.getByRole("button", { name: "Show earlier" }),
  ];
  assert.ok((await names.count()) < 300);
  while (await earlier.isVisible()) {
    const count = await names.count();
    await earlier.click();
    await names.nth(count).waitFor();
  }
  assert.deepEqual(
    await names.allTextContents(),
    Array.from({ length: 600 }, (_, at) => `n${at + 1}`),
  );
});

test("a backlog's tasks are shown, with their runs", inBrowser, async (s) => {
  const tracker = memoryTracker({ id: "bad", title: "<b>Hard</b>" }, "good", {
    id: "last",
    blockedBy: ["bad"],
  });
  await work(s, tracker, taskAgent({ bad: "echo No idea" }), { maxAttempts: 1 });
  const { page } = await openDashboard(s);
  await sees(group(page, "Needs you"), "<b>Hard</b>");
  await sees(group(page, "Tasks"), "Blocked by bad");
  await group(page, "Needs you").getByRole("link", { name: "Run 1" }).click();
  await sees(page.getByRole("log"), "No idea");
});

test("a handover shows both agents, and why the first stopped", inBrowser, async (s) => {
  const limited = `${emit({ type: "error", message: "429 Rate limit reached" })}; exit 1`;
  const fallback = [shellAgent(`echo Finishing; ${commit("b")}`, { name: "second" })];
  const first = shellAgent(`echo Starting; ${commit("a")}; ${limited}`, { name: "first" });
  await startRun(s, first, { name: "shared", retry: { fallback } });
  const { page } = await openDashboard(s);
  await page.getByRole("link", { name: "landed shared" }).click();
  await sees(page, "first, then second");
  await sees(page.getByRole("log"), "second takes over from first (usage-limit)");
});
