// npm runs `prepare` before it packs this folder, and it is the only script that it runs to pack a
// git dependency. It also runs it after installing our own dependencies, where a release build
// would be minutes wasted.
import { realpathSync } from "node:fs";
import { runNode } from "./run-node.mjs";

const { npm_command, npm_config_local_prefix, npm_execpath } = process.env;

const installingHere =
  ["ci", "install"].includes(npm_command) &&
  realpathSync(npm_config_local_prefix) === realpathSync(".");

if (!installingHere) runNode(npm_execpath, "run", "build");
