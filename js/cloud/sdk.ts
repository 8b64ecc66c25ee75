// Finds a cloud's SDK, which is an optional peer dependency.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

/** The SDK's path. An SDK that is installed but broken fails on import, with its own error. */
export function locateSdk(provider: string, name: string): string {
  try {
    return createRequire(import.meta.url).resolve(name);
  } catch (cause) {
    throw new Error(`${provider}() needs the ${name} package. Install it: npm install ${name}`, {
      cause,
    });
  }
}

/** The version of the package that holds `path`. The SDKs don't export their `package.json`. */
export function versionAt(path: string): string | undefined {
  const folder = dirname(path);
  if (folder === path) return undefined;
  const manifest = join(folder, "package.json");
  const own = existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version;
  return own || versionAt(folder);
}
