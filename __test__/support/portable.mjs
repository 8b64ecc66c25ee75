// Fixtures for the tests that run on every platform. They need only Node and git, so this file
// imports nothing else from support/.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { after, test as nodeTest } from "node:test";
import { fileURLToPath } from "node:url";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";

export const manifest = createRequire(import.meta.url).resolve("@ai-hero/sandcastle/package.json");
export const isWindows = process.platform === "win32";
export const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export const test = (name, body, options) => nodeTest(name, { timeout: 300_000, ...options }, body);

/** The options of a test that needs something which Windows has and Wine lacks. */
export const notUnderWine = (why) => ({ skip: process.env.SANDCASTLE_TEST_WINE ? why : false });

const root = fs.realpathSync.native(fs.mkdtempSync(join(tmpdir(), "sandcastle é ")));
after(() => fs.rmSync(root, { recursive: true, force: true, maxRetries: 10 }));

const main = join(root, "main.cjs");
const MAIN = String.raw`
  const [verb, ...args] = process.argv.slice(2);
  const { execFileSync, spawn } = require("node:child_process");
  const fs = require("node:fs");
  if (verb === "say") console.log(args.join("|"));
  if (verb === "write") fs.writeFileSync(args[0], args[1]);
  if (verb === "eval") eval(args[0]);
  if (verb === "commit") {
    fs.writeFileSync(args[0], fs.readFileSync(0));
    execFileSync("git", ["add", "."]);
    execFileSync("git", ["commit", "-qm", args[0]]);
    process.stdout.write("committed\r\n" + args[0] + "\r\n");
  }
  if (verb === "linger") {
    spawn(process.execPath, [__filename, "call", args[0]], { detached: true, stdio: "ignore" });
  }
  if (verb === "call") require("node:net").connect(Number(args[0]), "127.0.0.1").resume();
`;
fs.writeFileSync(main, MAIN);

// The program `tool`, installed as npm would: a script for `sh`, and a batch file beside it. `cmd`
// reads a batch file in its own code page, so that names no path.
const launcher = `#!/bin/sh\nexec node "\${0%/*}/main.cjs" "$@"\n`;
fs.writeFileSync(join(root, "tool"), launcher, { mode: 0o755 });
fs.writeFileSync(join(root, "tool.cmd"), `@node "%~dp0main.cjs" %*\r\n`);
fs.writeFileSync(join(root, "gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
process.env.PATH = [root, dirname(process.execPath), process.env.PATH].join(delimiter);
process.env.GIT_CONFIG_GLOBAL = join(root, "gitconfig");
process.env.GIT_CONFIG_NOSYSTEM = "1";

/** A command that runs `tool` without its launchers. */
export const tool = (...args) => ["node", ...[main, ...args].map(quote)].join(" ");

export const agent = (command) => ({
  name: "scripted",
  env: {},
  captureSessions: false,
  buildPrintCommand: ({ prompt }) => ({ command, stdin: prompt }),
  parseStreamLine: (text) => [{ type: "text", text }],
});

export function repository() {
  const cwd = fs.mkdtempSync(join(root, "my repo-"));
  const output = (program, args) =>
    execFileSync(program, args, { cwd, encoding: "utf8", stdio: "pipe" }).trimEnd();
  const git = (...args) => output("git", args);
  git("init", "-qb", "main");
  git("commit", "-qm", "initial", "--allow-empty");
  return {
    cwd,
    git,
    options: { cwd, sandbox: noSandbox(), branchStrategy: "merge-to-head" },
    cli: (...args) => output(process.execPath, [join(manifest, "../dist/main.js"), ...args]),
    read: (path) => fs.readFileSync(join(cwd, path), "utf8"),
    write(path, text) {
      fs.mkdirSync(dirname(join(cwd, path)), { recursive: true });
      fs.writeFileSync(join(cwd, path), text);
    },
    worktrees: () =>
      fs.readdirSync(join(cwd, ".sandcastle/worktrees")).filter((name) => name !== ".gitignore"),
  };
}

/** Starts a module in another Node. `exited` has its stdout, or rejects with its stderr. */
export function script(t, source, ...args) {
  const cwd = fileURLToPath(new URL(".", import.meta.url));
  const child = spawn(process.execPath, ["--input-type=module", "-e", source, ...args], { cwd });
  t.after(() => child.kill("SIGKILL"));
  const text = { stdout: "", stderr: "" };
  for (const name of Object.keys(text)) child[name].on("data", (chunk) => (text[name] += chunk));
  const exited = once(child, "close").then(([code]) => {
    if (code !== 0 && !child.killed) throw new Error(`exited with ${code}: ${text.stderr}`);
    return text.stdout.trimEnd();
  });
  return { child, exited };
}

/** A command that waits for a detached child, which holds a connection until it is killed. */
export async function hangingCommand(t) {
  const server = createServer().listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const started = once(server, "connection").then(([socket]) => {
    t.after(() => socket.destroy());
    // Windows resets the connections of a process that it kills.
    socket.on("error", () => {}).resume();
    return { killed: new Promise((resolve) => socket.on("close", resolve)) };
  });
  return { command: tool("linger", String(server.address().port)), started };
}
