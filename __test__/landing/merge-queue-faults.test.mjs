// The merge queue under seeded failures, conflicts, aborts and kills, across processes.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { lines, until } from "../support/assertions.mjs";
import { startScript } from "../support/script.mjs";
import { seeded } from "../support/seeded.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const [PROCESSES, RUNS_EACH, KILLS] = [5, 4, 2];

/** A run whose process is not killed, so that some check fails whatever the timing. */
const ALWAYS_BROKEN = `p${PROCESSES - 1}r0`;

/** What each kind of run commits beside its own file. Two that claim one port break the check. */
const KINDS = {
  good: () => ":",
  broken: (name) => commit(`broken-${name}`),
  port: (name) => commit(`port-${name}`, 80),
  conflict: (name) => commit("text", name),
  aborted: () => ":",
};

async function runAll({ run, job, verified }, { runs, gate }) {
  const start = async ({ name, script, command, concurrency, abortAfterMs }) => {
    const stopper = new AbortController();
    const onEvent = ({ type }) => {
      if (type === "verifyStarted" && abortAfterMs) setTimeout(() => stopper.abort(), abortAfterMs);
    };
    const options = {
      ...verified(command, { concurrency }),
      name,
      onEvent,
      signal: stopper.signal,
    };
    const ended = run(job(`${script}; ${gate}`, options));
    return [
      name,
      await ended.then(
        () => "landed",
        (error) => error._tag ?? error.name,
      ),
    ];
  };
  return Promise.all(runs.map(start));
}

for (const seed of [1, 2, 3]) {
  test(`seed ${seed}: every tree that the target held had passed`, {
    timeout: 180_000,
  }, async (s) => {
    const pick = seeded(seed);
    const [began, passed, ready, gate] = [
      s.file("began"),
      s.file("passed"),
      s.file("ready"),
      s.gate(),
    ];
    const check = (seconds) =>
      `tree=$(git rev-parse HEAD^{tree}); echo $tree >>${began}; sleep ${seconds}
      git diff --quiet HEAD && ! ls | grep -q broken- && [ $(ls | grep -c port-) -le 1 ] && echo $tree >>${passed}`;
    const plan = (name) => {
      const drawn = pick(["good", "good", "good", ...Object.keys(KINDS)]);
      const kind = name === ALWAYS_BROKEN ? "broken" : drawn;
      return {
        name,
        kind,
        script: `${commit(`own-${name}`)} && ${KINDS[kind](name)}; echo >>${ready}`,
        command: check(pick([0.1, 0.3, 0.6])),
        concurrency: pick([3, 20, 20, 20, 20, 20]),
        abortAfterMs: kind === "aborted" ? pick([100, 700, 2000]) : 0,
      };
    };
    const shares = Array.from({ length: PROCESSES }, (_, process) =>
      Array.from({ length: RUNS_EACH }, (_, at) => plan(`p${process}r${at}`)),
    );
    const count = (file) => (s.exists(file) ? s.read(file).split("\n").length - 1 : 0);
    const start = s.git("rev-parse", "main");
    const scripts = shares.map((runs) => startScript(s, runAll, { runs, gate: gate.wait }));
    await until("every agent to commit", () => count(ready) === PROCESSES * RUNS_EACH, 90_000);
    gate.open();
    for (const [at, { child }] of scripts.slice(0, KILLS).entries()) {
      const checks = 5 * at + pick([2, 3, 4, 5]);
      await until(`${checks} checks`, () => count(began) >= checks, 90_000);
      await sleep(pick([0, 50, 150, 400]));
      child.kill("SIGKILL");
    }
    const ends = await Promise.all(scripts.slice(KILLS).map(({ succeeded }) => succeeded));
    const outcomes = Object.fromEntries(ends.flatMap(({ value }) => value));

    const history = lines(s.git("reflog", "--format=%H", "main"));
    const held = history.slice(0, history.lastIndexOf(start));
    const trees = held.map((commit) => s.git("rev-parse", `${commit}^{tree}`));
    assert.deepEqual(
      trees.filter((tree) => !s.read(passed).includes(tree)),
      [],
    );
    assert.ok(held.length >= 4, `only ${held.length} landed`);
    assert.ok(count(began) > count(passed), "every check passed");

    const filesOf = (ref) => lines(s.git("ls-tree", "--name-only", ref));
    const landed = filesOf("main");
    assert.deepEqual(
      landed.filter((name) => name.startsWith("broken-")),
      [],
    );
    for (const { name, kind } of shares.flat()) {
      const [own, outcome] = [`own-${name}`, outcomes[name]];
      const holders = s.branches("sandcastle").filter((branch) => filesOf(branch).includes(own));
      if (!landed.includes(own)) {
        assert.equal(holders.length, 1, `${name}'s work is on ${holders}`);
        assert.match(holders[0], new RegExp(name));
      }
      // A run loses only to a rival that has landed, never to one that has not.
      const hasRival = { port: /^port-/, conflict: /^text$/ }[kind];
      const mayFail = kind === "broken" || landed.some((file) => hasRival?.test(file));
      const allowed = [
        undefined,
        "landed",
        mayFail && "VerificationError",
        kind === "aborted" && "AbortError",
      ];
      assert.ok(allowed.includes(outcome), `${name}, ${kind}: ${outcome}`);
      if (outcome === "landed") assert.ok(landed.includes(own), name);
    }
  });
}
