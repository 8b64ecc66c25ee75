// The CPU that this process and its descendants use, which leaves out the engine and containers.
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

/** Linux reports CPU time in hundredths of a second, whatever its own tick. */
const TICK_MS = 10;

/** A process may end at any moment, and its time then counts as its parent's `reapedMs`. */
function readStat(pid) {
  try {
    const text = readFileSync(`/proc/${pid}/stat`, "utf8");
    // The name, in brackets, may hold spaces. The parent is the second field after it.
    const fields = text.slice(text.lastIndexOf(")") + 2).split(" ");
    const [user, system, reapedUser, reapedSystem] = fields.slice(11, 15).map((it) => it * TICK_MS);
    const times = { ownMs: user + system, reapedMs: reapedUser + reapedSystem };
    return [{ pid: Number(pid), parent: Number(fields[1]), ...times }];
  } catch {
    return [];
  }
}

function descendantsMs() {
  const all = readdirSync("/proc").filter(Number).flatMap(readStat);
  const below = ({ pid, reapedMs }) =>
    all
      .filter(({ parent }) => parent === pid)
      .reduce((sum, child) => sum + child.ownMs + below(child), reapedMs);
  return below(all.find(({ pid }) => pid === process.pid));
}

/** Percent of one core, over the next `ms`. Reading /proc is left out. */
export async function cpuShare(ms) {
  const [descendants, own, start] = [descendantsMs(), process.cpuUsage(), performance.now()];
  await sleep(ms);
  const [{ user, system }, elapsed] = [process.cpuUsage(own), performance.now() - start];
  return (100 * ((user + system) / 1000 + descendantsMs() - descendants)) / elapsed;
}
