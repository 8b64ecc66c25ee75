// `prepare` is the only script that every package manager runs for a git dependency, so it builds.
// It also runs after our own dependencies are installed, where a release build would be minutes
// wasted, and after `prepack`, which has built already.
import { execSync } from "node:child_process";
import { realpathSync } from "node:fs";

// pnpm and Yarn 4 name no prefix, but they leave a git dependency to npm.
const { npm_command, npm_config_local_prefix = "." } = process.env;

const isOwnCheckout =
  ["ci", "install", "pack", "publish"].includes(npm_command) &&
  realpathSync(npm_config_local_prefix) === realpathSync(".");

// The npm on PATH, since `npm_execpath` may be Yarn or Bun. `npm pack` reports on stdout.
if (!isOwnCheckout)
  execSync("npm run build", { stdio: ["ignore", process.stderr, process.stderr] });
