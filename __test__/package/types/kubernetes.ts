// Type-checked by types.test.mjs, and never run.
import type { SandboxProvider } from "@ai-hero/sandcastle";
import { type KubernetesOptions, kubernetes } from "@ai-hero/sandcastle/sandboxes/kubernetes";

const options: KubernetesOptions = {
  imageName: "agent:1",
  resources: { limits: { cpu: 2, memory: "4Gi" } },
  tolerations: [{ key: "agents", operator: "Exists" }],
  imagePullSecrets: ["one", { name: "two" }],
};

export const provider: SandboxProvider = kubernetes(options);

// @ts-expect-error
kubernetes({ namespace: "agents" });
