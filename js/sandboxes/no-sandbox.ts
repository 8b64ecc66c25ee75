export { noSandbox } from "../providers.js";
