// What must work on every platform. `npm run test:platforms` runs it on the packed tarball.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join, sep } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createSandbox, createWorktree, run } from "@ai-hero/sandcastle";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { seatbelt } from "@ai-hero/sandcastle/sandboxes/seatbelt";
import { defineTask, defineWorkflow } from "@ai-hero/sandcastle/workflow";
import {
  agent,
  hangingCommand,
  isWindows,
  manifest,
  notUnderWine,
  quote,
  repository,
  script,
  test,
  tool,
} from "../support/portable.mjs";

const AWKWARD = `it's "a" & $(b) %PATH% ^ é\\`;

const commits = (name) => ({ agent: agent(tool("commit", name)), prompt: name });
const evaluates = (source) => ({ agent: agent(tool("eval", source)), prompt: "go" });

test("a run's commit is merged with the user's, and their uncommitted work stays", async () => {
  const { cwd, git, options, read, write, worktrees } = repository();
  write("staged", "staged");
  git("add", "staged");
  write("untracked", "untracked");
  const meanwhile = `git -C ${quote(cwd)} commit -q --only --allow-empty -m meanwhile`;
  const hooks = { host: { onWorktreeReady: [{ command: meanwhile }] } };
  const result = await run({ ...options, ...commits("new file"), hooks });
  assert.deepEqual(result.commits, [{ sha: git("rev-parse", "HEAD^2") }]);
  assert.equal(git("log", "-1", "--format=%s", "HEAD^"), "meanwhile");
  assert.equal(read("new file"), "new file");
  assert.equal(git("status", "--porcelain"), "A  staged\n?? untracked");
  assert.deepEqual(worktrees(), []);
});

test("parallel runs all pass their check and land, and leave nothing behind", async () => {
  const { git, options, worktrees } = repository();
  const verify = { command: "git diff --quiet HEAD" };
  await Promise.all(["a", "b", "c"].map((name) => run({ ...options, ...commits(name), verify })));
  assert.equal(git("ls-files"), "a\nb\nc");
  assert.equal(git("status", "--porcelain"), "");
  assert.equal(git("branch"), "* main");
  assert.deepEqual(worktrees(), []);
});

test("a worktree with uncommitted work is kept, until clean has saved it", async () => {
  const { cli, git, options, worktrees } = repository();
  const source = "fs.mkdirSync('a b'); fs.writeFileSync('a b/draft', 'unsaved')";
  const { preservedWorktreePath } = await run({ ...options, ...evaluates(source) });
  assert.equal(fs.readFileSync(join(preservedWorktreePath, "a b/draft"), "utf8"), "unsaved");
  cli("clean", "--save");
  const saved = git("branch", "--list", "--format=%(refname)", "*-uncommitted");
  assert.equal(git("show", `${saved}:a b/draft`), "unsaved");
  assert.deepEqual(worktrees(), []);
});

test("clean leaves a worktree in which a process is at work", async (t) => {
  const { cli, options, worktrees } = repository();
  const draft = evaluates("fs.writeFileSync('draft', 'unsaved')");
  const cwd = (await run({ ...options, ...draft })).preservedWorktreePath;
  const child = spawn(process.execPath, ["-e", "console.log(); process.stdin.resume()"], { cwd });
  t.after(() => child.kill());
  await once(child.stdout, "data");
  // Windows does not say who is in a folder, but refuses to move it.
  if (isWindows) assert.throws(() => cli("clean", "--save"), /Could not remove .*os error 32/);
  else assert.match(cli("clean", "--save"), /is at work in it/);
  assert.equal(fs.readFileSync(join(cwd, "draft"), "utf8"), "unsaved");
  child.stdin.end();
  await once(child, "close");
  cli("clean", "--save");
  assert.deepEqual(worktrees(), []);
});

test("a branch that the agent deletes is rescued", async () => {
  const { git, options } = repository();
  const commit = git("commit-tree", "-m", "only here", "-p", "HEAD", "HEAD^{tree}");
  git("branch", "mine", commit);
  await run({ ...options, agent: agent("git branch -D mine"), prompt: "go" });
  assert.match(git("for-each-ref", "--contains", commit), /rescued/);
});

test("hooks and copies arrive, and quoted text stays text", async () => {
  const { git, options, write } = repository();
  write("local/deep/file", "copied");
  await run({
    ...options,
    ...commits("work"),
    branchStrategy: { type: "branch", branch: "agent/work" },
    copyToWorktree: [join("local", "deep")],
    hooks: {
      host: { onWorktreeReady: [{ command: "tool write one 1 && tool write two 2" }] },
      sandbox: { onSandboxReady: [{ command: tool("write", "quoted", AWKWARD) }] },
    },
  });
  const files = ["quoted", "one", "two", "local/deep/file"];
  const contents = files.map((file) => git("show", `agent/work:${file}`));
  assert.deepEqual(contents, [AWKWARD, "1", "2", "copied"]);
});

