// Scenarios for a hook's cache. Each is timed until a new worktree has its packages.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";

/** A web project's, which come to about 20,000 files. */
const dependencies = {
  "core-js": "3.39.0",
  "date-fns": "4.1.0",
  eslint: "9.17.0",
  express: "4.21.2",
  jest: "29.7.0",
  lodash: "4.17.21",
  "react-dom": "18.3.1",
  rxjs: "7.8.1",
  typescript: "5.7.2",
  webpack: "5.97.1",
  zod: "3.24.1",
};

const install = { command: "npm ci --prefer-offline --no-audit --no-fund", timeoutMs: 600_000 };

const setUp =
  (hook) =>
  async ({ createWorktree }) => {
    const start = performance.now();
    const worktree = await createWorktree({
      branchStrategy: { type: "merge-to-head" },
      hooks: { host: { onWorktreeReady: [hook] } },
    });
    const ms = performance.now() - start;
    assert.ok(existsSync(join(worktree.worktreePath, "node_modules/.bin/tsc")));
    await worktree.close();
    return ms;
  };

const byHand =
  (command) =>
  async ({ inWorktree, sh }) => {
    const start = performance.now();
    let ms;
    await inWorktree(async (path) => {
      await sh(command(path));
      ms = performance.now() - start;
    });
    return ms;
  };

const cached = setUp({ ...install, cache: { key: "package-lock.json", paths: "node_modules" } });

export const setup = {
  "setup-npm-ci": {
    repo: { dependencies },
    library: setUp(install),
    floor: byHand((path) => `cd '${path}'; ${install.command}`),
  },
  "setup-cached": {
    repo: { dependencies },
    prepare: cached,
    library: cached,
    floor: byHand((path) => `cp -a node_modules '${path}'`),
  },
};
