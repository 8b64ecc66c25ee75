// The main entry point of the package.
import type * as Api from "../index.js";
import type * as Facade from "./index.js";

export * from "./agents.js";
export * from "./errors.js";
export * from "./handles.js";
export { Output } from "./output.js";
export {
  createBindMountSandboxProvider,
  createIsolatedSandboxProvider,
  docker,
  noSandbox,
} from "./providers.js";
export { interactive, run } from "./run.js";

/** Fails to compile unless each export here is declared in `index.d.ts`, and the reverse. */
type Within<_Names extends Allowed, Allowed> = never;
export type _SameExports =
  Within<keyof typeof Api, keyof typeof Facade> | Within<keyof typeof Facade, keyof typeof Api>;
