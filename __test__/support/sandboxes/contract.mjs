// The tests that every sandbox provider must pass.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { rejection } from "../assertions.mjs";
import { quote } from "../shell-agent.mjs";
import { test } from "../test.mjs";

const TAIL_CHARS = 65536;
const GREETING = `it's "$HOME" \\ é\nline two`;

/** Every byte value, and more than one pipe's worth. */
const BINARY = Buffer.from(Array.from({ length: 200_000 }, (_, at) => (at * 7 + (at >> 8)) % 256));

/**
 * Processes that are hard to kill: a child, one in a session of its own, and an orphan in another.
 * All hold the FIFO `name` open, so a survivor shows in any pid namespace.
 */
function processTree(name, ignored = "HUP") {
  const quietly = "</dev/null >/dev/null 2>&1 &";
  const detached = (n) =>
    `setsid sh -c ${quote(`trap '' ${ignored}; : >${name}.${n}; exec sleep 60`)}`;
  // Opening a FIFO to write, without blocking, fails if it has no reader. Only GNU's dd can try.
  const open = `dd if=/dev/null of=${name} oflag=nonblock ||
    perl -MFcntl -e 'sysopen(F, "${name}", O_WRONLY | O_NONBLOCK) or exit 1'`;
  return {
    hang: [
      `mkfifo ${name}; exec 3<>${name}`,
      `sleep 60 ${quietly}`,
      `${detached(1)} ${quietly}`,
      `(${detached(2)} ${quietly})`,
      `until [ -e ${name}.1 ] && [ -e ${name}.2 ]; do sleep 0.03; done`,
      "echo started; exec sleep 60",
    ].join("\n"),
    probe: `test -p ${name} && { { ${open}; } 2>/dev/null && echo alive || echo dead; }`,
  };
}

/** Starts a command, and returns once it has printed a line. */
async function begin(box, command, options) {
  let running;
  await new Promise((onLine, reject) => {
    running = box.exec(command, { ...options, onLine });
    running.then((result) => reject(new Error(`Ended early: ${JSON.stringify(result)}`)), reject);
  });
  return { running };
}

async function runsCommands(box) {
  assert.deepEqual(await box.exec("cat; echo err >&2; exit 3", { stdin: "in\r\n" }), {
    stdout: "in\r\n",
    stderr: "err\n",
    exitCode: 3,
  });
  assert.deepEqual(await box.exec(`cat; pwd; mkdir "a b'c"; printf %s "$GREETING"`), {
    stdout: `${box.worktreePath}\n${GREETING}`,
    stderr: "",
    exitCode: 0,
  });
  const cwd = `${box.worktreePath}/a b'c`;
  assert.equal((await box.exec("pwd", { cwd })).stdout, `${cwd}\n`);
  assert.equal((await box.exec("kill -KILL $$")).exitCode, 137);
  assert.equal((await box.exec(String.raw`printf '\303'; sleep 0.1; printf '\251'`)).stdout, "é");

  const large = "é🏰\n".repeat(300_000);
  assert.ok((await box.exec("cat", { stdin: large })).stdout === large, "the echo differs");
  assert.equal((await box.exec("exit 5", { stdin: large })).exitCode, 5);

  // A background child that holds stdout must not delay the result.
  const held = await box.exec(": >held; (while [ -e held ]; do sleep 0.03; done) & echo started");
  await box.exec("rm held");
  assert.deepEqual(held, { stdout: "started\n", stderr: "", exitCode: 0 });
}

async function streamsLines(box) {
  const seen = [];
  let opening;
  const onLine = (line) => {
    seen.push(line);
    opening ??= box.exec(": >seen");
  };
  const script = String.raw`echo live; until [ -e seen ]; do sleep 0.03; done
    echo err >&2; printf 'a\r\nb\r\nc\rd\n\nlast'; exit 4`;
  const result = await box.exec(script, { onLine });
  await opening;
  assert.deepEqual(seen, ["live", "a", "b", "c", "d", "", "last"]);
  assert.deepEqual(result, { stdout: seen.join("\n"), stderr: "err\n", exitCode: 4 });

  const all = [];
  const { stdout } = await box.exec("seq 10000 29999", { onLine: (line) => all.push(line) });
  assert.equal(all.length, 20_000);
  assert.ok(stdout === all.slice(-Math.floor((TAIL_CHARS + 1) / 6)).join("\n"), "the tail differs");
}

