// Building and finding the native addon, and what a user is told when there is none.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { TARGETS } from "../../scripts/cross/targets.mjs";
import { PACKAGE } from "../support/package.mjs";
import { test } from "../support/test.mjs";

const manifest = (...folder) =>
  JSON.parse(fs.readFileSync(join(PACKAGE, ...folder, "package.json")));
const isAddon = (name) => name.endsWith(".node");
const addon = fs.readdirSync(join(PACKAGE, "dist")).find(isAddon);
const installed = "node_modules/@ai-hero/sandcastle";

/** Installs the package as it is published: with no addon of its own. */
function install(s) {
  s.write(`${installed}/package.json`, JSON.stringify(manifest()));
  const filter = (path) => !isAddon(path);
  fs.cpSync(join(PACKAGE, "dist"), `${installed}/dist`, { recursive: true, filter });
}

function node(platform, arch, ...args) {
  const pretend = `Object.defineProperties(process, {
    platform: { value: "${platform}" }, arch: { value: "${arch}" } })`;
  const preload = `data:text/javascript,${encodeURIComponent(pretend)}`;
  return spawnSync(process.execPath, ["--import", preload, ...args], { encoding: "utf8" });
}

/** The message that both the library and the command fail with. */
function failure(platform, arch) {
  const script = `import("@ai-hero/sandcastle").catch((error) => console.log(error.message))`;
  const message = node(platform, arch, "-e", script).stdout;
  const { status, stdout, stderr } = node(platform, arch, `${installed}/dist/main.js`, "--version");
  assert.deepEqual({ status, stdout, stderr }, { status: 1, stdout: "", stderr: message });
  return message;
}

test("each target has a package, in which the addon is found", (s) => {
  install(s);
  const { napi, version, optionalDependencies } = manifest();
  const folders = fs.readdirSync(join(PACKAGE, "npm"));
  assert.deepEqual(folders, TARGETS.map(({ name }) => name).sort());
  assert.equal(folders.length, napi.targets.length);
  assert.equal(optionalDependencies, undefined);
  for (const folder of folders) {
    const platform = manifest("npm", folder);
    assert.equal(platform.version, version);
    const home = `node_modules/${platform.name}`;
    s.write(`${home}/package.json`, JSON.stringify(platform));
    fs.symlinkSync(join(PACKAGE, "dist", addon), join(home, platform.main));
    const script = `import("./${installed}/dist/binding.js")
      .then(({ binding }) => console.log(binding.defaultImageName("/a")))`;
    const { stdout, stderr } = node(platform.os[0], platform.cpu[0], "-e", script);
    assert.equal(stdout, "sandcastle:a\n", `${folder}: ${stderr}`);
    fs.rmSync(home, { recursive: true });
  }
});

test("the loader takes its own platform's addon from a tarball that has them all", (s) => {
  install(s);
  for (const { name } of TARGETS) s.write(`${installed}/dist/sandcastle.${name}.node`, "damaged");
  const first = (...platform) => /sandcastle\.([\w-]+)\.node/.exec(failure(...platform))[1];
  const libc = process.platform === "linux" && addon.includes("musl") ? "musl" : "gnu";
  const tried = TARGETS.map(({ name }) => first(...name.split("-")));
  const wanted = TARGETS.map(({ name }) => name.replace(/^(linux-\w+)-.*/, `$1-${libc}`));
  assert.deepEqual(tried, wanted);
});

test("a missing addon is named, with how to get it", (s) => {
  install(s);
  assert.match(failure("win32", "x64"), /@ai-hero\/sandcastle-win32-x64-gnu.*install again/s);
  assert.match(
    failure("sunos", "x64"),
    /no native addon for sunos-x64. To build one, install Rust/,
  );
});

test("an addon that does not load is reported with the system's reason", (s) => {
  install(s);
  s.write(`${installed}/dist/${addon}`, "damaged");
  const message = failure(process.platform, process.arch);
  assert.match(message, new RegExp(`does not load.*${addon}.*Delete node_modules`, "s"));
});

test("prepare builds for a git dependency, but not after an install in the checkout", (s) => {
  const npm = s.write(s.file("bin/npm"), '#!/bin/sh\necho "$@"\n');
  fs.chmodSync(npm, 0o755);
  const prepare = (npm_config_local_prefix) => {
    const env = { npm_command: "install", PATH: dirname(npm), npm_config_local_prefix };
    const script = join(PACKAGE, "scripts/prepare.mjs");
    return spawnSync(process.execPath, [script], { env, encoding: "utf8" }).stderr;
  };
  assert.deepEqual([s.shared, s.repo, undefined].map(prepare), ["run build\n", "", ""]);
});
