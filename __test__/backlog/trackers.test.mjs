// files(), beads(), and `sandcastle backlog`.
import assert from "node:assert/strict";
import fs from "node:fs";
import { beads, files } from "@ai-hero/sandcastle/backlog";
import { assertIncludes, assertInOrder, lines } from "../support/assertions.mjs";
import { DONE, outcomes, taskAgent, taskOf, work } from "../support/backlog.mjs";
import { cli, cliInTerminal } from "../support/cli/spawn.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { needsTmux } from "../support/terminal.mjs";
import { test } from "../support/test.mjs";

test("task files read the same however they were saved, and a bad one holds up only itself", async (s) => {
  const text = "---\nblockedBy: [2-first]\n---\n\n# Café\n\nOne\nTwo\n";
  s.write("tasks/10-plain.md", text);
  s.write("tasks/11-windows.md", Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`, "utf16le"));
  s.write("tasks/12-latin.md", Buffer.from(text, "latin1"));
  s.write("tasks/2-first.md", "No heading");
  s.write("tasks/README.md", "No task");
  fs.symlinkSync(s.write(s.file("secret"), "hunter2"), "tasks/13-link.md");
  const [first, plain, windows] = await files("tasks").list();
  assert.deepEqual(
    [first.title, plain.title, plain.body, plain.blockedBy],
    ["2-first", "Café", "One\nTwo", ["2-first"]],
  );
  assert.deepEqual({ ...windows, id: plain.id }, plain);

  const result = await work(s, files("tasks"), taskAgent());
  assertIncludes(taskOf(result, "12-latin").reason, "12-latin.md", "UTF-8");
  assert.equal(taskOf(result, "13-link").outcome, "blocked");
  assert.deepEqual(fs.readdirSync("tasks/done"), ["10-plain.md", "11-windows.md", "2-first.md"]);
});

test("a built-in tracker can be wrapped", async (s) => {
  for (const id of ["a", "b"]) s.write(s.file(`tasks/${id}.md`), id);
  const all = files(s.file("tasks"));
  const list = async () => (await all.list()).filter(({ id }) => id === "b");
  assert.deepEqual(outcomes(await work(s, { ...all, list }, taskAgent())), { b: "landed" });
  assert.deepEqual(fs.readdirSync(s.file("tasks/done")), ["b.md"]);
});

test("beads() follows blockers and `bd ready`, through a stand-in for bd", async (s) => {
  const issue = (id, fields) => ({ id, title: id, status: "open", ...fields });
  const dependencies = [{ depends_on_id: "bd-1", type: "blocks" }];
  const issues = [
    issue("bd-2", { dependencies }),
    issue("bd-1", { design: "Use a trie" }),
    issue("bd-3", { status: "in_progress" }),
  ];
  const [all, log] = [s.write(s.file("all"), JSON.stringify(issues)), s.file("log")];
  s.write(s.file("ready"), JSON.stringify([issues[1]]));
  s.program(
    "bd",
    `case $1 in list) cat ${all} ;; ready) cat ${s.file("ready")} ;; *) echo "$1 $5" >>${log} ;; esac`,
  );
  const agent = taskAgent();
  const result = await work(s, beads(), agent, { dryRun: true });
  assert.deepEqual(outcomes(result), { "bd-1": "pending", "bd-2": "blocked", "bd-3": "blocked" });

  s.program(
    "bd",
    `[ $1 != close ] || echo "$5" >>${log}; [ ! -e ${log} ] || { echo null; exit; }; [ $1 = list ] && cat ${all} || cat ${s.file("ready")}`,
  );
  await work(s, beads(), agent);
  assert.deepEqual(lines(s.read(log)), ["bd-1"]);
  assertIncludes(agent.turns[0].prompt, "## Design\n\nUse a trie");
});

function project(s, script) {
  fakeClaude(s, "");
  process.env.CLAUDE_SCRIPT = `id=$(git branch --show-current); id=\${id#*task-}; ${script}`;
  s.commit(".gitignore", ".sandcastle\n");
  s.write(
    ".sandcastle/main.ts",
    'runBacklog({ tracker: files(), agent: claudeCode("m"), sandbox: noSandbox() })',
  );
  s.write(".sandcastle/tasks/a.md", "---\nblockedBy: b\n---\n# Second \x1b[31m");
  s.write(".sandcastle/tasks/b.md", "# First");
}

test("the command takes its agent from the script, and exits with 1 if a task needs a person", async (s) => {
  project(s, `echo >work-$id; git add .; git commit -qm $id; ${DONE}`);
  const planned = await cli(s, ["backlog", "--tracker=files", "--dry-run"]);
  assert.match(planned.stdout, /^pending +b {2}First\nblocked +a {2}Second +\(Blocked by b\)\n/);

  const { code, stdout, stderr } = await cli(s, [
    "backlog",
    "--tracker=files",
    "--verify",
    "! ls work-a",
    "--max-attempts=1",
    "--json",
  ]);
  assert.deepEqual(
    [code, outcomes(JSON.parse(stdout))],
    [1, { a: "needs-human", b: "landed" }],
    stderr,
  );
  await cli(s, ["retry", "a"]);
  const again = await cli(s, ["backlog", "--tracker=files", "--review"]);
  assertInOrder(again.stdout, ["started", "reviewing", "landed", "1 task: 1 landed"]);
  assert.equal(again.code, 0);
});

test("--verify-concurrency lets checks on the host run at once", async (s) => {
  project(s, `echo >work-$id; git add .; git commit -qm $id; ${DONE}`);
  s.write(".sandcastle/tasks/a.md", "# Not blocked");
  const began = s.write(s.file("began"), "");
  const bothBegin = `echo >>${began}; while [ $(wc -l <${began}) -lt 2 ]; do sleep 0.03; done`;
  const flags = ["--max-parallel=2", "--verify-concurrency=2", "--verify", bothBegin, "--json"];
  const { stdout, stderr } = await cli(s, ["backlog", "--tracker=files", ...flags]);
  assert.deepEqual(outcomes(JSON.parse(stdout)), { a: "landed", b: "landed" }, stderr);
});

test("a terminal shows what is running, and keeps only the outcomes", {
  needs: [needsTmux],
}, async (s) => {
  const gate = s.gate();
  project(s, `${gate.wait}; ${DONE}`);
  const terminal = cliInTerminal(s, ["backlog", "--dir=.sandcastle/tasks"]);
  await terminal.shows("working");
  await terminal.shows("2 tasks: 1 pending, 1 blocked");
  gate.open();
  assert.equal((await terminal.ended()).code, 0);
  await terminal.shows("2 tasks: 2 landed");
  // tmux keeps a screen that is cleared from its top, as the first one is here.
  assert.doesNotMatch(terminal.screen().replace(/^.*?started/s, ""), /working|pending/);
});
