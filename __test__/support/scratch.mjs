// Each test's own repository, home folder and environment.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { lines, until } from "./assertions.mjs";

export const outerEnv = { ...process.env };
const outerTmp = fs.realpathSync.native(tmpdir());

/** Programs that the tests' scripts use and the system lacks. */
const STAND_INS =
  process.platform === "darwin" ? [fileURLToPath(new URL("macos-tools", import.meta.url))] : [];
const SYSTEM_PATH = [...STAND_INS, process.env.PATH, dirname(process.execPath)];

/** What Windows needs to start a program, and its names for the home and temporary folders. */
function windowsEnv({ home, tmp }) {
  if (process.platform !== "win32") return {};
  const kept = Object.entries(outerEnv).filter(([key]) =>
    /^(SystemRoot|ComSpec|PATHEXT)$/i.test(key),
  );
  return { ...Object.fromEntries(kept), USERPROFILE: home, TEMP: tmp, TMP: tmp };
}

function replaceEnv(env) {
  for (const key of Object.keys(process.env)) delete process.env[key];
  Object.assign(process.env, env);
}

/**
 * One test's home folder, environment and repository. The repository is the working directory.
 * `shared` is for files that the test and its agents exchange; containers see it at the same path.
 */
export class Scratch {
  #cleanups = [];

  constructor() {
    this.root = fs.mkdtempSync(join(outerTmp, "sandcastle-test-"));
    for (const name of ["home", "shared", "tmp", "repo"]) {
      this[name] = join(this.root, name);
      fs.mkdirSync(this[name]);
    }
    this.bin = join(this.shared, "bin");
    fs.mkdirSync(this.bin);
    replaceEnv({
      ...windowsEnv(this),
      PATH: [this.bin, ...SYSTEM_PATH].join(delimiter),
      HOME: this.home,
      TMPDIR: this.tmp,
      LANG: "C.UTF-8",
      // So that a test reaches no engine unless it asks for the tests' own.
      DOCKER_HOST: `unix://${this.root}/absent.sock`,
      GIT_CONFIG_NOSYSTEM: "1",
      GIT_CEILING_DIRECTORIES: this.root,
    });
    process.chdir(this.repo);
    this.init(this.repo);
  }

  /** Makes `dir` a repository on `main` with one commit. */
  init(dir, ...flags) {
    this.write(join(dir, "README.md"), "readme\n");
    this.git("-C", dir, "init", "-q", "-b", "main", "--template=", ...flags);
    this.git("-C", dir, "config", "user.name", "Repo User");
    this.git("-C", dir, "config", "user.email", "user@example.com");
    this.git("-C", dir, "add", ".");
    this.git("-C", dir, "commit", "-qm", "initial");
    return dir;
  }

  git(...args) {
    return execFileSync("git", args, { cwd: this.repo, encoding: "utf8", stdio: "pipe" }).trimEnd();
  }

  /** Commits one file on the host, with its name as the subject. */
  commit(name, content = `${name}\n`) {
    this.write(name, content);
    this.git("add", "-f", "--", name);
    this.git("commit", "-qm", name, "--", name);
    return this.git("rev-parse", "HEAD");
  }

  write(path, content, mode) {
    const full = resolve(this.repo, path);
    fs.mkdirSync(dirname(full), { recursive: true });
    fs.writeFileSync(full, content, { mode });
    return full;
  }

  /** Puts a shell script on `PATH`, and returns where. */
  program(name, script) {
    return this.write(join(this.bin, name), `#!/bin/sh\n${script}\n`, 0o755);
  }

  read(...path) {
    return fs.readFileSync(resolve(this.repo, ...path), "utf8");
  }

  exists(...path) {
    return fs.existsSync(resolve(this.repo, ...path));
  }

  /** A path in the shared folder. */
  file(name) {
    return join(this.shared, name);
  }

  /** Subjects on `ref`, oldest first, without merge commits. */
  log(ref = "HEAD") {
    return lines(this.git("log", "--reverse", "--topo-order", "--no-merges", "--format=%s", ref));
  }

  /** Subjects of a result's `commits`. */
  subjects(commits) {
    return commits.map(({ sha }) => this.git("log", "-1", "--format=%s", sha));
  }

  branches(pattern = "") {
    return lines(this.git("for-each-ref", "--format=%(refname:lstrip=2)", `refs/heads/${pattern}`));
  }

  /** Paths of the linked worktrees. */
  worktrees() {
    const listing = this.git("worktree", "list", "--porcelain");
    return [...listing.matchAll(/^worktree (.*)$/gm)].slice(1).map((match) => match[1]);
  }

  /** Where Sandcastle keeps the worktree of that folder name. */
  worktreeFolder(name) {
    return join(this.repo, ".sandcastle/worktrees", name);
  }

  status() {
    return lines(this.git("status", "--porcelain", "--untracked-files=all"));
  }

  /** What a run could leave behind, to compare with {@link NO_LEFTOVERS}. */
  leftovers() {
    return { branches: this.branches(), worktrees: this.worktrees(), status: this.status() };
  }

  /** Pauses a shell script: the snippet `wait` blocks until the test calls `open()`. */
  gate(name = "gate") {
    const [reached, open] = [this.file(`${name}.reached`), this.file(`${name}.open`)];
    return {
      wait: `: >${reached}; while [ -e ${reached} ] && [ ! -e ${open} ]; do sleep 0.03; done`,
      awaitReached: `while [ -d ${this.shared} ] && [ ! -e ${reached} ]; do sleep 0.03; done`,
      isReached: () => this.exists(reached),
      reached: (call) => this.appears(reached, call),
      open: () => this.write(open, ""),
    };
  }

  /** Waits for a file, but fails with the error of `call` if that rejects first. */
  async appears(path, call) {
    let failure;
    call?.catch((error) => {
      failure = { error };
    });
    await until(path, () => {
      if (this.exists(path)) return true;
      if (failure) throw failure.error;
      return false;
    });
  }

  /** Runs `cleanup` when the test ends, last first. */
  defer(cleanup) {
    this.#cleanups.unshift(cleanup);
  }

  /** Awaits a handle, and closes it when the test ends. */
  async open(opening) {
    const handle = await opening;
    this.defer(() => handle.close());
    return handle;
  }

  async dispose() {
    const errors = [];
    for (const cleanup of this.#cleanups) {
      try {
        await cleanup();
      } catch (error) {
        errors.push(error);
      }
    }
    process.chdir(outerTmp);
    // A script that is exiting, or its sweeper, may still write. Node's own retries don't list again.
    await until(`the removal of ${this.root}`, () => {
      try {
        fs.rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
        return true;
      } catch (error) {
        if (error.code !== "ENOTEMPTY") throw error;
        return false;
      }
    });
    if (errors.length > 0) throw errors[0];
  }
}

export const NO_LEFTOVERS = { branches: ["main"], worktrees: [], status: [] };
