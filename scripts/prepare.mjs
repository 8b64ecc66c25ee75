// `prepare` is the only script that npm runs to pack a git dependency, so it builds. It also runs
// after our own dependencies are installed, where a release build would be minutes wasted, and
// after `prepack`, which has built already.
import { realpathSync } from "node:fs";
import { runNode } from "./run-node.mjs";

// pnpm names no prefix, but it leaves a git dependency to npm.
const { npm_command, npm_config_local_prefix = ".", npm_execpath } = process.env;

const isOwnCheckout =
  ["ci", "install", "pack", "publish"].includes(npm_command) &&
  realpathSync(npm_config_local_prefix) === realpathSync(".");

if (!isOwnCheckout) runNode(npm_execpath, "run", "build");
