// Each scenario has a `library` job, through the public API, and a `floor` job. A job that returns
// a number has measured itself: in milliseconds or, if it `isCpuShare`, in percent of a core. A
// `prepare` job runs once before them. One that `isCommand` times another process.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { backlog } from "./backlog.mjs";
import { cpuShare } from "./cpu.mjs";
import { egress } from "./egress.mjs";
import { history } from "./history.mjs";
import { queue } from "./queue.mjs";
import { setup } from "./setup.mjs";

const MERGE = { type: "merge-to-head" };
const COMMIT = "echo commit | claude";
const LARGE = { files: 20_000, tags: 5000 };
const IDLE_SECONDS = 10;

const times = (count, job) => Promise.all(Array.from({ length: count }, (_, at) => job(at)));

async function timed(count, step) {
  const start = performance.now();
  for (let at = 0; at < count; at++) await step();
  return performance.now() - start;
}

async function commits({ run, agent }, sandbox, options) {
  const result = await run({ agent, sandbox, prompt: "commit", branchStrategy: MERGE, ...options });
  assert.equal(result.commits.length, options?.maxIterations ?? 1);
}

const commitInContainer = (floor, options) =>
  floor.inWorktree((path) => floor.inContainer(floor, path, (exec) => exec(COMMIT)), options);

const hostRuns = (count, repo) => ({
  repo,
  library: (api) => times(count, () => commits(api, api.host)),
  floor: ({ inWorktree, sh }) =>
    times(count, () => inWorktree((path) => sh(`cd '${path}'; ${COMMIT}`))),
});

const dockerIterations = (count, repo) => ({
  repo,
  needsEngine: true,
  library: (api) => commits(api, api.container, { maxIterations: count }),
  floor: (floor) => timed(count, () => commitInContainer(floor)),
});

/** The CPU that an open sandbox costs while `wait` lasts. */
const idle = (wait, repo) => ({
  repo,
  needsEngine: true,
  isCpuShare: true,
  async library({ createSandbox, container }) {
    const sandbox = await createSandbox({ branch: `bench/${process.pid}`, sandbox: container });
    const waiting = wait(sandbox, IDLE_SECONDS + 2);
    // The first and last second hold the work of starting and ending.
    await sleep(1000);
    const share = await cpuShare(IDLE_SECONDS * 1000);
    await waiting.finally(() => sandbox.close());
    return share;
  },
});

const noCommand = (_, seconds) => sleep(seconds * 1000);

const silentCommand = async (sandbox, seconds) =>
  assert.equal((await sandbox.exec(`sleep ${seconds}`)).exitCode, 0);

const copy = (ignored) => ({
  repo: { ignored },
  async library({ createWorktree }) {
    const worktree = await createWorktree({
      branchStrategy: MERGE,
      copyToWorktree: ["node_modules"],
    });
    assert.ok(existsSync(join(worktree.worktreePath, "node_modules/package-0/module-0.js")));
    await worktree.close();
  },
  floor: ({ inWorktree, sh }) =>
    inWorktree((path) => sh(`cp -R --reflink=auto node_modules '${path}'`)),
});

const stream = (lines) => ({
  async library({ run, agent, host }) {
    const { stdout } = await run({ agent, sandbox: host, prompt: `print ${lines}` });
    assert.equal(stdout, "print");
  },
  floor: async ({ sh }) => void (await sh(`echo print ${lines} | claude | cat >/dev/null`)),
});

export const usual = {
  import: { library: async ({ run }) => assert.ok(run) },
  "host-run": hostRuns(1),
  "docker-run": dockerIterations(1),
  "docker-run-egress": {
    ...dockerIterations(1),
    library: (api) => commits(api, api.container, { egress: {} }),
  },
  "docker-5-iterations": dockerIterations(5),
  "docker-8-parallel": {
    needsEngine: true,
    library: (api) =>
      times(8, (at) => {
        const branchStrategy = { type: "branch", branch: `bench/${process.pid}-${at}` };
        return commits(api, api.container, { branchStrategy });
      }),
    floor: (floor) => times(8, () => commitInContainer(floor, { merge: false })),
  },
  "docker-50-execs": {
    needsEngine: true,
    async library({ createSandbox, container }) {
      const sandbox = await createSandbox({ branch: `bench/${process.pid}`, sandbox: container });
      const exec = async () => assert.equal((await sandbox.exec("echo ok")).stdout.trim(), "ok");
      return timed(50, exec).finally(() => sandbox.close());
    },
    floor: (floor) =>
      floor.inContainer(floor, process.cwd(), (exec) => timed(50, () => exec("echo ok"))),
  },
  "docker-large": dockerIterations(1, LARGE),
  "docker-large-loose": dockerIterations(1, { ...LARGE, looseTags: true }),
  "docker-idle": idle(noCommand),
  "docker-idle-exec": idle(silentCommand),
  "docker-idle-large": idle(silentCommand, LARGE),
  "repo-20k-files": hostRuns(1, { files: 20_000 }),
  "copy-20k-files": copy(20_000),
  ...setup,
  "stream-10k-lines": stream(10_000),
};

/** Pairs: a usual size, and ten times that. */
export const growth = {
  "repo-20k-files": usual["repo-20k-files"],
  "repo-200k-files": hostRuns(1, { files: 200_000 }),
  "stream-10k-lines": usual["stream-10k-lines"],
  "stream-100k-lines": stream(100_000),
  "host-8-parallel": hostRuns(8),
  "host-80-parallel": hostRuns(80),
  "kept-20-worktrees": hostRuns(1, { kept: 20 }),
  "kept-200-worktrees": hostRuns(1, { kept: 200 }),
};

/** What 0.13.0 has no equal of. */
export const own = { ...queue, ...history, ...backlog, ...egress };

export const scenarios = { ...usual, ...growth, ...own };
