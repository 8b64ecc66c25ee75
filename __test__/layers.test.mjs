// The rules of docs/architecture.md on what each Rust module may use.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

const src = new URL("../src/", import.meta.url);
const read = (path) => readFileSync(new URL(path, src), "utf8").replace(/^\s*\/\/.*/gm, "");

const order = Array.from(read("lib.rs").matchAll(/\bmod (\w+);/g), ([, name]) => name);

const files = readdirSync(src, { recursive: true })
  .map((path) => path.replaceAll("\\", "/"))
  .filter((path) => path.endsWith(".rs") && path !== "lib.rs")
  .filter((path) => !/(^|\/)test(s|ing)\.rs$/.test(path))
  .map((path) => ({
    path,
    module: path.split(/[/.]/)[0],
    code: read(path).replace(/^#\[cfg\(.*\btest\b.*\)\]\s+mod \w+ \{.*$[\s\S]*?^\}/gm, ""),
  }));

/** Each use of `pattern` outside `owner`, which must have one, or the pattern is wrong. */
function outside(owner, pattern) {
  assert.ok(files.some(({ module, code }) => module === owner && code.match(pattern)));
  return files
    .filter(({ module }) => module !== owner)
    .flatMap(({ path, code }) => (code.match(pattern) ?? []).map((use) => `${path}: ${use}`));
}

test("a module uses only those declared after it in lib.rs", () => {
  const uses = files.flatMap(({ path, module, code }) => {
    const depth = path.replace(/\/mod\.rs$/, "").split("/").length;
    // A group, as in `crate::{a, b}`, would hide its names, so it is refused too.
    const fromRoot = new RegExp(`\\b(?:crate::|(?:super::){${depth}})(\\w+|\\{)`, "g");
    return Array.from(code.matchAll(fromRoot), ([, used]) => ({ path, module, used }));
  });
  assert.ok(uses.length > 0);
  const upward = uses.filter(({ module, used }) => order.indexOf(used) < order.indexOf(module));
  assert.deepEqual(upward, []);
});

test("only binding names napi", () => {
  assert.deepEqual(outside("binding", /\bnapi(_\w+)?\b/g), []);
});

test("only process calls the operating system directly", () => {
  const direct = /\bstd::(\{[^;]*)?\bos::|\b(rustix|libc|windows_sys)\b/g;
  assert.deepEqual(outside("process", direct), []);
});
