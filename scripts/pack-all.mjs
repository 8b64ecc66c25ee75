// Writes one tarball that holds every platform's addon, and prints its path. dist/ is not touched.
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { buildJavaScript } from "./build-javascript.mjs";
import { buildRelays } from "./build-relays.mjs";
import { CHECKOUT, fail, output, run } from "./commands.mjs";
import { buildAddons } from "./cross/cargo.mjs";
import { checkMacosAddon } from "./cross/macos.mjs";
import { findTarget, TARGETS } from "./cross/targets.mjs";

const USAGE = `usage: npm run pack:all -- DIR [TARGET...] [--debug]
TARGET is one of ${TARGETS.map(({ name }) => name).join(", ")}. The default is all.`;

const args = process.argv.slice(2);
const [folder, ...names] = args.filter((arg) => arg !== "--debug");
if (!folder || folder.startsWith("-")) fail(USAGE);
const targets = names.length > 0 ? names.map(findTarget) : TARGETS;

// Made first, so that a bad folder is reported before the long build.
const destination = resolve(process.env.INIT_CWD ?? ".", folder);
try {
  fs.mkdirSync(destination, { recursive: true });
  fs.accessSync(destination, fs.constants.W_OK);
} catch (error) {
  fail(`Can't write to ${destination} (${error.code}). Name another folder.`);
}

const staging = fs.mkdtempSync(join(tmpdir(), "sandcastle-pack-"));
process.on("exit", () => fs.rmSync(staging, { recursive: true }));
const dist = join(staging, "dist");

run("npm", ["run", "setup"]);
process.chdir(CHECKOUT);
buildJavaScript(dist);
if (!buildRelays(dist)) fail("A packed build must have both relays.");
const addons = buildAddons(targets, dist, args.includes("--debug") ? "debug" : "release");
for (const [index, { name, system }] of targets.entries()) {
  if (system === "macos") checkMacosAddon(addons[index]);
  console.error(`${name}: ${(fs.statSync(addons[index]).size / 1e6).toFixed(1)} MB`);
}

const manifest = JSON.parse(fs.readFileSync(join(CHECKOUT, "package.json"), "utf8"));
for (const name of ["README.md", "LICENSE", ...manifest.files.filter((it) => it !== "dist")]) {
  fs.cpSync(join(CHECKOUT, name), join(staging, name), { recursive: true });
}
// The scripts are for a checkout, and npm would run `prepack` and `prepare`.
delete manifest.scripts;
fs.writeFileSync(join(staging, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);

const pack = ["pack", staging, "--loglevel=warn", "--pack-destination", destination];
console.log(join(destination, output("npm", pack).trim()));
