// Starting, stopping and deleting a cloud sandbox, for both vercel() and daytona().
import assert from "node:assert/strict";
import { chmodSync, symlinkSync } from "node:fs";
import { inspect } from "node:util";
import { run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, fails, rejection, until } from "../support/assertions.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { fakeCloud, needsCloud } from "../support/fake-cloud/providers.mjs";
import { HttpError, TOKEN } from "../support/fake-cloud/server.mjs";
import { job } from "../support/jobs.mjs";
import { syncedWorktree } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const needs = [needsCloud];
const SECRET = 'a "secret" value';

const CREATE = /^POST \/api\/(v\d\/sandboxes|sandbox)$/;
const START = /^POST .*\/(cmd|exec)$/;
const DESTROY = /^DELETE \/api/;

const refuse = (status, message) => () => {
  throw new HttpError(status, message);
};

/** Delays the next matching request until `release` is called. */
function delay(cloud, pattern) {
  const held = {};
  const handler = (proceed) =>
    new Promise((resolve) => {
      held.release = () => resolve(proceed());
    });
  cloud.intercept(pattern, handler, 1);
  return () => until("the request", () => held.release);
}

function assertNothingLeft(cloud, created = 1) {
  assert.deepEqual(
    { created: cloud.created.length, left: cloud.sandboxes.size, snapshots: cloud.snapshots ?? [] },
    { created, left: 0, snapshots: [] },
  );
}

async function runUntilSignalled({ run, job }, { connection, script }) {
  const { connectToCloud } = await import(connection.module);
  await run(job(script, { sandbox: connectToCloud(connection) }));
}

