// Parallel runs, and `maxParallel`.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { fails, lines, rejection, until } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { sandboxKinds } from "../support/sandboxes/kinds.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const tasks = (length) => Array.from({ length }, (_, index) => `task${index}`);

test("one run's conflict does not disturb the others", async (s) => {
  const gates = tasks(3).map((name) => s.gate(name));
  const scripts = [commit("same", "left"), commit("same", "right"), commit("apart")];
  const runs = scripts.map((script, index) =>
    run(job(`${script}; ${gates[index].wait}`, mergeToHead)),
  );
  await Promise.all(gates.map((gate, index) => gate.reached(runs[index])));
  for (const gate of gates) gate.open();
  const outcomes = (await Promise.allSettled(runs)).map(({ reason }) => reason?._tag ?? "landed");

  assert.deepEqual(outcomes.sort(), ["SyncError", "landed", "landed"]);
  assert.deepEqual([s.log().sort(), s.status()], [["apart", "initial", "same"], []]);
  assert.equal(s.branches("sandcastle").length, 1);
});

test("maxParallel caps the active runs, and merges to head by default", async (s) => {
  const [names, gate, trace] = [tasks(6), s.gate(), s.write(s.file("trace"), "")];
  const script = (name) => `echo 1 >>${trace}; ${gate.wait}; ${commit(name)}; echo -1 >>${trace}`;
  const all = Promise.all(names.map((name) => run(job(script(name), { maxParallel: 2 }))));
  await gate.reached(all);
  await until("two agents", () => lines(s.read(trace)).length >= 2);
  assert.equal(s.worktrees().length, 2);
  gate.open();
  await all;

  let [working, most] = [0, 0];
  for (const step of lines(s.read(trace))) {
    working += Number(step);
    most = Math.max(most, working);
  }
  assert.equal(most, 2);
  assert.deepEqual([s.log().sort(), s.leftovers()], [["initial", ...names], NO_LEFTOVERS]);
});

test("a queued run can be aborted, and the queue moves on", async (s) => {
  const [gate, controller, options] = [s.gate(), new AbortController(), { maxParallel: 1 }];
  const first = run(job(`${gate.wait}; ${commit("first")}`, options));
  await gate.reached(first);
  const queued = run(job(commit("never"), { ...options, signal: controller.signal }));
  const last = run(job(commit("last"), options));
  // A whole run goes by, which shows that one without maxParallel does not queue.
  await run(job("true"));
  controller.abort("changed my mind");

  assert.equal(await rejection(queued), "changed my mind");
  gate.open();
  await Promise.all([first, last]);
  assert.deepEqual([s.log(), s.leftovers()], [["initial", "first", "last"], NO_LEFTOVERS]);
});

test("a failed run frees its maxParallel slot", async (s) => {
  const [failing, next] = ["exit 1", commit("a")].map((text) => run(job(text, { maxParallel: 1 })));
  await fails(failing, "AgentError");
  assert.deepEqual(s.subjects((await next).commits), ["a"]);
});

test("each repository has its own queue", async (s) => {
  const gate = s.gate();
  const here = run(job(gate.wait, { maxParallel: 1 }));
  await gate.reached(here);
  const there = await run(job("echo ran", { maxParallel: 1, cwd: s.init(`${s.root}/other`) }));
  gate.open();
  await here;
  assert.equal(there.stdout, "ran");
});

test("with maxParallel the shared file is expanded, and the task's text follows as it is", async (s) => {
  const promptFile = s.write(s.file("prompt.md"), "Rules for {{WHO}}: !`echo be brief`\n");
  const options = { promptFile, promptArgs: { WHO: "you" }, prompt: "Task: {{WHO}} !`echo no`" };
  const done = await run(job("cat", { ...options, maxParallel: 2 }));
  assert.deepEqual(lines(done.stdout), ["Rules for you: be brief", "Task: {{WHO}} !`echo no`"]);
  await fails(run(job("cat", options)), "PromptError", "Cannot provide both");
});

test("each call takes a snapshot of its options and environment", async () => {
  const names = tasks(4);
  const options = job('echo "$(cat) $SHARED $ADDED"');
  const runs = names.map((name, index) => {
    options.prompt = name;
    // In turn: add a variable, change nothing, add another, remove one. Later, change a value.
    if (index === 0) process.env.SHARED = "first";
    if (index === 2) process.env.ADDED = "added";
    if (index === 3) delete process.env.SHARED;
    return run(options);
  });
  process.env.ADDED = "changed";
  runs.push(run(options));

  assert.deepEqual(
    (await Promise.all(runs)).map(({ stdout }) => stdout.trim()),
    ["task0 first", "task1 first", "task2 first added", "task3  added", "task3  changed"],
  );
});

for (const { where, needs, sandbox } of sandboxKinds) {
  test(`${where}: a branch that vanishes as git lists it fails no other run`, {
    needs,
  }, async (s) => {
    // To git, an empty file is the same as one that was listed and then could not be opened.
    const gate = s.gate();
    const running = run(
      job(`${gate.wait}; ${commit("a")}`, { sandbox: sandbox(s), ...mergeToHead }),
    );
    await gate.reached(running);
    s.write(".git/refs/heads/vanished", "");
    gate.open();
    await running;
    assert.deepEqual(s.log(), ["initial", "a"]);
  });
}
