// `bwrap()`: what a command can see and change, and what is left afterwards.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { run } from "@ai-hero/sandcastle";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { seatbelt } from "@ai-hero/sandcastle/sandboxes/seatbelt";
import { assertIncludes, lines, rejection, until } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { job, mergeToHead, sandboxJob } from "../support/jobs.mjs";
import { pidsWith } from "../support/proc.mjs";
import { withBwrap } from "../support/sandboxes/bwrap.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { commit, quote } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const entry = import.meta.resolve("@ai-hero/sandcastle/sandboxes/bwrap");

const mount = (path, readonly) => ({ hostPath: path, sandboxPath: path, readonly });
const sharing = (s, options) => bwrap({ mounts: [mount(s.shared)], ...options });
const create = (s, provider, env = {}) => s.open(provider.create({ worktreePath: s.repo, env }));
const privateFolders = (s) => fs.readdirSync(s.tmp).filter((name) => name.includes("-bwrap-"));

/** Shell that prints each of `commands` that succeeds. */
const printSuccessful = (commands) =>
  `${commands.map((command) => `(${command}) >/dev/null 2>&1 && echo ${quote(command)}`).join("\n")}\ntrue`;

test("commits land as the user, unless a hook names another", withBwrap, async (s) => {
  s.git("config", "--remove-section", "user");
  s.git("config", "--global", "user.name", "O'Host $USER");
  s.git("config", "--global", "user.email", "host@example.com");
  await run(job(`test ! -e ~/.gitconfig && ${commit("a")}`, { ...mergeToHead, sandbox: bwrap() }));
  const onSandboxReady = [{ command: "git config --global user.name Hook" }];
  await run(job(commit("b"), { sandbox: bwrap(), hooks: { sandbox: { onSandboxReady } } }));
  assert.deepEqual(lines(s.git("log", "-2", "--format=%s %an")), ["b Hook", "a O'Host $USER"]);
  assert.deepEqual([s.leftovers(), privateFolders(s)], [NO_LEFTOVERS, []]);
});

test("an agent from the host's PATH resumes its session", withBwrap, async (s) => {
  const agent = fakeClaude(s, "echo answer");
  const first = await run({ agent, sandbox: sharing(s), prompt: "first question" });
  const second = await first.resume("second question");
  assertIncludes(s.read(second.iterations[0].sessionFilePath), "first question", "second question");
});

test("a command sees its mounts and private folders, and no more", withBwrap, async (s) => {
  process.env.UNLISTED = "leaked";
  const [secret, kept] = [s.write(join(s.home, "secret"), ""), s.write(s.file("ro/kept"), "")];
  fs.symlinkSync("shared", join(s.root, "alias"));
  const mounts = [mount(s.file("ro"), true), mount(join(s.root, "alias"))];
  const box = await openSandbox(
    s,
    bwrap({ mounts, env: { HOME: "/x", TMPDIR: "/x", PATH: "/x" } }),
  );
  const allowed = [`touch ${s.root}/alias/new`, `cat ${kept}`, "touch ~/a /tmp/b"];
  const refused = [`cat ${secret}`, `cat ${s.repo}/README.md`, `rm ${kept}`, "test -w /usr"];
  assert.deepEqual(
    lines((await box.exec(printSuccessful([...allowed, ...refused]))).stdout),
    allowed,
  );
  assert.ok(s.exists(s.file("new")));

  const { stdout } = await box.exec('ls ~/a $TMPDIR/b; echo "[$UNLISTED]"; pwd');
  assert.deepEqual(lines(stdout), ["/home/agent/a", "/tmp/b", "[]", box.worktreePath]);
  const lost = await box.exec("true", { cwd: "absent" });
  assert.equal(lost.exitCode, 1);
  assertIncludes(lost.stderr, "absent");
});

