// Type-checked by types.test.mjs, and never run.
import type { SandboxProvider } from "@ai-hero/sandcastle";
import {
  defaultImageName,
  type LinuxCapability,
  type PodmanOptions,
  podman,
} from "@ai-hero/sandcastle/sandboxes/podman";

const capDrop: LinuxCapability[] = ["ALL"];
const options: PodmanOptions = { imageName: defaultImageName("."), userns: false, capDrop };

export const providers: SandboxProvider[] = [podman(), podman(options)];

// @ts-expect-error
podman({ userns: "auto" });
