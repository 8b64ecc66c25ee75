// What must work on every platform. It needs only Node and git, so it uses nothing from support/.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { createSandbox, createWorktree, run } from "@ai-hero/sandcastle";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { seatbelt } from "@ai-hero/sandcastle/sandboxes/seatbelt";

const checkout = fileURLToPath(new URL("../..", import.meta.url));
const root = fs.realpathSync.native(fs.mkdtempSync(join(tmpdir(), "sandcastle é ")));
after(() => fs.rmSync(root, { recursive: true, force: true, maxRetries: 10 }));

const timeout = 120_000;
const AWKWARD = `it's "a" & $(b) %PATH% ^ é\\`;
const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// The program `tool`, installed as npm would: a script for `sh`, and a batch file beside it.
const TOOL = `
  const [verb, ...args] = process.argv.slice(2);
  const { execFileSync, spawn } = require("node:child_process");
  const fs = require("node:fs");
  if (verb === "say") console.log(args.join("|"));
  if (verb === "write") fs.writeFileSync(args[0], args[1]);
  if (verb === "commit") {
    fs.writeFileSync(args[0], fs.readFileSync(0));
    execFileSync("git", ["add", "."]);
    execFileSync("git", ["commit", "-qm", args[0]]);
  }
  if (verb === "linger") {
    spawn(process.execPath, [__filename, "call", args[0]], { detached: true, stdio: "ignore" });
  }
  if (verb === "call") require("node:net").connect(Number(args[0]), "127.0.0.1").resume();
`;
fs.writeFileSync(join(root, "main.cjs"), TOOL);
fs.writeFileSync(join(root, "tool.cmd"), `@"${process.execPath}" "%~dp0main.cjs" %*\r\n`);
const launcher = `#!/bin/sh\nexec ${quote(process.execPath)} "\${0%/*}/main.cjs" "$@"\n`;
fs.writeFileSync(join(root, "tool"), launcher, { mode: 0o755 });
fs.writeFileSync(join(root, "gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
process.env.PATH = root + delimiter + process.env.PATH;
process.env.GIT_CONFIG_GLOBAL = join(root, "gitconfig");
process.env.GIT_CONFIG_NOSYSTEM = "1";

function repository() {
  const cwd = fs.mkdtempSync(join(root, "repo-"));
  const git = (...args) => execFileSync("git", args, { cwd, encoding: "utf8" }).trimEnd();
  git("init", "-qb", "main");
  git("commit", "-qm", "initial", "--allow-empty");
  return { cwd, git, options: { cwd, sandbox: noSandbox(), branchStrategy: "merge-to-head" } };
}

const agent = (command) => ({
  name: "scripted",
  env: {},
  captureSessions: false,
  buildPrintCommand: ({ prompt }) => ({ command, stdin: prompt }),
  parseStreamLine: (text) => [{ type: "text", text }],
});

/** A command that waits for a detached child, which holds a connection until it is killed. */
async function hangingCommand(t) {
  const server = createServer().listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const started = once(server, "connection").then(([socket]) => {
    t.after(() => socket.destroy());
    // Windows resets the connections of a process that it kills.
    socket.on("error", () => {}).resume();
    return { killed: new Promise((resolve) => socket.on("close", resolve)) };
  });
  return { command: `tool linger ${server.address().port}`, started };
}

test("parallel runs all land, and leave nothing behind", { timeout }, async () => {
  const { cwd, git, options } = repository();
  const start = (name) => run({ ...options, agent: agent(`tool commit ${name}`), prompt: name });
  await Promise.all(["a", "b", "c"].map(start));
  assert.equal(git("ls-files"), "a\nb\nc");
  assert.equal(git("status", "--porcelain"), "");
  assert.equal(git("branch"), "* main");
  assert.deepEqual(fs.readdirSync(join(cwd, ".sandcastle/worktrees")), [".gitignore"]);
});

test("hooks, copies and prompt arguments arrive, and text stays text", { timeout }, async () => {
  const { cwd, git, options } = repository();
  fs.mkdirSync(join(cwd, "local/deep"), { recursive: true });
  fs.writeFileSync(join(cwd, "local/deep/file"), "copied");
  fs.writeFileSync(join(cwd, "prompt.md"), '!`tool say "{{TEXT}}"`');
  await run({
    ...options,
    branchStrategy: { type: "branch", branch: "agent/work" },
    agent: agent("tool commit prompt"),
    promptFile: join(cwd, "prompt.md"),
    promptArgs: { TEXT: AWKWARD },
    copyToWorktree: ["local"],
    hooks: {
      host: { onWorktreeReady: [{ command: "tool write one 1 && tool write two 2" }] },
      sandbox: { onSandboxReady: [{ command: `tool write quoted ${quote(AWKWARD)}` }] },
    },
  });
  const files = ["prompt", "quoted", "one", "two", "local/deep/file"];
  const contents = files.map((file) => git("show", `agent/work:${file}`));
  assert.deepEqual(contents, [AWKWARD, AWKWARD, "1", "2", "copied"]);
});

test("a branch is locked by one sandbox, and a worktree stays until its last user closes", {
  timeout,
}, async () => {
  const { cwd } = repository();
  const options = { cwd, branch: "held", sandbox: noSandbox() };
  const sandbox = await createSandbox(options);
  await assert.rejects(createSandbox(options), new RegExp(`in use by .*pid ${process.pid}`));
  const worktree = await createWorktree({
    cwd,
    branchStrategy: { type: "branch", branch: "held" },
  });
  await sandbox.close();
  assert.ok(fs.existsSync(worktree.worktreePath));
  await worktree.close();
  assert.ok(!fs.existsSync(worktree.worktreePath));
});

test("an abort kills what the agent started", { timeout }, async (t) => {
  const { command, started } = await hangingCommand(t);
  const stop = new AbortController();
  const options = { ...repository().options, prompt: "go", signal: stop.signal };
  const running = run({ ...options, agent: agent(command) });
  const { killed } = await Promise.race([started, running]);
  stop.abort(new Error("enough"));
  await assert.rejects(running, /enough/);
  await killed;
});

test("killing Node kills what its sandbox started", { timeout }, async (t) => {
  const { command, started } = await hangingCommand(t);
  const script = `
    import { createSandbox } from "@ai-hero/sandcastle";
    import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
    const [cwd, command] = process.argv.slice(1);
    const sandbox = await createSandbox({ cwd, branch: "work", sandbox: noSandbox() });
    await sandbox.exec(command);`;
  const args = ["--input-type=module", "-e", script, repository().cwd, command];
  const child = spawn(process.execPath, args, { cwd: checkout, stdio: ["ignore", "ignore", 2] });
  t.after(() => child.kill("SIGKILL"));
  const { killed } = await started;
  child.kill("SIGKILL");
  await killed;
});

test("another system's native sandbox is refused, with what to use instead", () => {
  const foreign = { linux: [seatbelt], darwin: [bwrap] }[process.platform] ?? [bwrap, seatbelt];
  for (const provider of foreign) assert.throws(provider, /needs (Linux|macOS).*docker\(\)/s);
});

test("the command prints the package's version", () => {
  const { version } = JSON.parse(fs.readFileSync(join(checkout, "package.json"), "utf8"));
  const printed = execFileSync(process.execPath, [join(checkout, "dist/main.js"), "--version"]);
  assert.ok(String(printed).includes(version), String(printed));
});
