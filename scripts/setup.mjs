// Installs the dev dependencies if any is missing or out of range, so a fresh clone needs no step
// before `npm test` or `npm run demo`.
import { spawnSync } from "node:child_process";
import { runNode } from "./commands.mjs";

const npm = process.env.npm_execpath;
// Spelled out, because an npm that is installing us as a dependency passes its own settings down.
const flags = ["--include=dev", "--global=false", "--dry-run=false"];

const listed = spawnSync(process.execPath, [npm, "ls", ...flags], { stdio: "ignore" });
if (listed.status !== 0) runNode(npm, "ci", ...flags);
