// Copying to and from a cloud machine. The SDKs see only our own plain file names.
import { execFile } from "node:child_process";
import { mkdir, readFile, stat, writeFile } from "node:fs/promises";
import { dirname, posix } from "node:path";
import { promisify } from "node:util";
import type { Commands } from "./commands.js";
import { fileOf, quote } from "./shell.js";

async function pack(folder: string): Promise<Buffer> {
  const { stdout } = await promisify(execFile)("tar", ["-czf", "-", "."], {
    cwd: folder,
    // Otherwise macOS adds a `._` file beside each one that has attributes.
    env: { ...process.env, COPYFILE_DISABLE: "1" },
    encoding: "buffer",
    maxBuffer: Number.POSITIVE_INFINITY,
  }).catch((error: Error) => {
    // The original holds the archive so far, which has no place in a log.
    throw new Error(`Could not pack ${folder}: ${error.message}`);
  });
  return stdout;
}

export async function copyIn(commands: Commands, from: string, to: string): Promise<void> {
  const path = commands.resolve(to);
  const [target, parent] = [quote(path), quote(posix.dirname(path))];
  const what = `copy ${from} to ${path}`;
  const source = await stat(from);
  if (source.isDirectory()) {
    const unpack = `mkdir -p ${target} && cd ${target} && tar -xozf -`;
    await commands.require(what, unpack, await pack(from));
  } else {
    const mode = (source.mode & 0o777).toString(8);
    const write = `mkdir -p ${parent} && rm -f ${target} && cat >${target} && chmod ${mode} ${target}`;
    await commands.require(what, write, await readFile(from));
  }
}

export async function copyFileOut(commands: Commands, from: string, to: string): Promise<void> {
  const path = commands.resolve(from);
  const copy = fileOf(commands.newJob(), "out");
  // Reading a FIFO or a device might never end.
  const check = `[ -f ${quote(path)} ] || { echo 'no such regular file' >&2; exit 1; }`;
  await commands.require(`copy ${path} out`, `${check}; cat ${quote(path)} >${quote(copy)}`);
  const content = await commands.unlessStopped(undefined, () => commands.machine.download(copy));
  await mkdir(dirname(to), { recursive: true });
  await Promise.all([writeFile(to, content), commands.exec(`rm ${quote(copy)}`, { cwd: "/" })]);
}