test("tools on PATH are visible, but not the home folder or a checkout", withBwrap, async (s) => {
  const tool = (path, link) => {
    fs.symlinkSync(s.write(join(s.home, path), "#!/bin/sh\n", 0o755), link);
    return join(s.home, path);
  };
  const data = s.write(join(s.home, "lib/node_modules/pkg/data"), "");
  s.write(join(s.home, "lib/node_modules/pkg/package.json"), "{}");
  tool("lib/node_modules/pkg/bin/cli", join(s.bin, "packaged"));
  tool("plain/cli", join(s.bin, "plain"));
  s.write(join(s.home, "checkout/.git"), "");
  const repoBin = join(s.repo, "node_modules/.bin");
  fs.mkdirSync(repoBin, { recursive: true });
  const hidden = [
    tool("cli", join(s.bin, "at-home")),
    tool("checkout/cli", join(s.bin, "in-checkout")),
    tool("private/cli", join(repoBin, "left-by-an-agent")),
  ];
  process.env.PATH = `${s.home}:${s.root}:relative:${s.file("absent")}:${repoBin}:${s.bin}:/usr/bin:/bin`;

  const box = await create(s, bwrap());
  const allowed = ["packaged", "plain", `cat ${data}`, `touch ${repoBin}/new`];
  const refused = [...hidden, `rm ${data}`, `touch ${s.bin}/new`];
  assert.deepEqual(
    lines((await box.exec(printSuccessful([...allowed, ...refused]))).stdout),
    allowed,
  );
  assert.equal((await box.exec("echo $PATH")).stdout, `${repoBin}:${s.bin}:/usr/bin:/bin\n`);
});

for (const [where, strategy] of [
  ["checkout", {}],
  ["worktree", mergeToHead],
]) {
  test(
    `the user's git folder is hidden from a ${where}, whatever mounts says`,
    withBwrap,
    async (s) => {
      const git = join(s.repo, ".git");
      s.write(".git/hooks/inner/file", "");
      s.write(".git/of-the-host", "");
      fs.symlinkSync(git, s.file("alias"));
      const config = s.read(".git/config");
      const mounts = [s.root, `${git}/config`, `${git}/hooks/inner`, s.file("alias")];
      const allowed = [
        "git config core.editor vi",
        `echo >>${git}/config`,
        `touch ${git}/hooks/inner/new ${s.file("alias")}/new`,
      ];
      const refused = [
        ...[git, s.file("alias")].map((path) => `cat ${path}/of-the-host`),
        `umount ${git}`,
        ...[git, s.repo, "$PWD"].map((path) => `mv ${path} ${path}.moved`),
        "echo >>.git",
        `mv ${s.tmp}/*-bwrap-*/home ${s.tmp}/moved`,
      ];
      const sandbox = bwrap({ mounts: mounts.map((path) => mount(path)) });
      const script = `${printSuccessful([...allowed, ...refused])}; ${commit("a")}`;
      const { stdout } = await run(job(script, { ...strategy, sandbox }));
      assert.deepEqual([lines(stdout), s.log()], [allowed, ["initial", "a"]]);
      assert.deepEqual(
        [s.read(".git/config"), s.exists(".git/hooks/inner/new"), s.exists(".git/new")],
        [config, false, false],
      );
    },
  );
}

test("a symlink planted as a git file or a mount exposes nothing new", withBwrap, async (s) => {
  const secret = s.write(join(s.home, "secret"), "[a]\n");
  fs.symlinkSync(secret, join(s.repo, ".git/config.worktree"));
  const box = await openSandbox(s, sharing(s));
  assert.equal((await box.exec(`test -e ${secret}`)).exitCode, 1);
  fs.renameSync(s.shared, `${s.shared}.moved`);
  fs.symlinkSync(s.home, s.shared);
  await assert.rejects(box.exec("true"), /shared has been removed, or replaced by a link/);
});

test("variables are in no argv, and don't configure Bubblewrap", withBwrap, async (s) => {
  const [token, gate] = [`token-of-${s.root}`, s.gate()];
  const box = await create(s, sharing(s), { TOKEN: token, LD_LIBRARY_PATH: s.shared });
  const running = box.exec(`${gate.wait}; echo "$TOKEN $LD_LIBRARY_PATH"`);
  await gate.reached(running);
  assert.deepEqual(pidsWith("cmdline", token), []);
  const bubblewraps = pidsWith("cmdline", `--bind\0${s.shared}\0`);
  const configured = pidsWith("environ", `\0LD_LIBRARY_PATH=${s.shared}`);
  assert.ok(bubblewraps.length > 0 && bubblewraps.every((pid) => !configured.includes(pid)));
  gate.open();
  assert.equal((await running).stdout, `${token} ${s.shared}\n`);
});

test("copies follow no link, and reach only what the sandbox can", withBwrap, async (s) => {
  const [secret, sent] = [s.write(join(s.home, "secret"), "mine"), s.write(s.file("sent"), "new")];
  const box = await create(s, bwrap({ mounts: [mount(s.shared, true)] }));
  await box.exec(`for at in ~ .; do ln -s ${secret} $at/file; ln -s ${s.home} $at/dir; done
    mkfifo /tmp/fifo`);
  const traps = ["/home/agent/file", "/home/agent/dir/secret", "file", "dir/a/b", "/tmp/fifo"];
  for (const path of traps) {
    await assert.rejects(box.copyFileIn(sent, path), /not a regular file/);
    await assert.rejects(box.copyFileOut(path, s.file("got")), /not a regular file/);
  }
  await assert.rejects(box.copyFileOut("/home/agent/../../var/x", s.file("got")), /not in the/);
  await assert.rejects(box.copyFileIn(sent, s.file("got")), /read-only/);
  assert.deepEqual([s.read(secret), fs.readdirSync(s.home)], ["mine", ["secret"]]);
  assert.equal(s.exists(s.file("got")), false);
});

