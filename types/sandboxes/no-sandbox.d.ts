export { type NoSandboxOptions, noSandbox } from "../../index.js";
