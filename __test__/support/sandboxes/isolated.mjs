// A custom isolated provider.
import { readdirSync } from "node:fs";
import { cp, mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { createIsolatedSandboxProvider } from "@ai-hero/sandcastle";
import { until } from "../assertions.mjs";
import { job } from "../jobs.mjs";
import { bindMountProvider } from "./bind-mount.mjs";

async function copy(from, to) {
  await mkdir(dirname(to), { recursive: true });
  await cp(from, to, { recursive: true, verbatimSymlinks: true });
}

/**
 * An isolated provider as a user would write one: the host's shell, in a folder of its own.
 * `calls` records what it was asked; `customise` returns fields to replace on each handle.
 */
export function isolatedProvider(customise = () => ({})) {
  const { provider: inner, calls } = bindMountProvider();
  const provider = createIsolatedSandboxProvider({
    name: "folder",
    async create(options) {
      const { exec, close, sandboxHomedir } = await inner.create({ ...options, worktreePath: "/" });
      const worktreePath = join(sandboxHomedir, "work space");
      const handle = { worktreePath, exec, close, copyIn: copy, copyFileOut: copy };
      return { ...handle, ...(await customise(handle)) };
    },
  });
  return { provider, calls };
}

/** Waits until a sync has put `file` in the only worktree, and has ended. Returns the worktree. */
export function syncedWorktree(s, file) {
  return until(`${file} to be synced`, () => {
    // Not `git worktree list`, which fails while a worktree is being added.
    const folder = join(s.repo, ".sandcastle/worktrees");
    const name = s.exists(folder) && readdirSync(folder).find((it) => s.exists(folder, it, file));
    const isSyncing = () => s.branches().some((branch) => branch.includes("rescued"));
    return name && !name.startsWith(".") && !isSyncing() && join(folder, name);
  });
}

/** A {@link job} in such a sandbox. */
export const isolatedJob = (script, options) =>
  job(script, { sandbox: isolatedProvider().provider, ...options });
