// What /proc says about the soak's own processes.
import { readdirSync, readFileSync } from "node:fs";

function fields(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8").split("\0");
  } catch {
    return [];
  }
}

/** Whatever the soak started has its scratch home, and nothing else on the machine does. */
export const isOurs = (s, pid) => fields(pid, "environ").includes(`HOME=${s.home}`);

export const ourProcesses = (s) =>
  readdirSync("/proc")
    .map(Number)
    .filter((pid) => pid > 0 && isOurs(s, pid));

export const commandOf = (pid) => fields(pid, "cmdline").join(" ").trim();

/** A process that has gone counts as endless, so that its death can't pass for tidiness. */
export function countDescriptors(pid) {
  try {
    return readdirSync(`/proc/${pid}/fd`).length;
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}