for (const name of ["vercel", "daytona"]) {
  const cloudTest = (title, body) =>
    test(`${name}: ${title}`, { needs }, async (s) => body(s, await fakeCloud(s, name)));
  const open = (s, cloud, options) => s.open(cloud.provider(options).create({ env: {} }));

  cloudTest("a run's commits and session come back, and it resumes", async (s, cloud) => {
    const script = `${commit("turn-$TURN", "$KEY")}; echo done`;
    const agent = fakeClaude(s, script, { env: { KEY: SECRET } });
    const first = await run(job("", { agent, sandbox: cloud.provider() }));
    const second = await first.resume("again");
    assert.equal(second.iterations[0].sessionId, first.iterations[0].sessionId);
    assert.deepEqual([s.log(), s.leftovers()], [["initial", "turn-1", "turn-2"], NO_LEFTOVERS]);
    assert.equal(s.read("turn-2"), `${SECRET}\n`);
    assertExcludes(cloud.commands.join("\n"), "secret", TOKEN);
    assertNothingLeft(cloud, 2);
  });

  cloudTest("a turn's work so far survives a SIGKILL of Node", async (s, cloud) => {
    const script = `${commit("a")}; echo draft >draft; exec sleep 60`;
    const node = startScript(s, runUntilSignalled, { connection: cloud.connection, script });
    const worktree = await syncedWorktree(s, "draft");
    node.child.kill("SIGKILL");
    await node.ended;
    assert.deepEqual(s.log(s.branches("sandcastle")[0]), ["initial", "a"]);
    assert.equal(s.git("-C", worktree, "status", "-s"), "?? draft");
  });

  cloudTest("a turn's work so far survives its machine", async (s, cloud) => {
    const script = `${commit("a")}; echo draft >draft; exec sleep 60`;
    const failure = rejection(run(job(script, { sandbox: cloud.provider() })));
    await syncedWorktree(s, "draft");
    const [{ machine }] = cloud.sandboxes.values();
    cloud.sandboxes.clear();
    await machine.stop();
    const error = await failure;
    assert.deepEqual([s.subjects(error.commits), s.log()], [["a"], ["initial"]]);
    assert.equal(s.read(error.preservedWorktreePath, "draft"), "draft\n");
  });

  cloudTest("a timeout leaves nothing", async (_, cloud) => {
    const options = { sandbox: cloud.provider(), idleTimeoutSeconds: 0.2 };
    await fails(run(job("exec sleep 60", options)), "AgentIdleTimeoutError");
    assertNothingLeft(cloud);
  });

  cloudTest("a sandbox that arrives after an abort is deleted", async (_, cloud) => {
    const [held, controller] = [delay(cloud, CREATE), new AbortController()];
    const running = run(job("true", { sandbox: cloud.provider(), signal: controller.signal }));
    const release = await held();
    controller.abort("stopped");
    const ended = rejection(running);
    release();
    assert.equal(await ended, "stopped");
    await until("the deletion", () => cloud.created.length > 0 && cloud.sandboxes.size === 0);
    assertNothingLeft(cloud);
  });

  cloudTest("a signal during a run, or during create, leaves nothing", async (s, cloud) => {
    const gate = s.gate();
    const data = { connection: cloud.connection, script: `${commit("a")}; ${gate.wait}` };
    const working = startScript(s, runUntilSignalled, data);
    await gate.reached(working.succeeded);
    working.child.kill("SIGINT");
    assert.equal((await working.ended).code, 1);
    assertNothingLeft(cloud);
    assertIncludes(s.git("log", "--all", "--format=[%s]"), "[a]");

    const held = delay(cloud, CREATE);
    const starting = startScript(s, runUntilSignalled, data);
    const release = await held();
    starting.child.kill("SIGTERM");
    release();
    assert.equal((await starting.ended).code, 1);
    assertNothingLeft(cloud, 2);
  });

  cloudTest("output is exact, or a bounded tail when streamed", async (s, cloud) => {
    const box = await open(s, cloud, { maxOutputTailChars: 7 });
    const raw = String.raw`printf 'a\0\1\1\1b\2\2\2'`;
    const whole = await box.exec(`${raw}; seq 5 >&2; echo 6 >/dev/stderr`);
    assert.deepEqual(whole, {
      stdout: "a\0\x01\x01\x01b\x02\x02\x02",
      stderr: "1\n2\n3\n4\n5\n6\n",
      exitCode: 0,
    });

    const seen = [];
    const tail = (command) => box.exec(command, { onLine: (line) => seen.push(line) });
    assert.deepEqual(await tail("seq 100 200; printf %s 0123456789 >&2"), {
      stdout: "199\n200",
      stderr: "3456789",
      exitCode: 0,
    });
    assert.equal((await tail("echo a; echo 🏰🏰🏰🏰🏰")).stdout, "🏰🏰🏰");
    assert.deepEqual([seen.length, seen.at(-1)], [103, "🏰🏰🏰🏰🏰"]);
    assert.equal((await tail("sleep 60 & echo started")).stdout, "started");

    const lost = await box.exec("echo ran", { cwd: "no $(such) folder" });
    assert.deepEqual([lost.stdout, lost.exitCode > 0], ["", true]);
    assertIncludes(lost.stderr, "no $(such) folder");
  });

  cloudTest("a background child may go on printing, and stdin leaves no file", async (s, cloud) => {
    const [box, gate] = [await open(s, cloud), s.gate()];
    const done = s.file("done");
    await box.exec(`(${gate.wait}; echo a && echo b >&2 && : >${done}) &`, { stdin: SECRET });
    const files = await box.exec("find /tmp/sandcastle-????????-* -printf '%y %m\\n'");
    assert.equal(files.stdout, "d 700\n");
    gate.open();
    await s.appears(done);
  });

  cloudTest("sudo is used, and a missing exit code is a failure", async (s, cloud) => {
    const box = await open(s, cloud);
    s.program("sudo", 'AS=root exec "$@"');
    assert.equal((await box.exec('echo "$AS"', { sudo: true })).stdout, "root\n");
    s.program("sudo", "echo 'sudo: not allowed' >&2");
    await assert.rejects(box.exec("true", { sudo: true }), /without an exit code.*not allowed/);
    await assert.rejects(box.exec("kill -KILL $PPID", { onLine() {} }), /without an exit code/);
  });

  cloudTest("a command that the cloud starts after its abort never runs", async (s, cloud) => {
    const [box, controller] = [await open(s, cloud), new AbortController()];
    const held = delay(cloud, START);
    const running = box.exec(": >ran", { signal: controller.signal });
    const release = await held();
    controller.abort("stopped");
    assert.equal(await rejection(running), "stopped");
    release();
    assert.ok(cloud.commands.at(-1).includes(": >ran"));
    assert.equal((await box.exec("sleep 0.2; ls")).stdout, "");
  });

  cloudTest("copies keep modes, links and empty things, or reject", async (s, cloud) => {
    const box = await open(s, cloud);
    chmodSync(s.write(s.file("tree/run"), ""), 0o750);
    symlinkSync("run", s.file("tree/link"));
    await box.copyIn(s.file("tree"), "it's $new/tree");
    await box.copyIn(s.file("tree/run"), "it's $new/-one");
    const listing = await box.exec("find * ! -type d -printf '%p %m %l\\n' | sort -f", {
      cwd: "it's $new/tree",
    });
    assert.equal(listing.stdout, "link 777 run\nrun 750 \n");
    assert.equal((await box.exec("stat -c %a */-one")).stdout, "750\n");
    await box.copyFileOut("it's $new/-one", s.file("out/empty"));
    assert.equal(s.read(s.file("out/empty")), "");

    await box.exec("mkdir -p full/run/child");
    await assert.rejects(box.copyIn(s.file("tree"), "full"), /Could not copy .*tar/s);
    await assert.rejects(box.copyFileOut("full", s.file("out/full")), /no such regular file/);
    await box.close();
    await assert.rejects(box.copyIn(s.file("tree"), "late"), /closed/);
  });

  cloudTest("a failed set-up, or a lost reply to create, leaves nothing", async (_, cloud) => {
    const create = () => cloud.provider().create({ env: { KEY: SECRET } });
    cloud.intercept(START, refuse(400, "broken"), 1);
    await assert.rejects(create(), /broken/);
    assertNothingLeft(cloud);

    const echo = async (proceed, { raw }) => {
      await proceed();
      throw new HttpError(400, `Bad request ${raw} from ${TOKEN}`);
    };
    cloud.intercept(CREATE, echo, 1);
    const error = await rejection(create());
    assertIncludes(error.message, "Bad request", "[hidden]");
    assert.equal(error.statusCode, 400);
    assertExcludes(inspect(error, { depth: 9 }), "secret", TOKEN);
    assertNothingLeft(cloud, 2);
  });

  cloudTest("a refused deletion is tried again", async (s, cloud) => {
    const box = await open(s, cloud);
    cloud.intercept(DESTROY, refuse(409, "busy"), 1);
    await Promise.all([box.close(), box.close()]);
    await box.close();
    assert.equal(cloud.requests.filter((line) => DESTROY.test(line)).length, 2);
    assertNothingLeft(cloud);
  });
}

test("a sandbox that can't be deleted is named, and may be closed again", { needs }, async (s) => {
  const cloud = await fakeCloud(s, "daytona");
  const box = await s.open(cloud.provider().create({ env: {} }));
  cloud.intercept(DESTROY, refuse(409, "busy"), 4);
  await assert.rejects(box.close(), new RegExp(`${box.sandboxId} may still be running.*busy`));
  await box.close();
  assertNothingLeft(cloud);
});
