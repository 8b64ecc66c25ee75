// Runs ShellCheck on every shell script: each file with a shell's extension or a shell's shebang.
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, statSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const isShellScript = (path) =>
  /\.(ba)?sh$/.test(path) || /^#!.*\b(ba|da)?sh\b/.test(readFileSync(path, "utf8"));

const listFiles = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
const files = execFileSync("git", listFiles, { encoding: "utf8" }).split("\0");
const isFile = (path) => statSync(path, { throwIfNoEntry: false })?.isFile();
const scripts = files.filter((path) => isFile(path) && isShellScript(path));

const { status, error } = spawnSync("shellcheck", ["--", ...scripts], { stdio: "inherit" });
if (error) console.error(`Could not run ShellCheck (${error.message}). Is it installed?`);
process.exit(status ?? 1);
