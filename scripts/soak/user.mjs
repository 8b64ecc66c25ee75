// The user, who goes on working in the checkout while the agents run.
import { execFile, execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { quote } from "../../__test__/support/shell-agent.mjs";

/** The branches that the user switches between, and so the runs' targets. */
export const WORKING_BRANCHES = ["main", "develop"];

export const USER_ACTIONS = ["commit", "commit", "stash", "branch", "tag", "switch"];

/** How long the user repeats a command that fails, as it does while a merge holds `index.lock`. */
const PATIENCE_MS = 10_000;

/** Held by whoever adds or drops a stash. */
export const stashLock = (s) => s.file("stash.lock");

/**
 * Git's merge, commit and switch read the index before they lock it, so one can undo another's write.
 * That race is git's own, so the user's commands and the runs' `git merge` take turns by this lock.
 */
const indexLock = (s) => s.file("index-turn.lock");

/** Writes a `git` that takes {@link indexLock} for a merge, and returns its folder. */
export function writeGitWrapper(s) {
  const git = quote(execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim());
  const script = `#!/bin/sh
case " $* " in *" merge "*) exec flock ${quote(indexLock(s))} ${git} "$@" ;; esac
exec ${git} "$@"
`;
  return dirname(s.write(join(s.root, "git-wrapper/git"), script, 0o755));
}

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
      const output = await this.#withStaged(name, "git", "-c", "core.abbrev=no", "commit");
      return { name: this.branch, sha: /[0-9a-f]{40}/.exec(output)[0] };
    },
    stash: async (name) => {
      await this.#withStaged(name, "flock", stashLock(this.#s), "git", "stash", "push");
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
      await this.#run("flock", indexLock(this.#s), "git", "switch", other);
      this.branch = other;
    },
  };

  #withStaged(name, ...command) {
    this.#s.write(name, `${name}\n`);
    const script = 'git add -- "$0" && "$@" -m "$0" -- "$0"';
    return this.#run("flock", indexLock(this.#s), "sh", "-c", script, name, ...command);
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
