// The provider that runs commands on the host.
export { type NoSandboxOptions, noSandbox } from "../../index.js";
