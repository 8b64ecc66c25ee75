// A tracker in memory, an agent for tasks, and a backlog of the two.
import { noSandbox } from "@ai-hero/sandcastle";
import { runBacklog } from "@ai-hero/sandcastle/backlog";
import { COMPLETE, shellAgent } from "./shell-agent.mjs";

export const DONE = `echo '${COMPLETE}'`;

/** Shell that commits the file `work-<id>`, or adds to it. */
export const WORK = 'echo "$id" >>"work-$id" && git add . && git commit -qm "work $id"';

/** `open` may be changed. Each task is an id, or has one. */
export function memoryTracker(...tasks) {
  const withTitle = (task) =>
    typeof task === "string" ? withTitle({ id: task }) : { title: `Task ${task.id}`, ...task };
  return {
    open: tasks.map(withTitle),
    closed: [],
    comments: [],
    list() {
      return this.open;
    },
    close(id) {
      this.closed.push(id);
      this.open = this.open.filter((task) => task.id !== id);
    },
    comment(id, text) {
      this.comments.push({ id, text });
    },
  };
}

/**
 * An agent that runs `scripts[id]`, or else does the work, with the task's id as `$id`. A list has a
 * script for each turn, and the last one repeats. `turns` records the ids and prompts.
 */
export function taskAgent(scripts = {}) {
  const turns = [];
  const buildPrintCommand = ({ prompt }) => {
    const [, id] = /task id="(.*?)"/.exec(prompt);
    const script = [scripts[id] ?? `${WORK} && ${DONE}`].flat();
    const earlier = turns.filter((turn) => turn.id === id).length;
    turns.push({ id, prompt });
    return { command: `id='${id}'; ${script[earlier] ?? script.at(-1)}`, stdin: prompt };
  };
  return {
    ...shellAgent("", { buildPrintCommand }),
    turns,
    order: () => turns.map(({ id }) => id),
  };
}

/** Runs a backlog on the host, with the built-in prompt. It is aborted when the test ends. */
export function work(s, tracker, agent, options) {
  const stopper = new AbortController();
  const call = runBacklog({
    tracker,
    agent,
    sandbox: noSandbox(),
    signal: stopper.signal,
    ...options,
  });
  s.defer(() => {
    stopper.abort();
    return call.catch(() => {});
  });
  return call;
}

export const outcomes = ({ tasks }) =>
  Object.fromEntries(tasks.map(({ id, outcome }) => [id, outcome]));

export const taskOf = ({ tasks }, id) => tasks.find((task) => task.id === id);

/** Gives the repository a bare `origin` that has `main`. Returns git in it, and a second clone's. */
export function addRemote(s) {
  const [bare, clone] = [s.file("remote.git"), s.file("clone")];
  s.git("init", "-q", "--bare", "-b", "main", bare);
  s.git("remote", "add", "origin", bare);
  s.git("push", "-q", "origin", "main");
  s.git("clone", "-q", "-c", "user.name=Other", "-c", "user.email=other@example.com", bare, clone);
  /** Pushes a commit to `branch`, as someone else. */
  const push = (branch, file, content = `${file}\n`) => {
    const git = (...args) => s.git("-C", clone, ...args);
    git("fetch", "-q");
    git("checkout", "-q", "--detach", `origin/${branch}`);
    s.write(`${clone}/${file}`, content);
    git("add", ".");
    git("commit", "-qm", file);
    git("push", "-q", "origin", `HEAD:refs/heads/${branch}`);
  };
  const git = (...args) => s.git("-C", bare, ...args);
  return {
    bare,
    git,
    push,
    log: (ref) => git("log", "--no-merges", "--format=%s", ref).split("\n").sort(),
  };
}
