// The Docker sandbox provider.
export { defaultImageName, docker } from "../providers.js";
