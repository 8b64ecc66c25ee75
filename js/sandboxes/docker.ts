// The Docker sandbox provider.
import type * as Api from "../../types/sandboxes/docker.js";
import { binding } from "../binding.js";

export { docker } from "../providers.js";

export const defaultImageName: typeof Api.defaultImageName = binding.defaultImageName;
