// The user, who goes on working in the checkout while the agents run.
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

/** The branches that the user switches between, and so the runs' targets. */
export const WORKING_BRANCHES = ["main", "develop"];

export const USER_ACTIONS = ["commit", "commit", "stash", "branch", "tag", "switch"];

/** How long the user repeats a command that fails, as it does while a merge holds `index.lock`. */
const PATIENCE_MS = 10_000;

/** Held by whoever adds or drops a stash. */
export const stashLock = (s) => s.file("stash.lock");

export class User {
  #s;
  #last = Promise.resolve();
  #steps = 0;
  branch = WORKING_BRANCHES[0];
  /** Each is `{ kind, name, sha }`. A commit's name is its branch's. */
  made = [];
  failures = [];

  constructor(s) {
    this.#s = s;
    for (const branch of WORKING_BRANCHES.slice(1)) s.git("branch", branch);
  }

  /** Takes one action at a time. Resolves with what it made, if anything. */
  act(kind) {
    this.#last = this.#last.then(async () => {
      try {
        const made = await this.#actions[kind](`user-${kind}-${this.#steps++}`);
        if (made) this.made.push({ kind, ...made });
        return made && this.made.at(-1);
      } catch (error) {
        this.failures.push(error.message.trim());
        return undefined;
      }
    });
    return this.#last;
  }

  #actions = {
    commit: async (name) => {
      await this.#stage(name);
      const output = await this.#git("-c", "core.abbrev=no", "commit", "-m", name, "--", name);
      return { name: this.branch, sha: /[0-9a-f]{40}/.exec(output)[0] };
    },
    stash: async (name) => {
      await this.#stage(name);
      await this.#run("flock", stashLock(this.#s), "git", "stash", "push", "-m", name, "--", name);
      const sha = await this.#git("stash", "list", "-1", "--format=%H", `--grep=: ${name}$`);
      if (!sha) throw new Error(`${name} vanished from the stash list`);
      return { name, sha };
    },
    branch: async (name) => {
      const sha = await this.#unmergedCommit(name);
      await this.#git("branch", name, sha);
      return { name, sha };
    },
    tag: async (name) => {
      const sha = await this.#unmergedCommit(name);
      await this.#git("tag", "-m", name, name, sha);
      return { name, sha };
    },
    switch: async () => {
      const other = WORKING_BRANCHES.find((branch) => branch !== this.branch);
      await this.#git("switch", other);
      this.branch = other;
    },
  };

  #stage(name) {
    this.#s.write(name, `${name}\n`);
    return this.#git("add", "--", name);
  }

  #unmergedCommit(subject) {
    return this.#git("commit-tree", "-p", "HEAD", "-m", subject, "HEAD^{tree}");
  }

  #git(...args) {
    return this.#run("git", ...args);
  }

  async #run(program, ...args) {
    // After one failure the soak has failed, and need not wait for more.
    const deadline = Date.now() + (this.failures.length > 0 ? 0 : PATIENCE_MS);
    for (;;) {
      try {
        return (await promisify(execFile)(program, args, { cwd: this.#s.repo })).stdout.trim();
      } catch (error) {
        if (Date.now() >= deadline) throw error;
        await sleep(50);
      }
    }
  }
}
