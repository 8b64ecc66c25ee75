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

podman({ memory: "2g", pidsLimit: 512, ports: [3000, "0:80"], privatePaths: ["node_modules"] });

// @ts-expect-error
podman({ userns: "auto" });
