// The Podman sandbox provider.
import type * as Api from "../../types/sandboxes/podman.js";
import { binding } from "../binding.js";
import { newCall } from "../call.js";
import { providerFactory } from "../providers.js";

export { defaultImageName } from "./docker.js";

export const podman: typeof Api.podman = providerFactory((options) =>
  binding.podman(newCall(), options),
);
