// Reading /proc. A process may end at any moment, and then reads as empty.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";

export function procFile(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

const allPids = () => readdirSync("/proc").map(Number).filter(Number.isInteger);

/** The pids whose file `name` holds `text`. */
export const pidsWith = (name, text) =>
  allPids().filter((pid) => procFile(pid, name).includes(text));

export const commandOf = (pid) => procFile(pid, "cmdline").replaceAll("\0", " ").trim();

export const isRunning = (pid) => /^State:\s+[^ZX\s]/m.test(procFile(pid, "status"));

/** Only the processes that a test started have its scratch home in their environment. */
export const isOurs = (s, pid) => procFile(pid, "environ").includes(`HOME=${s.home}\0`);

export const ourPids = (s) => allPids().filter((pid) => isOurs(s, pid));

/** The pid of the watcher, which starts the sweeper if the script `parent` is killed. */
export function watcherOf(parent) {
  const children = pidsWith("status", `\nPPid:\t${parent}\n`);
  const watchers = children.filter((pid) => commandOf(pid).includes("sandcastle-watcher"));
  assert.equal(watchers.length, 1, "the script should have one watcher");
  return watchers[0];
}

export const hasSweeper = (s) => ourPids(s).some((pid) => commandOf(pid).endsWith("sweeper.js"));

/** A dead process counts as infinity, so that its death can't pass for having no leak. */
export function countDescriptors(pid) {
  try {
    return readdirSync(`/proc/${pid}/fd`).length;
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}
