// The provider that runs commands on the host.
export { noSandbox } from "../providers.js";
