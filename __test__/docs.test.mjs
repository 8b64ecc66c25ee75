import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { test } from "./support/harness.mjs";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const inFolder = (folder) => readdirSync(join(ROOT, folder)).map((name) => join(folder, name));
const PAGES = ["README.md", ...inFolder("docs")];
const read = (path) => readFileSync(resolve(ROOT, path), "utf8");
const prose = (path) => read(path).replace(/^ *```[\s\S]*?^ *```/gm, "");

test("the manual's TypeScript and the examples type-check against the package", (s) => {
  const blocks = PAGES.flatMap((page) =>
    [...read(page).matchAll(/^ *```(?:ts|typescript)\n([\s\S]*?)^ *```/gm)].map(([, code], at) => [
      `${page}.${at + 1}.ts`,
      code,
    ]),
  );
  assert.ok(blocks.length > PAGES.length / 2, "the examples were found");
  const examples = inFolder("examples").map((path) => [path, read(path)]);
  for (const [path, code] of [...blocks, ...examples]) s.write(path, code);

  mkdirSync("node_modules/@ai-hero", { recursive: true });
  symlinkSync(ROOT, "node_modules/@ai-hero/sandcastle");
  symlinkSync(join(ROOT, "node_modules/@types"), "node_modules/@types");
  s.write("package.json", '{ "type": "module" }');
  const compilerOptions = { ...JSON.parse(read("tsconfig.json")).compilerOptions, rootDir: "." };
  s.write("tsconfig.json", JSON.stringify({ compilerOptions }));
  const tsc = [join(ROOT, "node_modules/typescript/bin/tsc"), "--noEmit"];
  const { status, stdout, stderr } = spawnSync(process.execPath, tsc, { encoding: "utf8" });
  assert.equal(status, 0, stdout + stderr);
});

test("every link within the manual leads somewhere", () => {
  const anchor = (title) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const anchors = (path) =>
    [...prose(path).matchAll(/^#+ (.*)/gm)].map(([, title]) => anchor(title));
  const broken = PAGES.flatMap((page) =>
    [...prose(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)]
      .filter(([, file, name]) => {
        const path = resolve(ROOT, file ? join(dirname(page), file) : page);
        return !existsSync(path) || (name && !anchors(path).includes(name));
      })
      .map(([link]) => `${page}: ${link}`),
  );
  assert.deepEqual(broken, []);
});
