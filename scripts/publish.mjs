// Publishes what `npm run pack:all` built: each addon in its platform's package, and then the main
// package, which depends on them. A version that the registry has is skipped, so it can be run again.
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { CHECKOUT, fail, run, succeeds } from "./commands.mjs";

const [tarball, ...npmOptions] = process.argv.slice(2);
if (!tarball?.endsWith(".tgz")) fail("usage: node scripts/publish.mjs TARBALL [NPM_OPTION...]");

const staging = fs.mkdtempSync(join(tmpdir(), "sandcastle-publish-"));
process.on("exit", () => fs.rmSync(staging, { recursive: true }));
run("tar", ["-xzf", resolve(tarball), "-C", staging]);
fs.cpSync(join(CHECKOUT, "npm"), join(staging, "npm"), { recursive: true });

function read(folder) {
  return { folder, manifest: JSON.parse(fs.readFileSync(join(folder, "package.json"), "utf8")) };
}

const main = read(join(staging, "package"));
const { version } = main.manifest;
const platforms = fs.readdirSync(join(staging, "npm")).map((it) => read(join(staging, "npm", it)));

// Everything is checked first, since a published version can't be replaced.
const { GITHUB_REF_TYPE, GITHUB_REF_NAME, GITHUB_REPOSITORY } = process.env;
if (GITHUB_REF_TYPE === "tag" && GITHUB_REF_NAME !== `v${version}`) {
  fail(`The tag is ${GITHUB_REF_NAME}, but the version is ${version}.`);
}
for (const { folder, manifest } of platforms) {
  const addon = join(main.folder, "dist", manifest.main);
  if (manifest.version !== version) fail(`${manifest.name} is not at version ${version}.`);
  if (!fs.existsSync(addon)) fail(`${tarball} has no ${manifest.main}. Use npm run pack:all.`);
  fs.renameSync(addon, join(folder, manifest.main));
}
const pins = platforms.map(({ manifest }) => [manifest.name, version]);
main.manifest.optionalDependencies = Object.fromEntries(pins);

for (const { folder, manifest } of [...platforms, main]) {
  // Trusted publishing refuses a package that does not name the workflow's repository.
  if (GITHUB_REPOSITORY) {
    manifest.repository = { type: "git", url: `git+https://github.com/${GITHUB_REPOSITORY}.git` };
  }
  fs.writeFileSync(join(folder, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
  const release = `${manifest.name}@${version}`;
  if (succeeds("npm", "view", release, "version"))
    console.error(`${release} is already published.`);
  else run("npm", ["publish", "--access=public", ...npmOptions], { cwd: folder, stdio: "inherit" });
}
