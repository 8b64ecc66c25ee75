// Prompt files, their arguments and shell blocks, and `.sandcastle/.env`.
import assert from "node:assert/strict";
import { parseEnv } from "node:util";
import { run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { fails, lines, pick, rejection } from "../support/assertions.mjs";
import { openWorktree } from "../support/entry-points.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import { seeded } from "../support/seeded.mjs";
import { count, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** The prompt that an agent receives from a file holding `content`. */
async function expand(s, content, promptArgs, options) {
  const promptFile = s.write(s.file("prompt.md"), content);
  await run(job(`cat >${s.file("received")}`, { promptFile, promptArgs, ...options }));
  return s.read(s.file("received"));
}

/** The given variables as an agent sees them, when `.sandcastle/.env` holds `content`. */
async function envFrom(s, content, keys) {
  s.write(".sandcastle/.env", content);
  await run(job(`env -0 >${s.file("env")}`));
  const entries = s.read(s.file("env")).split("\0");
  return pick(Object.fromEntries(entries.map((entry) => entry.split(/=(.*)/s, 2))), ...keys);
}

const block = (command) => `!\`${command}\``;

const encodings = {
  "UTF-8 with a BOM": (text) => Buffer.from(`\uFEFF${text}`),
  "UTF-16LE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  "UTF-16BE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
};

test("an inline prompt is literal", async (s) => {
  const prompt = `--- {{A}} ${block("echo no")} é🏰\r\n`;
  await run(job(`cat >${s.file("received")}`, { prompt }));
  assert.equal(s.read(s.file("received")), prompt);
});

test("placeholders are filled in one pass, built-ins included", async (s) => {
  const template = "{{ A }} {{N}} {{YES}} {{1x}} {{SOURCE_BRANCH}}>{{TARGET_BRANCH}}";
  const args = { A: "{{N}} $&", N: 1e21, YES: false };
  assert.equal(
    await expand(s, template, args, onBranch("work")),
    "{{N}} $& 1e+21 false {{1x}} work>main",
  );
});

test("a placeholder refuses an inherited or null value, and a built-in can't be set", async (s) => {
  await fails(expand(s, "{{toString}}", {}), "PromptError", "toString", "no matching value");
  await fails(expand(s, "{{A}}", { A: null }), "PromptError", "has value null");
  await fails(expand(s, "x", { TARGET_BRANCH: "x" }), "PromptError", "cannot be overridden");
  assert.equal(s.exists(s.file("received")), false);
});

test("only the file's own shell blocks run, and not those in comments", async (s) => {
  const inert = block("touch ran");
  s.write(s.file("text"), `${inert}\n\n`);
  const template = `${block(`cat ${s.file("text")}`)}|{{A}}|<!-- ${inert} -->`;
  assert.equal(await expand(s, template, { A: inert }), `${inert}|${inert}|<!-- ${inert} -->`);
  assert.equal(s.exists("ran"), false);
});

test("shell blocks run again for each iteration", async (s) => {
  const template = block(`${count(s.file("n"))}; echo $n`);
  assert.equal(await expand(s, template, undefined, { maxIterations: 3 }), "3");
});

test("a failing shell block is a PromptError with its code and stderr", async (s) => {
  const error = await fails(expand(s, block("echo oops >&2; exit 6")), "PromptError", "oops");
  assert.equal(error.exitCode, 6);
});

const awkward = `$(touch ran) \`touch ran\`;touch ran * 'a' "b" $HOME \\n >ran`;
const asWords = (value) => value.replace(/(\S+)\s*/g, "[$1]");
const contexts = {
  unquoted: ["printf '[%s]' {{V}}", asWords],
  "double-quoted": [`printf '[%s]' "<{{V}}>"`, (value) => `[<${value}>]`],
  "single-quoted": ["printf '[%s]' '<{{V}}>'", (value) => `[<${value}>]`],
  "nested in $()": [`printf '[%s]' "$(printf '<%s>' "{{V}}")"`, (value) => `[<${value}>]`],
  "in a heredoc": ["cat <<EOF\n<{{V}}>\nEOF\n", (value) => `<${value}>`],
  "in a quoted heredoc": ["cat <<'EOF'\n$x<{{V}}>\nEOF\n", (value) => `$x<${value}>`],
};

for (const [context, [command, expected]] of Object.entries(contexts)) {
  test(`an argument ${context} in a shell block is data`, async (s) => {
    for (const V of [awkward, "two  lines\nEOF\ntouch ran"]) {
      assert.equal(await expand(s, block(command), { V }), expected(V));
    }
    assert.deepEqual(s.status(), []);
  });
}

test("an argument is data to arithmetic and comments too", async (s) => {
  assert.equal(await expand(s, block("echo $(({{N}} + 1))"), { N: 41 }), "42");
  assert.equal(await expand(s, block("echo ok # it's {{V}}"), { V: "x\ntouch ran" }), "ok");
  await fails(expand(s, block("echo $(({{N}}))"), { N: "$(touch ran)" }), "PromptError", "whole");
  assert.deepEqual(s.status(), []);
});

test("an unquoted argument does not switch off the block's own globs", async (s) => {
  assert.equal(await expand(s, block("echo {{V}} *.md"), { V: "*.md" }), "*.md README.md");
});

test("a block that is one placeholder runs it as a command", async (s) => {
  assert.equal(await expand(s, block("{{LIST}}"), { LIST: "echo 'a  b' | tr a-z A-Z" }), "A  B");
});

test("promptFile is relative to the process, not to cwd", async (s) => {
  s.write("prompt.md", "from here");
  const cwd = s.init(`${s.root}/other`);
  assert.equal((await run(job("cat", { cwd, promptFile: "prompt.md" }))).stdout, "from here");
});

for (const [name, encode] of Object.entries(encodings)) {
  test(`prompt files and .env may be ${name}`, async (s) => {
    assert.equal(await expand(s, encode("é🏰 {{A}}"), { A: "a" }), "é🏰 a");
    assert.deepEqual(await envFrom(s, encode("A=é🏰\r\nB=b\r\n"), ["A", "B"]), {
      A: "é🏰",
      B: "b",
    });
  });
}

test(".env supports comments, export, quotes, escapes and multi-line values", async (s) => {
  process.env.FROM_HOST = "host";
  const content = String.raw`
    # A=comment
    not a pair
    SPACED =  a b
    TWICE=1
    TWICE=2
    EQUALS=a=b
    export EXPORTED=yes
    COMMENTED=value # why
    HASH=a#b
    QUOTED="a # b" # why
    DOUBLE="a\tb\\n\n"
    SINGLE='a\n$HOME'
    MULTI="one
two"
    FROM_HOST=
    NOWHERE=
  `;
  const expected = {
    A: undefined,
    SPACED: "a b",
    TWICE: "2",
    EQUALS: "a=b",
    EXPORTED: "yes",
    COMMENTED: "value",
    HASH: "a#b",
    QUOTED: "a # b",
    DOUBLE: "a\tb\\n\n",
    SINGLE: "a\\n$HOME",
    MULTI: "one\ntwo",
    FROM_HOST: "host",
    NOWHERE: undefined,
  };
  assert.deepEqual(await envFrom(s, content, Object.keys(expected)), expected);
});

test("the call's env beats the providers', which beats .env, which beats the host's", async (s) => {
  Object.assign(process.env, { A: "host", E: "host" });
  s.write(".sandcastle/.env", "A=file\nB=file\nC=file\nD=file\n");
  s.write(".env", "E=root\n");
  const worktree = await openWorktree(s);
  const done = await worktree.run({
    agent: shellAgent("printenv A B C D E", { env: { C: "agent", D: "agent" } }),
    sandbox: noSandbox({ env: { B: "sandbox" } }),
    env: { D: "call" },
    prompt: "",
  });
  assert.deepEqual(lines(done.stdout), ["file", "sandbox", "agent", "call", "host"]);
});

test("code spans that end in ! are text, beside blocks that run", async (s) => {
  const prose = "Use `vec!`, not `panic!` or `x`. Write ``!`date` `` for a block.\n";
  const fenced = (text) => `\`\`\`\n${text}\n\`\`\`\n`;
  assert.equal(
    await expand(s, `${prose}${fenced(block("echo {{A}}"))}On \`${block("echo b")}\`.`, { A: "a" }),
    `${prose}${fenced("a")}On \`b\`.`,
  );
});

test("a failed block shows its stderr and the end of its stdout", async (s) => {
  const command = "seq 160; echo why >&2; exit 2";
  const { message } = await rejection(expand(s, block(command)));
  const tail = Array.from({ length: 100 }, (_, at) => at + 61).join("\n");
  assert.equal(message, `Command \`${command}\` exited with code 2: why\n${tail}`);
});

test("seeded .env files are read as Node reads them", async (s) => {
  const oneOf = seeded(13);
  const keys = Array.from({ length: 300 }, (_, at) => `KEY_${at}`);
  const entries = keys.map((key) => {
    const quote = oneOf(["", "'", '"', "`"]);
    // Unquoted, `a#b` keeps its `#` as on 0.13.0, where Node cuts it.
    const pieces = ["a", " ", "=", "$B", "é", ...(quote ? [" #", "\n", "\\n", "'", '"', "`"] : [])];
    const text = Array.from({ length: 6 }, () => oneOf(pieces.filter((it) => it !== quote)));
    const value = `${quote}v${text.join("")}${quote}`;
    return `${oneOf(["", "export ", "# note\n", "\n"])}${key}=${value}${oneOf(["", " # note"])}\n`;
  });
  const file = entries.join("");
  assert.deepEqual(await envFrom(s, file, keys), { ...parseEnv(file) });
});
