// The queue in which verified runs land.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { run } from "@ai-hero/sandcastle";
import { lines, until } from "../support/assertions.mjs";
import { job, verified } from "../support/jobs.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { sequenceAgent } from "../support/sequence-agent.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

test("12 runs from 3 processes, some incompatible, never move the target to a failing commit", {
  timeout: 120_000,
}, async (s) => {
  // Two files that claim one port break the check without conflicting.
  s.commit(
    "check.sh",
    `! grep -rqs '^<<<<' text* && [ -z "$(cat port* 2>/dev/null | sort | uniq -d)" ]`,
  );
  const start = s.git("rev-parse", "main");
  const pair = (name, task) =>
    ["a", "b"].map((side) => ({ name: name + side, ...task(name + side) }));
  const resolve = "sed -i.old '/^[<=>]\\{7\\}/d' text* && rm text*.old && git commit -qam resolved";
  const tasks = [
    ...pair("p", (name) => ({
      work: commit(`port-${name}`, 80),
      repair: commit(`port-${name}`, 81),
    })),
    ...pair("q", (name) => ({ work: commit(`port-${name}`, 90) })),
    ...pair("t", (name) => ({ work: commit("text-t", name), repair: resolve })),
    ...pair("u", (name) => ({ work: commit("text-u", name) })),
    ...pair("x", (name) => ({ work: commit(name) })),
    ...pair("y", (name) => ({ work: commit(name) })),
  ].map((task) => ({ ...task, gate: s.gate(task.name) }));

  const main = async ({ run, job, mergeToHead }, { tasks }) => {
    const start = ({ work, repair, gate }) => {
      const script = `if grep -q 'not accepted'; then ${repair ?? ":"}; else ${work}; ${gate.wait}; fi`;
      const verify = { command: "sh check.sh", maxRepairs: repair ? 1 : 0 };
      return run(job(script, { ...mergeToHead, verify }));
    };
    const outcomes = await Promise.allSettled(tasks.map(start));
    return outcomes.map(
      ({ reason }, at) => `${tasks[at].name[0]} ${reason?._tag ?? reason ?? "landed"}`,
    );
  };
  const share = (at) => ({ tasks: tasks.filter((_, index) => index % 3 === at) });
  const ended = Promise.all([0, 1, 2].map((at) => runScript(s, main, share(at))));
  await Promise.all(tasks.map(({ gate }) => gate.reached(ended)));
  for (const { gate } of tasks) gate.open();
  const outcomes = (await ended).flatMap(({ value }) => value).sort();

  const [both, one] = [
    ["landed", "landed"],
    ["VerificationError", "landed"],
  ];
  const expected = Object.entries({ p: both, q: one, t: both, u: one, x: both, y: both });
  assert.deepEqual(
    outcomes,
    expected.flatMap(([name, ends]) => ends.map((end) => `${name} ${end}`)),
  );
  assert.deepEqual([s.branches("sandcastle").length, s.worktrees(), s.status()], [2, [], []]);
  assert.deepEqual(lines(s.read("text-t")).sort(), ["ta", "tb"]);

  const history = lines(s.git("reflog", "--format=%H", "main"));
  const visited = history.slice(0, history.indexOf(start));
  assert.equal(visited.length, 10);
  const passes = (commit) => {
    s.git("switch", "-q", "--detach", commit);
    return s.git("-c", "alias.check=!sh check.sh && echo yes || echo no", "check") === "yes";
  };
  assert.deepEqual(
    visited.filter((commit) => !passes(commit)),
    [],
  );
  assert.ok(!s.branches("sandcastle").every(passes), "the check can fail");
});

test("a repair does not block the queue", async (s) => {
  const gate = s.gate();
  const { agent } = sequenceAgent([commit("slow"), `${gate.wait}; ${commit("fix")}`]);
  const slow = run(job("", { agent, ...verified("test -f fix", { maxRepairs: 1 }) }));
  await gate.reached(slow);
  await run(job(commit("quick"), verified("true")));
  assert.deepEqual(s.log(), ["initial", "quick"]);
  gate.open();
  assert.deepEqual(s.subjects((await slow).commits), ["slow", "fix"]);
});

test("runs are served in order of arrival, and a killed run leaves the queue", async (s) => {
  const [gate, order] = [s.gate(), s.file("order")];
  const main = ({ run, job }, { script, options }) => run(job(script, options));
  const elsewhere = (name, check) =>
    startScript(s, main, { script: `echo new >loose; ${commit(name)}`, options: verified(check) });
  const tickets = () =>
    readdirSync(".git/sandcastle/locks").filter((name) => name.startsWith("ticket-"));

  const killed = elsewhere("killed", gate.wait);
  await gate.reached(killed.succeeded);
  const waiting = [];
  for (const name of ["first", "second", "third"]) {
    const check = `echo ${name} >>${order}`;
    const here = () => run(job(commit(name), verified(check)));
    waiting.push(name === "second" ? elsewhere(name, check).succeeded : here());
    await until(`${name} to queue`, () => tickets().length === waiting.length + 1);
  }
  killed.child.kill("SIGKILL");
  await Promise.all(waiting);

  assert.deepEqual([lines(s.read(order)), tickets()], [["first", "second", "third"], []]);
  const [saved] = s.branches("sandcastle/rescued-*");
  assert.deepEqual([s.git("show", `${saved}:loose`), s.exists("killed")], ["new", false]);
});