async function copiesFiles(box, s, tag) {
  const folder = `${(await box.exec("printenv TMPDIR")).stdout.trim() || "/tmp"}/new folder`;
  const [from, inside] = [s.write(s.file("sent"), BINARY, 0o755), `${folder}/it's é`];
  await (tag === "isolated" ? box.copyIn(from, inside) : box.copyFileIn(from, inside));
  const digest = createHash("sha256").update(BINARY).digest("hex");
  assert.equal((await box.exec(`sha256sum <${quote(inside)}`)).stdout, `${digest}  -\n`);

  await box.exec(`printf '\\0\\377' >>${quote(inside)}`);
  await box.copyFileOut(inside, s.file("received"));
  const expected = Buffer.concat([BINARY, Buffer.from([0, 255])]);
  assert.ok(readFileSync(s.file("received")).equals(expected), "the copy differs");

  await assert.rejects(box.copyFileOut(`${inside}.absent`, s.file("absent")));
  assert.equal(s.exists(s.file("absent")), false);
  await box.exec(`rm -r ${quote(folder)}`);
}

async function copiesFolders(box, s) {
  s.write(s.file("tree/.hidden"), "one\n");
  s.write(s.file("tree/deep/é r"), "two\n");
  await box.copyIn(s.file("tree"), `${box.worktreePath}/new/tree`);
  assert.equal((await box.exec("cd new/tree && cat .hidden 'deep/é r'")).stdout, "one\ntwo\n");
}

/**
 * Declares the contract's tests for one provider. `provider(s)` may be async.
 * They look inside only through `exec`, since an isolated sandbox shares no files with the host.
 */
export function sandboxContract({ name, needs = [], provider: makeProvider }) {
  async function open(s) {
    const provider = await makeProvider(s);
    const env = { ...provider.env, GREETING };
    const mounts = [{ hostPath: s.repo, sandboxPath: "/home/agent/workspace" }];
    const options = {
      none: { env, worktreePath: s.repo },
      "bind-mount": { env, worktreePath: s.repo, hostRepoPath: s.repo, mounts },
      isolated: { env },
    };
    return { tag: provider.tag, box: await s.open(provider.create(options[provider.tag])) };
  }

  test(`${name}: runs commands, streams their lines and copies files`, { needs }, async (s) => {
    const { tag, box } = await open(s);
    await runsCommands(box);
    await streamsLines(box);
    if (tag !== "none") await copiesFiles(box, s, tag);
    if (tag === "isolated") await copiesFolders(box, s);
  });

  test(`${name}: a signal, a throwing onLine and close kill descendants`, { needs }, async (s) => {
    const { tag, box } = await open(s);
    const [aborted, thrown, closed] = [
      processTree("a", "TERM HUP"),
      processTree("t"),
      processTree("c"),
    ];
    const state = async ({ probe }) => (await box.exec(probe)).stdout.trim();
    const [controller, reason] = [new AbortController(), new Error("mine")];
    const { signal } = controller;

    const bystander = await begin(box, closed.hang);
    const victim = await begin(box, aborted.hang, { signal });
    assert.equal(await state(aborted), "alive");
    controller.abort(reason);
    assert.equal(await rejection(victim.running), reason);
    assert.equal(await state(aborted), "dead");
    assert.equal(await rejection(box.exec("true", { signal })), reason);

    const onLine = () => {
      throw reason;
    };
    assert.equal(await rejection(box.exec(thrown.hang, { onLine })), reason);
    assert.deepEqual([await state(thrown), await state(closed)], ["dead", "alive"]);

    await box.close();
    const succeeded = bystander.running.then(({ exitCode }) => exitCode === 0);
    assert.equal(await succeeded.catch(() => false), false);
    if (tag !== "isolated") {
      assert.equal(spawnSync("sh", ["-c", closed.probe]).stdout.toString(), "dead\n");
    }
    await assert.rejects(box.exec("true"), /closed/);
    await box.close();
  });
}
