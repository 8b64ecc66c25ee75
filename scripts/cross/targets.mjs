// The platforms that the package carries an addon for, and the oldest system of each.
import { fail } from "../commands.mjs";

/** Node 20's own floor. */
export const OLDEST_GLIBC = "2.28";
export const OLDEST_MACOS = "11.0";

/** `name` is in the addon's file name. `system` selects the linker's settings and the checks. */
export const TARGETS = [
  { name: "linux-x64-gnu", triple: "x86_64-unknown-linux-gnu", system: "glibc" },
  { name: "linux-arm64-gnu", triple: "aarch64-unknown-linux-gnu", system: "glibc" },
  { name: "linux-x64-musl", triple: "x86_64-unknown-linux-musl", system: "musl" },
  { name: "linux-arm64-musl", triple: "aarch64-unknown-linux-musl", system: "musl" },
  { name: "darwin-x64", triple: "x86_64-apple-darwin", system: "macos" },
  { name: "darwin-arm64", triple: "aarch64-apple-darwin", system: "macos" },
  // Not msvc, which can't be linked without Microsoft's headers. gnullvm is MinGW with LLVM's tools.
  { name: "win32-x64-gnu", triple: "x86_64-pc-windows-gnullvm", system: "windows" },
];

export const addonFile = ({ name }) => `sandcastle.${name}.node`;

export function findTarget(word) {
  const names = TARGETS.map(({ name }) => name);
  if (!names.includes(word)) fail(`${word} is not a target. Choose from ${names.join(", ")}.`);
  return TARGETS[names.indexOf(word)];
}
