import type * as Api from "../../types/sandboxes/podman.js";
import { binding } from "../binding.js";
import { newCall } from "../call.js";
import { unwrap } from "../outcome.js";
import { creator } from "../providers.js";

export { defaultImageName } from "./docker.js";

export const podman: typeof Api.podman = (options) => ({
  tag: "bind-mount",
  name: "podman",
  env: options?.env ?? {},
  ...{ sandboxHomedir: "/home/agent" },
  ...creator(unwrap(binding.podman(newCall(), options))),
});
