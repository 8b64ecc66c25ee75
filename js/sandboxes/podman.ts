import type * as Api from "../../types/sandboxes/podman.js";
import { mounting } from "../providers.js";

export { defaultImageName } from "./docker.js";

export const podman: typeof Api.podman = (options) => mounting("podman", options);
