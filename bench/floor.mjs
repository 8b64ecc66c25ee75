// The floor: a scenario's git and container work, step by step, with no library around it.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { request } from "node:http";
import { resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";

export const sh = (script) => promisify(execFile)("sh", ["-ec", script]);

/** Runs `work` in a new worktree, which is then merged if asked, and removed unless it is dirty. */
export async function inWorktree(work, { merge = true } = {}) {
  const name = `bench/${randomUUID()}`;
  const path = resolve(".sandcastle/worktrees", name.replace("/", "-"));
  await oneAtATime(() => sh(`git worktree add -q --no-checkout -b ${name} '${path}'`));
  await sh(`git -C '${path}' checkout -qf`);
  await work(path);
  // The library starts no maintenance either.
  const merging = merge ? `git -c maintenance.auto=false merge -q --no-edit ${name}` : ":";
  const dropping = merge ? `git branch -qd ${name}` : ":";
  await oneAtATime(() => sh(`${merging}; git worktree remove '${path}'; ${dropping}`));
}

let last = Promise.resolve();

/** Git's list of worktrees, and the checkout, take one writer at a time. */
function oneAtATime(step) {
  last = last.then(step);
  return last;
}

/** Runs `work` with a function that executes commands in a new container on `worktree`. */
export async function inContainer({ image, agentFolder }, worktree, work) {
  const git = resolve(".git");
  const created = await engine("POST", "/containers/create", {
    Image: image,
    User: `${process.getuid()}:${process.getgid()}`,
    WorkingDir: "/work",
    HostConfig: { Binds: [`${worktree}:/work`, `${git}:${git}`, `${agentFolder}:/usr/local/bin`] },
  });
  const container = `/containers/${JSON.parse(created).Id}`;
  const exec = async (command) => {
    const made = await engine("POST", `${container}/exec`, {
      Cmd: ["sh", "-c", command],
      AttachStdout: true,
    });
    const path = `/exec/${JSON.parse(made).Id}`;
    await engine("POST", `${path}/start`, {});
    const { ExitCode } = JSON.parse(await engine("GET", `${path}/json`));
    if (ExitCode !== 0) throw new Error(`${command} exited with ${ExitCode}`);
  };
  try {
    await engine("POST", `${container}/start`);
    return await work(exec);
  } finally {
    await engine("DELETE", `${container}?force=true`);
  }
}

async function engine(method, path, body) {
  const socketPath = new URL(process.env.DOCKER_HOST ?? "unix:///var/run/docker.sock").pathname;
  const response = await new Promise((resolve, reject) => {
    request({ socketPath, method, path, headers: { "content-type": "application/json" } }, resolve)
      .on("error", reject)
      .end(JSON.stringify(body));
  });
  const reply = await buffer(response);
  if (response.statusCode >= 400) throw new Error(`${method} ${path}: ${reply}`);
  return reply;
}
