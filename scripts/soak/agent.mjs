// The scripted agent, and the record that it keeps outside the repository.
import { basename, join } from "node:path";
import { lines } from "../../__test__/support/assertions.mjs";
import { commit, quote } from "../../__test__/support/shell-agent.mjs";

export const recordFolder = (s, { id }) => join(s.root, "records", id);

export const draftName = ({ id }) => `${id}.draft`;

/** Each step is recorded after it is done, so a kill in between records nothing false. */
export function agentScript(s, run) {
  const record = (name) => quote(join(recordFolder(s, run), name));
  const commits = Array.from({ length: run.commits }, (_, at) => [
    `${commit(`${run.id}-${at}`)} || exit`,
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
    drafted: s.exists(folder, "drafted"),
    waiting: s.exists(folder, "waiting"),
  };
}
