// Checkpoints and their stores: resuming, locking and refusing bad ones.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  createLocalTransport,
  createWorkflowCheckpointStore,
  defineApprovalTask,
  defineWorkflow,
} from "@ai-hero/sandcastle/workflow";
import { test } from "../support/test.mjs";
import {
  answerTo,
  asking,
  checkpoint,
  checkpointFile,
  colour,
  decisionOn,
  retrying,
  start,
  task,
} from "../support/workflows.mjs";

const approval = (options) =>
  defineApprovalTask({ key: "ship", prompt: "Ship it?", actors: ["ada"], ...options });

test("a failed run resumes only with retry-incomplete, and repeats no finished task", async (s) => {
  const ran = [];
  const value = { list: [0.1 + 0.2, 1e21, null, "\ud83c"], ["__proto__"]: 1 };
  const first = task("first", () => ran.push("first") && value);
  const nothing = task("nothing", () => {});
  const flaky = task("flaky", ({ attempt }) => assert.equal(attempt, 2));
  const last = task("last", (context) => context.value(first), { after: [first, flaky] });
  const tasks = [first, nothing, flaky, last];

  assert.equal((await start(tasks)).status, "failed");
  await assert.rejects(start(tasks), {
    code: "checkpoint",
    message: /\["flaky"\].*retry-incomplete/,
  });
  const result = await start(tasks, { checkpoint: retrying });
  assert.deepEqual([result.value(last), result.value(nothing), ran], [value, undefined, ["first"]]);
  assert.deepEqual(s.status(), []);
});

test("a value that JSON would change fails its task, which is not retried", async () => {
  const cycle = {};
  cycle.self = cycle;
  const values = [
    new Date(),
    Number.NaN,
    -0,
    { a: undefined },
    new Array(1),
    [1n],
    new Map(),
    cycle,
    () => {},
    { toJSON: () => 1 },
  ];
  const tasks = values.map((value, at) => task(`t${at}`, () => value, { retry: { attempts: 2 } }));
  const { errors, usage } = await start(tasks, { stopOnError: false });
  assert.equal(usage.attempts, values.length);
  assert.deepEqual(
    errors.map(({ message }) => /must survive JSON/.test(message)),
    values.map(() => true),
  );
});

test("the default store works in a folder that is no repository", async (s) => {
  process.chdir(s.shared);
  const { executionId } = await start([task("a")], { checkpoint: { runId: "../a/b" } });
  assert.equal(JSON.parse(s.read(checkpointFile(s.shared))).executionId, executionId);
});

test("a corrupt, newer or incompatible checkpoint is refused and left as it is", async (s) => {
  const tasks = [asking("ask", [colour])];
  await start(tasks);
  const file = checkpointFile(s.repo);
  const good = s.read(file);
  const edited = (fields) => JSON.stringify({ ...JSON.parse(good), ...fields });
  for (const [text, message, options, others = tasks] of [
    ["", /is corrupt/],
    ["null", /is corrupt/],
    [good.slice(0, -9), /is corrupt/],
    [edited({ records: [] }), /is corrupt/],
    [edited({ records: [{ key: "ask", status: "waiting-input", attempts: 1 }] }), /is corrupt/],
    ['{"format":2}', /format 2.*Upgrade/],
    [good, /incompatible/, { version: "2" }],
    [good, /incompatible/, {}, [...tasks, task("new")]],
  ]) {
    s.write(file, text);
    await assert.rejects(start(others, { checkpoint: { ...retrying, ...options } }), {
      code: "checkpoint",
      message,
    });
    assert.equal(s.read(file), text);
  }
  assert.equal((await start(tasks)).status, "waiting-input");
});