async function assertArgumentArrives(text) {
  const command = `tool say plain 'two words' ${quote(text)}`;
  const { stdout } = await run({ ...repository().options, agent: agent(command), prompt: "go" });
  assert.equal(stdout.trimEnd(), `plain|two words|${text}`);
}

test("a program that npm installed gets its arguments as they are", () =>
  assertArgumentArrives(AWKWARD.replaceAll("%", "")));

test(
  "a program that npm installed gets a variable's name, not its value",
  () => assertArgumentArrives(AWKWARD),
  notUnderWine("Wine's cmd expands a batch file's arguments a second time"),
);

test(
  "commands that are written for sh run in it",
  async () => {
    const { cwd, read, options, write } = repository();
    write("prompt.md", '!`tool say "{{TEXT}}"`');
    await run({
      ...options,
      agent: agent("tool commit prompt"),
      promptFile: join(cwd, "prompt.md"),
      promptArgs: { TEXT: AWKWARD },
      hooks: { host: { onWorktreeReady: [{ command: "tool write one 1\ntool write two 2" }] } },
    });
    assert.deepEqual(["prompt", "one", "two"].map(read), [AWKWARD, "1", "2"]);
  },
  notUnderWine("it needs the sh of Git for Windows"),
);

test("every spelling of a folder names the same repository", async () => {
  const { cwd, git, options, write, worktrees } = repository();
  write("sub folder/file", "");
  git("add", ".");
  git("commit", "-qm", "folder");
  const spellings = [`${cwd}${sep}`, `${cwd}${sep}sub folder${sep}..`];
  if (isWindows) spellings.push(cwd.replaceAll("\\", "/"), cwd.toLowerCase(), `\\\\?\\${cwd}`);
  const held = await createSandbox({ cwd, branch: "held", sandbox: noSandbox() });
  for (const [number, cwd] of spellings.entries()) {
    await assert.rejects(createSandbox({ cwd, branch: "held", sandbox: noSandbox() }), /in use/);
    await run({ ...options, ...commits(`file${number}`), cwd });
    assert.equal(git("log", "-1", "--format=%s"), `file${number}`);
  }
  await held.close();
  assert.deepEqual(worktrees(), []);
});

test("CRLF works in tracked files, .env, a prompt and the agent's output", async () => {
  const { cwd, git, options, read, write, worktrees } = repository();
  git("config", "core.autocrlf", "true");
  write("tracked", "one\r\ntwo\r\n");
  write("prompt.md", "{{WORD}}\r\n!`git log -1 --oneline`\r\n");
  write(".gitignore", ".sandcastle/\r\n");
  git("add", ".");
  git("commit", "-qm", "subject");
  write(".sandcastle/.env", '# comment\r\nPLAIN=a\r\nQUOTED="b c"\r\n');
  const lines = [];
  const parseStreamLine = (text) => {
    lines.push(text);
    return [];
  };
  const copyEnv = "fs.writeFileSync('env', process.env.PLAIN + '|' + process.env.QUOTED)";
  const expected = `word\r\n${git("log", "-1", "--oneline")}\r\n`;
  await run({
    ...options,
    agent: { ...agent(tool("commit", "tracked")), parseStreamLine },
    promptFile: join(cwd, "prompt.md"),
    promptArgs: { WORD: "word" },
    hooks: { sandbox: { onSandboxReady: [{ command: tool("eval", copyEnv) }] } },
  });
  assert.deepEqual(lines, ["committed", "tracked"]);
  assert.deepEqual([read("tracked"), read("env")], [expected, "a|b c"]);
  assert.match(git("ls-files", "--eol", "tracked"), /^i\/lf +w\/crlf/);
  assert.equal(git("status", "--porcelain"), "");
  assert.deepEqual(worktrees(), []);
});

test("a worktree stays until its last user closes", async () => {
  const { cwd } = repository();
  const sandbox = await createSandbox({ cwd, branch: "held", sandbox: noSandbox() });
  const branchStrategy = { type: "branch", branch: "held" };
  const worktree = await createWorktree({ cwd, branchStrategy });
  await sandbox.close();
  assert.ok(fs.existsSync(worktree.worktreePath));
  await worktree.close();
  assert.ok(!fs.existsSync(worktree.worktreePath));
});

test("an abort kills what the agent started", async (t) => {
  const { command, started } = await hangingCommand(t);
  const stop = new AbortController();
  const options = { ...repository().options, prompt: "go", signal: stop.signal };
  const running = run({ ...options, agent: agent(command) });
  const { killed } = await Promise.race([started, running]);
  stop.abort(new Error("enough"));
  await assert.rejects(running, /enough/);
  await killed;
});

