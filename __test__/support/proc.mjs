// Reading the process table: from /proc on Linux, and from `ps` on macOS.
// A process may end at any moment, and then reads as empty.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";

const hasProc = process.platform === "linux";

function procFile(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/** `cmdline` and `environ` are words that each end with a NUL. */
const fromProc = {
  state: (pid) => /^State:\s+(\S)/m.exec(procFile(pid, "status"))?.[1] ?? "",
  parent: (pid) => /^PPid:\s+(\d+)/m.exec(procFile(pid, "status"))?.[1] ?? "",
  cmdline: (pid) => procFile(pid, "cmdline"),
  environ: (pid) => procFile(pid, "environ"),
};

/** The same fields. `ps` doesn't tell a space within a word from one between words. */
function fromPs(field) {
  const column = { state: "state", parent: "ppid", cmdline: "command", environ: "command" }[field];
  const args = ["-Aww", ...(field === "environ" ? ["-E"] : []), "-o", "pid=", "-o", `${column}=`];
  const listing = execFileSync("/bin/ps", args, { encoding: "utf8", maxBuffer: 1 << 28 });
  const value = (text) => (column === "command" ? `${text} `.replaceAll(" ", "\0") : text.trim());
  const rows = listing.matchAll(/^ *(\d+) +(.*)$/gm);
  return new Map(Array.from(rows, ([, pid, text]) => [Number(pid), value(text)]));
}

const fieldOf = (pid, field) => (hasProc ? fromProc[field](pid) : (fromPs(field).get(pid) ?? ""));

function pidsWhere(field, matches) {
  if (!hasProc) return [...fromPs(field)].filter(([, it]) => matches(it)).map(([pid]) => pid);
  const pids = readdirSync("/proc").map(Number).filter(Number.isInteger);
  return pids.filter((pid) => matches(fromProc[field](pid)));
}

/** The pids whose `cmdline` or `environ` holds `text`. */
export const pidsWith = (field, text) => pidsWhere(field, (value) => value.includes(text));

export const commandOf = (pid) => fieldOf(Number(pid), "cmdline").replaceAll("\0", " ").trim();

export const isRunning = (pid) => /^[^ZX]/.test(fieldOf(Number(pid), "state"));

export const isStopped = (pid) => fieldOf(pid, "state").startsWith("T");

/** Shell that prints something if the host's process `$pid` is running. */
export const PRINT_IF_RUNNING = hasProc
  ? "grep -sE '^State:\\s+[^ZX\t]' /proc/$pid/status"
  : "/bin/ps -o state= -p $pid | grep -v Z";

/**
 * Only the processes that a test started have its scratch home in their environment.
 * macOS hides the environment of its own programs, such as `sh` and `sleep`.
 */
export const ourPids = (s) => pidsWith("environ", `HOME=${s.home}\0`);

export const isOurs = (s, pid) => fieldOf(Number(pid), "environ").includes(`HOME=${s.home}\0`);

/** The pid of the watcher, which starts the sweeper if the script `parent` is killed. */
export function watcherOf(parent) {
  const children = pidsWhere("parent", (pid) => pid === `${parent}`);
  const watchers = children.filter((pid) => commandOf(pid).includes("sandcastle-watcher"));
  assert.equal(watchers.length, 1, "the script should have one watcher");
  return watchers[0];
}

export const hasSweeper = (s) => ourPids(s).some((pid) => commandOf(pid).endsWith("sweeper.js"));

/** A dead process counts as infinity, so that its death can't pass for having no leak. */
export function countDescriptors(pid) {
  try {
    if (hasProc) return readdirSync(`/proc/${pid}/fd`).length;
    const listing = execFileSync("/usr/sbin/lsof", ["-Ff", "-p", `${pid}`], { encoding: "utf8" });
    return listing.match(/^f\d+$/gm).length;
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}
