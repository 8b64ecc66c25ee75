// The manual's code type-checks, and its links resolve.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { assertTypeChecks, installPackages, PACKAGE } from "../support/package.mjs";
import { test } from "../support/test.mjs";

const inFolder = (folder, ending) =>
  readdirSync(join(PACKAGE, folder), { recursive: true })
    .filter((name) => name.endsWith(ending))
    .map((name) => join(folder, name));
const PAGES = ["README.md", ...inFolder("docs", ".md")];
const read = (path) => readFileSync(resolve(PACKAGE, path), "utf8");
const prose = (path) => read(path).replace(/^ *```[\s\S]*?^ *```/gm, "");

test("the manual's TypeScript and the examples type-check against the package", (s) => {
  const blocks = PAGES.flatMap((page) =>
    [...read(page).matchAll(/^ *```(?:ts|typescript)\n([\s\S]*?)^ *```/gm)].map(([, code], at) => [
      `${page}.${at + 1}.ts`,
      code,
    ]),
  );
  assert.ok(blocks.length > PAGES.length / 2, "the examples were found");
  const examples = inFolder("examples", ".ts").map((path) => [path, read(path)]);
  for (const [path, code] of [...blocks, ...examples]) s.write(path, code);

  installPackages(s.repo);
  s.write("package.json", '{ "type": "module" }');
  const compilerOptions = { ...JSON.parse(read("tsconfig.json")).compilerOptions, rootDir: "." };
  s.write("tsconfig.json", JSON.stringify({ compilerOptions }));
  assertTypeChecks(s.repo);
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
        const path = resolve(PACKAGE, file ? join(dirname(page), file) : page);
        return !existsSync(path) || (name && !anchors(path).includes(name));
      })
      .map(([link]) => `${page}: ${link}`),
  );
  assert.deepEqual(broken, []);
});