test("an aborted agent has time to handle SIGTERM", withBwrap, async (s) => {
  const [controller, gate] = [new AbortController(), s.gate()];
  const box = await openSandbox(s, sharing(s));
  const child = `trap 'sleep 0.2; : >${s.file("tidied")}; exit' TERM; ${gate.wait}`;
  const running = box.run(
    sandboxJob(`sh -c ${quote(child)} & wait`, { signal: controller.signal }),
  );
  await gate.reached(running);
  controller.abort();
  assert.equal(await rejection(running), controller.signal.reason);
  assert.ok(s.exists(s.file("tidied")));
});

for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"]) {
  test(`${signal} leaves no process and no private folder`, withBwrap, async (s) => {
    const gate = s.gate();
    const script = `mkdir -p ~/a/b; chmod 500 ~/a; setsid sleep 60 & ${gate.wait}`;
    const main = async ({ run, job }, { entry, script, options }) =>
      run(job(script, { sandbox: (await import(entry)).bwrap(options) }));
    const options = { mounts: [mount(s.shared)], env: { MARK: s.root } };
    const node = startScript(s, main, { entry, script, options });
    const left = () => [pidsWith("environ", `MARK=${s.root}`), privateFolders(s)];
    await gate.reached(node.succeeded);
    assert.ok(left().every((found) => found.length > 0));
    node.child.kill(signal);
    await node.ended;
    if (signal === "SIGKILL") await until("the sweeper", () => left().flat().length === 0);
    assert.deepEqual(left(), [[], []]);
  });
}

test("a repository may itself be in /home/agent/workspace", withBwrap, async (s) => {
  const main = async ({ run, job }, { entry, script, options }) =>
    void (await run(job(script, { ...options, sandbox: (await import(entry)).bwrap() })));
  const project = fileURLToPath(new URL("../..", import.meta.url));
  for (const [file, place, options] of [
    ["a", "/home/agent/workspace", mergeToHead],
    ["b", "/home/agent/workspace/inner", {}],
  ]) {
    // Node and the project may be in the real /home.
    const kept = [project, process.execPath].flatMap((path) => ["--bind", path, path]);
    const moved = ["--tmpfs", "/home", ...kept, "--bind", s.repo, place, "--chdir", place];
    const prefix = ["bwrap", "--dev-bind", "/", "/", ...moved];
    await runScript(s, main, { entry, script: commit(file), options }, { prefix });
  }
  assert.deepEqual([s.log(), s.exists("inner")], [["initial", "a", "b"], false]);
});

test("sudo and a moved mount are refused", withBwrap, async (s) => {
  const box = await openSandbox(s, bwrap());
  await assert.rejects(box.exec("true", { sudo: true }), /has no root/);
  for (const factory of [bwrap, seatbelt]) {
    const mounts = [{ hostPath: s.shared, sandboxPath: "/elsewhere" }];
    assert.throws(() => factory({ mounts }), /sandboxPath must equal hostPath/);
  }
});

test("a host that can't run Bubblewrap is told why, after one check", async (s) => {
  async function callTwice({ NativeSandboxUnavailableError }, { entry, PATH }) {
    const { bwrap } = await import(entry);
    process.env.PATH = PATH;
    return [1, 2].map(() => {
      try {
        return bwrap();
      } catch (error) {
        if (!(error instanceof NativeSandboxUnavailableError)) throw error;
        return { message: error.message, fixCommand: error.fixCommand };
      }
    });
  }
  const check = async () => (await runScript(s, callTwice, { entry, PATH: s.bin })).value;
  assertIncludes((await check())[0].message, "`bwrap` isn't on PATH");

  const failure = "bwrap: setting up uid map: Permission denied";
  const fake = s.program("bwrap", `echo >>${s.file("calls")}; echo '${failure}' >&2; exit 1`);
  const [first, second] = await check();
  assertIncludes(first.fixCommand, "apparmor_parser", fake);
  assertIncludes(first.message, failure, first.fixCommand);
  assert.deepEqual([second, s.read(s.file("calls"))], [first, "\n"]);
});
