// The Node processes that do the runs. One that is killed is replaced when it is next needed.
import { fork } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { writeGitWrapper } from "./user.mjs";

class Worker {
  #child;
  #pending = new Map();
  killed = false;

  constructor(logPath, env) {
    const log = openSync(logPath, "a");
    this.#child = fork(new URL("./worker.mjs", import.meta.url), {
      env,
      stdio: ["ignore", log, log, "ipc"],
    });
    closeSync(log);
    this.pid = this.#child.pid;
    this.exited = once(this.#child, "exit");
    this.ready = Promise.race([once(this.#child, "message"), this.exited]);
    this.#child.on("message", ({ id, ...outcome }) => this.#pending.get(id)?.(outcome));
  }

  get isAlive() {
    return !this.killed && this.#child.connected;
  }

  /** Resolves with how the run ended, whatever becomes of the process. */
  start(request) {
    const answered = new Promise((resolve) => this.#pending.set(request.id, resolve));
    this.#send(request);
    const died = this.exited.then(([code, signal]) => ({
      ending: this.killed ? "died with Node" : "crashed",
      error: `Node ended with ${signal ?? code}`,
    }));
    return Promise.race([answered, died]);
  }

  abort(id) {
    this.#send({ id, abort: true });
  }

  kill(signal) {
    this.killed = true;
    this.#child.kill(signal);
  }

  #send(message) {
    // A send fails only if the process has died, which `exited` reports.
    this.#child.send(message, () => {});
  }
}

export class WorkerPool {
  #s;
  #gitWrapper;
  #slots = new Map();
  #workers = [];

  constructor(s) {
    this.#s = s;
    this.#gitWrapper = writeGitWrapper(s);
  }

  async worker(slot) {
    if (!this.#slots.get(slot)?.isAlive) {
      const env = { ...process.env, PATH: `${this.#gitWrapper}:${process.env.PATH}` };
      this.#workers.push(new Worker(join(this.#s.root, `worker${slot}.log`), env));
      this.#slots.set(slot, this.#workers.at(-1));
    }
    const worker = this.#slots.get(slot);
    await worker.ready;
    return worker;
  }

  /** The workers that should still be running. */
  pids() {
    return this.#workers.filter(({ isAlive }) => isAlive).map(({ pid }) => pid);
  }

  async killAll() {
    for (const worker of this.#workers) worker.kill("SIGKILL");
    await Promise.all(this.#workers.map(({ exited }) => exited));
  }
}
