import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { container, needsEngine } from "./engine.mjs";

/** Every provider that can run in a test. */
export const sandboxes = [
  { name: "no-sandbox", provider: () => noSandbox() },
  { name: "docker", needs: [needsEngine], provider: container },
];