test("a stored checkpoint of format 1 still opens and finishes", async (s) => {
  const plan = task("plan", () => assert.fail("it ran again"), {
    timeoutMs: 1000,
    retry: { attempts: 2, delayMs: 0.5 },
  });
  const ask = asking("ask", [{ question: "Name?" }, colour], { after: [plan] });
  const workflow = defineWorkflow("fixture", [plan, ask, approval()]);
  const stored = readFileSync(new URL("../fixtures/checkpoint-format-1.json", import.meta.url));
  // The SHA-256 of "run".
  s.write(
    ".sandcastle/workflows/acba25512100f80b56fc3ccd14c65be55d94800cda77585c5f41a887e398f9be.json",
    stored,
  );

  const open = await workflow.start({ checkpoint });
  const result = await workflow.start({
    checkpoint,
    answers: [answerTo(open, "blue")],
    decisions: [decisionOn(open, "approve")],
  });
  assert.deepEqual(
    [result.status, result.value(plan), result.value(ask)],
    ["done", { steps: [1, null] }, ["Sandy", "blue"]],
  );
});

test("a run has one owner at a time", async (s) => {
  const transporter = createLocalTransport({ directory: "kept" });
  const own = {
    checkpoint: { ...checkpoint, store: createWorkflowCheckpointStore({ transporter }) },
  };
  const inUse = { code: "conflict", message: new RegExp(`already in use by pid ${process.pid}`) };
  const tasks = [
    task("rival", async () => {
      await assert.rejects(start(tasks, own), inUse);
      await assert.rejects(own.checkpoint.store.acquire(checkpoint.runId), inUse);
    }),
  ];
  (await start(tasks, own)).unwrap();
  await (await own.checkpoint.store.acquire(checkpoint.runId)).release();
  assert.deepEqual([transporter.directory, s.exists(".sandcastle")], [join(s.repo, "kept"), false]);
});

test("a run whose folder was deleted takes its lock again, unless another run has it", async (s) => {
  const clean = task("clean", () => void s.git("clean", "-fdxq"));
  const rival = task("rival", () => assert.rejects(start([clean]), { code: "conflict" }));
  (await start([clean, rival])).unwrap();
  assert.deepEqual(s.status(), []);

  s.git("clean", "-fdxq");
  let theirs;
  const displaced = task("ousted", async () => {
    s.git("clean", "-fdxq");
    theirs = await start([task("other")]);
  });
  await assert.rejects(start([displaced]), { code: "conflict", message: /was deleted/ });
  assert.equal(JSON.parse(s.read(checkpointFile(s.repo))).executionId, theirs.executionId);
});

test("a finished task survives one failed write, and a store's unparsed text is not quoted in errors", async () => {
  let [row, outages] = [undefined, 1];
  const write = async (next) => {
    if (next.records[0].status === "done" && outages-- > 0) throw new Error("Down");
    row = next;
  };
  const store = { acquire: async () => ({ read: async () => row, write, release() {} }) };
  const [once, options] = [task("once"), { checkpoint: { ...retrying, store } }];
  await assert.rejects(start([once], options), /Down/);
  assert.equal((await start([once], options)).usage.attempts, 1);

  row = JSON.stringify(row);
  await assert.rejects(start([once], options), /is corrupt: it is not a JSON object\./);
});

test("a custom store is used and released, and its failures reject start()", async (s) => {
  const db = { held: 0, failsOn: undefined };
  const outage = new Error("The database is down");
  const lease = {
    read: async () => db.row,
    async write(row) {
      if (row.records.some(({ status }) => status === db.failsOn)) throw outage;
      db.row = row;
    },
    release: async () => void db.held--,
  };
  const options = {
    checkpoint: { ...retrying, store: { acquire: async () => ++db.held && lease } },
  };
  const ask = asking("ask", [colour]);
  const open = await start([ask], options);

  db.failsOn = "active";
  await assert.rejects(
    start([ask], { ...options, answers: [answerTo(open, "red")] }),
    (error) => error === outage,
  );
  db.failsOn = undefined;
  assert.deepEqual((await start([ask], options)).value(ask), ["red"]);
  assert.deepEqual([db.held, db.row.format, s.exists(".sandcastle")], [0, 1, false]);
});
