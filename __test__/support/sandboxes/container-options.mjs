// The tests of `memory`, `pidsLimit`, `ports` and `privatePaths`, which Docker and Podman share.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { assertIncludes, fails, until } from "../assertions.mjs";
import { openSandbox } from "../entry-points.mjs";
import { job, sandboxJob } from "../jobs.mjs";
import { runScript, startScript } from "../script.mjs";
import { commit } from "../shell-agent.mjs";
import { test } from "../test.mjs";

/** Uses up memory, by buffering a line that never ends. */
const HOG = "tail /dev/zero";
const OUT_OF_MEMORY = ["Out of memory", 'memory: "32m"', "Raise"];

const entryPoint = (name) => import.meta.resolve(`@ai-hero/sandcastle/sandboxes/${name}`);

export function testLimits({ name, needs, provider }) {
  test(`${name}: limits hold, and only a kill for memory says so`, { needs }, async (s) => {
    const sandbox = provider(s, { memory: "32m", pidsLimit: 40 });
    const box = await openSandbox(s, sandbox);
    const wrapped = await box.exec(`${HOG} || exit 3`);
    assert.equal(wrapped.exitCode, 3);
    assertIncludes(wrapped.stderr, ...OUT_OF_MEMORY);
    await fails(box.run(sandboxJob(`exec ${HOG}`)), "AgentError", "code 137", ...OUT_OF_MEMORY);

    const survived = await box.exec(`{ ${HOG}; } 2>/dev/null; true`);
    const killed = await box.exec("kill -KILL $$");
    assert.deepEqual([survived.stderr, killed.stderr, killed.exitCode], ["", "", 137]);

    const forking = await box.exec("for n in $(seq 50); do sleep 60 >/dev/null 2>&1 & done");
    assert.match(forking.stderr, /fork/i);
  });

  test(`${name}: a hook that runs out of memory says so`, { needs }, async (s) => {
    const hooks = { sandbox: { onSandboxReady: [{ command: HOG }] } };
    const sandbox = provider(s, { memory: 32 * 2 ** 20 });
    await fails(run(job("true", { sandbox, hooks })), "ExecError", ...OUT_OF_MEMORY);
  });
}

/** Serves from a container, then asks for the same port again. */
async function publish({ createSandbox }, { from, name, options, port }) {
  const provider = (await import(from))[name];
  const open = (branch, ports) =>
    createSandbox({ branch, sandbox: provider({ ...options, ports }) });
  const box = await open("first", [port, `127.0.0.2:${port + 1}:${port}`]);
  const serve = `require("http").createServer((_, it) => it.end("hello")).listen(${port}, () => console.log("up"))`;
  await new Promise((onLine, reject) => box.exec(`node -e '${serve}'`, { onLine }).catch(reject));
  const ask = (at) =>
    fetch(`http://${at}`).then(
      (it) => it.text(),
      () => "refused",
    );
  const addresses = [`127.0.0.1:${port}`, `127.0.0.2:${port}`, `127.0.0.2:${port + 1}`];
  const answers = await Promise.all(addresses.map(ask));
  const taken = await open("second", [`${port}:80`]).then(
    (it) => it.close(),
    (it) => it.message,
  );
  await box.close();
  return { answers, taken };
}

/** `prefix` puts a command in the network namespace where the engine publishes. */
export function testPorts({ name, needs, options }, prefix) {
  test(`${name}: a port is on loopback, and a taken one is named`, { needs }, async (s) => {
    const port = 20_000 + (process.pid % 5000) * 2;
    const data = { from: entryPoint(name), name, options: options(s, { network: [] }), port };
    const { answers, taken } = (await runScript(s, publish, data, { prefix })).value;
    assert.deepEqual(answers, ["hello", "refused", "hello"]);
    assertIncludes(taken, `ports: 127.0.0.1:${port} is already in use`, '"0:80"');
  });
}

/** `volumes` lists those of the containers in a `cwd`, and `hasVolume` looks for one. */
export function testPrivatePaths({ name, needs, provider, options, volumes, hasVolume }) {
  const ignoring = (s) => s.commit(".gitignore", "node_modules/\ncache\n.sandcastle\n");

  test(`${name}: under head, an install leaves the host's alone`, { needs }, async (s) => {
    ignoring(s);
    s.write("app/node_modules/lib", "host");
    const cwd = join(s.repo, "app");
    const sandbox = provider(s, { privatePaths: ["./node_modules/", "deep/cache"] });
    const install = "echo mine >node_modules/lib && chmod +x node_modules/lib && : >deep/cache/a";
    const empty = 'test -z "$(ls node_modules)"';

    // The first to start makes the mount points, and ends while the second needs them.
    const [first, second] = [s.gate("first"), s.gate("second")];
    const early = run(job(first.wait, { sandbox, cwd }));
    await first.reached(early);
    const script = `${second.wait}; ${empty} && ${install} && test -x node_modules/lib && ${commit("a")}`;
    const late = run(job(script, { sandbox, cwd }));
    await second.reached(late);
    const used = volumes(s, cwd);
    first.open();
    await early;
    second.open();

    assert.deepEqual(s.subjects((await late).commits), ["a"]);
    assert.equal(s.read("app/node_modules/lib"), "host");
    assert.deepEqual(readdirSync(cwd).sort(), [".sandcastle", "a", "node_modules"]);
    assert.deepEqual([used.length, used.filter(hasVolume)], [4, []]);
  });

  test(`${name}: a private folder hides a copy, and any user can write it`, {
    needs,
  }, async (s) => {
    ignoring(s);
    s.write("node_modules/lib", "host");
    const user = { containerUid: 1234, containerGid: 1234, capDrop: ["ALL"] };
    const sandbox = provider(s, { privatePaths: ["node_modules", "cache"], ...user });
    const copyToWorktree = ["node_modules"];
    const box = await openSandbox(s, sandbox, { copyToWorktree });
    const { stdout } = await box.exec("touch node_modules/new cache/new && ls node_modules");
    assert.equal(stdout, "new\n");
    assert.deepEqual(readdirSync(join(box.worktreePath, "node_modules")), ["lib"]);
    await box.close();
    assert.deepEqual([s.worktrees(), s.exists("cache")], [[], false]);
  });

  test(`${name}: SIGKILL leaves no volume and no mount point`, { needs }, async (s) => {
    ignoring(s);
    const gate = s.gate();
    const main = async ({ run, job }, { from, name, options, wait }) =>
      run(job(wait, { sandbox: (await import(from))[name](options) }));
    const { child, ended } = startScript(s, main, {
      from: entryPoint(name),
      name,
      options: options(s, { privatePaths: ["node_modules"] }),
      wait: gate.wait,
    });
    await gate.reached(ended);
    const [volume] = volumes(s, s.repo);
    assert.deepEqual([hasVolume(volume), s.exists("node_modules")], [true, true]);
    child.kill("SIGKILL");
    await until("the mount point to go", () => !s.exists("node_modules"));
    assert.equal(hasVolume(volume), false);
  });
}
