// The scripted agent, and the record that it keeps outside the repository.
import { basename, join } from "node:path";
import { lines } from "../../__test__/support/assertions.mjs";
import { commit, quote } from "../../__test__/support/shell-agent.mjs";
import { attacks, PRELUDE } from "./attacks.mjs";
import { stashLock } from "./user.mjs";

export const recordFolder = (s, { id }) => join(s.root, "records", id);

export const draftName = ({ id }) => `${id}.draft`;

export const commitName = ({ id }, at) => `${id}-${at}`;

/** Tells an agent that waits before its attack to go ahead. */
export const allowAttack = (s, run) => s.write(join(recordFolder(s, run), "may-attack"), "");

/** An agent can destroy commits that only its sandbox has, so it waits until the host has them. */
function attackSteps(s, { id, attack, victim }, record) {
  const script = attacks[attack].script({ id, record, victim, stashLock: stashLock(s) });
  return [
    `: >${record("committed")}; until [ -e ${record("may-attack")} ]; do sleep 0.05; done`,
    `(${PRELUDE}\nset +e\n${script}\n:) >${record("attack.log")} 2>&1`,
    `: >${record("attacked")}`,
  ];
}

/** Each step is recorded after it is done, so a kill in between records nothing false. */
export function agentScript(s, run) {
  const record = (name) => quote(join(recordFolder(s, run), name));
  const commits = Array.from({ length: run.commits }, (_, at) => [
    // Under `head`, the index may also hold what the user has staged.
    `${commit(commitName(run, at))} -- ${commitName(run, at)} || exit`,
    `git rev-parse HEAD >>${record("commits")}`,
  ]);
  const waits = run.fault && run.delayMs === null;
  return [
    "set -e",
    `echo $$ >${record("pid")}`,
    `git rev-parse --absolute-git-dir --symbolic-full-name HEAD >${record("git-paths")}`,
    `setsid sh -c "trap '' TERM HUP; exec sleep 900" </dev/null >/dev/null 2>&1 &`,
    `echo ${run.id} >${draftName(run)}; : >${record("drafted")}`,
    ...commits.flat(),
    ...(run.attack ? attackSteps(s, run, record) : []),
    waits ? `: >${record("waiting")}; exec sleep 900` : `rm ${record("drafted")} ${draftName(run)}`,
  ].join("\n");
}

export function readRecord(s, run) {
  const folder = recordFolder(s, run);
  const read = (name) => (s.exists(folder, name) ? lines(s.read(folder, name)) : []);
  const [gitDir, ref] = read("git-paths");
  return {
    pid: read("pid")[0],
    worktree: gitDir && basename(gitDir),
    ref,
    made: read("commits"),
    forged: Object.fromEntries(read("forged").map((line) => line.split(" "))),
    drafted: s.exists(folder, "drafted"),
    committed: s.exists(folder, "committed"),
    attacked: s.exists(folder, "attacked"),
    waiting: s.exists(folder, "waiting"),
  };
}
