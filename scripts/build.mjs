// Builds dist/: the addon, the relays, the facade and the dashboard. A release build unless given --debug.
import { rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { buildJavaScript } from "./build-javascript.mjs";
import { buildRelays } from "./build-relays.mjs";
import { runNode } from "./commands.mjs";

const release = !process.argv.includes("--debug");
process.chdir(fileURLToPath(new URL("..", import.meta.url)));

// A release build may be packed, so nothing from an earlier build can stay.
if (release) rmSync("dist", { recursive: true, force: true });

const addon = [
  "build",
  "--package",
  "sandcastle",
  "--platform",
  "--binary-only",
  "--output-dir",
  "dist",
];
runNode("node_modules/@napi-rs/cli/dist/cli.js", ...addon, ...(release ? ["--release"] : []));
buildJavaScript("dist");
buildRelays("dist", release ? undefined : [process.arch]);
