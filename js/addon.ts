// Finds the native addon: beside this file if it was built here, else in the platform's package.
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

/** The folders of `npm/`. Trying both glibc and musl is quicker than detecting the C library. */
const TARGETS: Record<string, string[]> = {
  "linux-x64": ["linux-x64-gnu", "linux-x64-musl"],
  "linux-arm64": ["linux-arm64-gnu", "linux-arm64-musl"],
  "darwin-x64": ["darwin-x64"],
  "darwin-arm64": ["darwin-arm64"],
  "win32-x64": ["win32-x64-msvc"],
};

const BUILD_ADVICE = "install Rust and a C compiler, then install the package from its git URL";

export class AddonError extends Error {}

/** Use it for Node's larger modules too: `import` loads all their lazy parts, at 1 ms each. */
export const require = createRequire(import.meta.url);
export const fs: typeof import("node:fs") = require("node:fs");

const packageOf = (target: string): string => `@ai-hero/sandcastle-${target}`;

function locate(target: string): string[] {
  const built = fileURLToPath(new URL(`sandcastle.${target}.node`, import.meta.url));
  try {
    return [fs.existsSync(built) ? built : require.resolve(packageOf(target))];
  } catch {
    return [];
  }
}

export function loadAddon<Addon>(): Addon {
  const platform = `${process.platform}-${process.arch}`;
  const shipped = TARGETS[platform];
  // A platform with no package can still have an addon that was built from source.
  const targets = shipped ?? ["", "-gnu", "-musl", "-msvc"].map((abi) => platform + abi);
  const failures: Error[] = [];
  for (const file of targets.flatMap(locate)) {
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
      "and a packed tarball has only that of the machine that packed it.\n" +
      "Delete node_modules and the lock file, and install again on this machine without " +
      `--omit=optional. Or ${BUILD_ADVICE}.`,
  );
}
