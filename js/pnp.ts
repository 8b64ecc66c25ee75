// Under Yarn Plug'n'Play this package is in a zip file, which Node can't read by itself.
import { pathToFileURL } from "node:url";
import { fs, require } from "./addon.js";

/** The flags with which another Node process can load this package. */
export function loaderFlags(): string[] {
  if (!process.versions.pnp) return [];
  const runtime = require.resolve("pnpapi");
  const loader = runtime.replace(/\.c?js$/, ".loader.mjs");
  const esm = fs.existsSync(loader) ? ["--experimental-loader", pathToFileURL(loader).href] : [];
  return ["--require", runtime, ...esm];
}
