// Finds the native addon: beside this file if it was built or packed there, else in the platform's package.
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

/** The folders of `npm/`. */
const TARGETS: Record<string, string[]> = {
  "linux-x64": ["linux-x64-gnu", "linux-x64-musl"],
  "linux-arm64": ["linux-arm64-gnu", "linux-arm64-musl"],
  "darwin-x64": ["darwin-x64"],
  "darwin-arm64": ["darwin-arm64"],
  "win32-x64": ["win32-x64-gnu"],
};

const BUILD_ADVICE =
  "install Rust and a C compiler, run `npm ci && npm pack` in a clone of the package's " +
  "repository, and install that tarball";

class AddonError extends Error {
  override name = "AddonError";
}

/** Use it for Node's larger modules too: `import` loads all their lazy parts, at 1 ms each. */
export const require = createRequire(import.meta.url);
export const fs: typeof import("node:fs") = require("node:fs");

const packageOf = (target: string): string => `@ai-hero/sandcastle-${target}`;

/** Lazy, because resolving a package that is not installed searches every parent folder. */
function* locate(platform: string, abis: string[]): Generator<string> {
  for (const target of abis.map((abi) => platform + abi)) {
    const built = fileURLToPath(new URL(`sandcastle.${target}.node`, import.meta.url));
    try {
      if (fs.existsSync(built)) yield built;
      else if (TARGETS[platform]?.includes(target)) yield require.resolve(packageOf(target));
    } catch {
      // That platform's package is not installed.
    }
  }
}

/** Not from `process.report`, which takes longer than loading the addon. */
function hasMusl(): boolean {
  const maps = "/proc/self/maps";
  if (process.platform !== "linux" || !fs.existsSync(maps)) return false;
  return !/\/libc(\.so\.6|-2\.\d+\.so)/.test(fs.readFileSync(maps, "latin1"));
}

export function loadAddon<Addon>(): Addon {
  const platform = `${process.platform}-${process.arch}`;
  const shipped = TARGETS[platform];
  // An addon that was built from source may be for any platform and ABI. With gcompat, musl would
  // load the one for glibc, so its own comes first.
  const abis = hasMusl() ? ["-musl", "-gnu"] : ["", "-gnu", "-msvc", "-musl"];
  const failures: Error[] = [];
  for (const file of locate(platform, abis)) {
    try {
      return require(file);
    } catch (error) {
      failures.push(error as Error);
    }
  }
  if (failures.length > 0) {
    throw new AddonError(
      `The native addon of @ai-hero/sandcastle does not load on this ${platform} machine:\n` +
        failures.map(({ message }) => `  ${message.trim()}\n`).join("") +
        "It may be damaged, or built for another system. Delete node_modules and install again " +
        `on this machine. If that does not help, ${BUILD_ADVICE}.`,
      { cause: new AggregateError(failures) },
    );
  }
  const missing = `@ai-hero/sandcastle has no native addon for ${platform}.`;
  if (!shipped) throw new AddonError(`${missing} To build one, ${BUILD_ADVICE}.`);
  throw new AddonError(
    `${missing} It comes in the optional dependency ${shipped.map(packageOf).join(" or ")}, ` +
      "and a tarball from `npm pack`, unlike `npm run pack:all`, has only the packer's own.\n" +
      "Delete node_modules and the lock file, and install again on this machine without " +
      `--omit=optional. Or ${BUILD_ADVICE}.`,
  );
}
