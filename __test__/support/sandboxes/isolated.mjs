// A custom isolated provider.
import { cp, mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { createIsolatedSandboxProvider } from "@ai-hero/sandcastle";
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

/** A {@link job} in such a sandbox. */
export const isolatedJob = (script, options) =>
  job(script, { sandbox: isolatedProvider().provider, ...options });
