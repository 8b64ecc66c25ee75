// The Podman sandbox provider.
import type * as Api from "../../types/sandboxes/podman.js";
import { providerFactory } from "../providers.js";

export { defaultImageName } from "../providers.js";

export const podman: typeof Api.podman = providerFactory("podman");