test("ps lists another process's run, and stop ends it", async (t) => {
  const { cli, options } = repository();
  const { command, started } = await hangingCommand(t);
  const source = `
    import { run } from "@ai-hero/sandcastle";
    import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
    const [cwd, command] = process.argv.slice(1);
    const agent = { name: "a", env: {}, buildPrintCommand: () => ({ command }), parseStreamLine: () => [] };
    await run({ cwd, agent, name: "slow", prompt: "go", sandbox: noSandbox() })
      .catch((error) => console.log(error.name));`;
  const { child, exited } = script(t, source, options.cwd, command);
  const { killed } = await Promise.race([started, exited]);
  const listed = JSON.parse(cli("ps", "--json")).runs.map(({ name, pid }) => [name, pid]);
  assert.deepEqual(listed, [["slow", child.pid]]);
  cli("stop", "slow");
  assert.match(await exited, /AbortError$/);
  await killed;
});

test("a process holds its branch's lock, and killing it frees that and kills its commands", async (t) => {
  const { cwd } = repository();
  const { command, started } = await hangingCommand(t);
  const source = `
    import { createSandbox } from "@ai-hero/sandcastle";
    import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
    const [cwd, command] = process.argv.slice(1);
    const sandbox = await createSandbox({ cwd, branch: "work", sandbox: noSandbox() });
    await sandbox.exec(command);`;
  const { child, exited } = script(t, source, cwd, command);
  const { killed } = await Promise.race([started, exited]);
  const open = () => createSandbox({ cwd, branch: "work", sandbox: noSandbox() });
  await assert.rejects(open(), new RegExp(`in use by .*pid ${child.pid}\\b`));
  child.kill("SIGKILL");
  await Promise.all([killed, exited]);
  await (await open()).close();
});

test("a workflow carries on from its checkpoint in another process", async (t) => {
  const { cwd, cli, read } = repository();
  const source = `
    import fs from "node:fs";
    import { defineApprovalTask, defineTask, defineWorkflow } from "@ai-hero/sandcastle/workflow";
    process.chdir(process.argv[1]);
    const step = (key, after) => defineTask({ key, after, perform: () => fs.appendFileSync("steps", key) });
    const first = step("a", []);
    const gate = defineApprovalTask({ key: "gate", after: [first], prompt: "Go?", actors: ["ada"] });
    const workflow = defineWorkflow("flow", [first, gate, step("b", [gate])]);
    console.log((await workflow.start({ checkpoint: { runId: "C:/con?" } })).status);`;
  assert.match(await script(t, source, cwd).exited, /^(paused|waiting-input)$/);
  cli("answer", "gate", "--actor", "ada", "--reason", "fine", "--", "approve");
  assert.equal(await script(t, source, cwd).exited, "done");
  assert.equal(read("steps"), "ab");
});

test("a checkpoint is replaced although someone is reading it", async (t) => {
  const before = process.cwd();
  process.chdir(repository().cwd);
  t.after(() => process.chdir(before));
  const folder = ".sandcastle/workflows";
  let closed;
  const perform = () => {
    const name = fs.readdirSync(folder).find((name) => name.endsWith(".json"));
    const file = fs.openSync(join(folder, name));
    closed = sleep(300).then(() => fs.closeSync(file));
  };
  const workflow = defineWorkflow("flow", [defineTask({ key: "read", perform })]);
  assert.equal((await workflow.start({ checkpoint: { runId: "1" } })).status, "done");
  await closed;
});

test("init writes a project, and adds its script to a package.json that has CRLF", () => {
  const { cli, git, read, write } = repository();
  write("package.json", '{\r\n  "type": "module"\r\n}\r\n');
  const flags = "agent=claude-code sandbox=docker issue-tracker=github-issues template=blank";
  const declined = ["create-label", "install-template-deps", "build-image"];
  cli("init", ...flags.split(" ").map((it) => `--${it}`), ...declined.map((it) => `--${it}=false`));
  assert.match(read(".sandcastle/main.ts"), /claudeCode\(/);
  assert.doesNotMatch(read(".sandcastle/Dockerfile"), /\r/);
  assert.match(JSON.parse(read("package.json")).scripts.sandcastle, / \.sandcastle\/main\.ts$/);
  assert.doesNotMatch(read("package.json"), /[^\r]\n/);
  assert.equal(git("check-ignore", ".sandcastle/.env"), ".sandcastle/.env");
});

test("another system's native sandbox is refused, with what to use instead", () => {
  const foreign = { linux: [seatbelt], darwin: [bwrap] }[process.platform] ?? [bwrap, seatbelt];
  for (const provider of foreign) assert.throws(provider, /needs (Linux|macOS).*docker\(\)/s);
});

test("the command prints the package's version", () => {
  const printed = repository().cli("--version");
  assert.ok(printed.includes(JSON.parse(fs.readFileSync(manifest, "utf8")).version), printed);
});

test("the addon that is loaded was built for this C library", () => {
  const { header, sharedObjects } = process.report.getReport();
  const addons = sharedObjects.filter((path) => /sandcastle\.[\w-]+\.node$/.test(path));
  const isMusl = process.platform === "linux" && !header.glibcVersionRuntime;
  assert.deepEqual(
    addons.map((path) => path.endsWith("-musl.node")),
    [isMusl],
  );
});
