import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { needsBwrap } from "./bwrap.mjs";
import { daytonaSandbox, needsCloud, vercelSandbox } from "./clouds.mjs";
import { container, needsEngine } from "./engine.mjs";
import { needsPodman, podmanSandbox } from "./podman.mjs";

/** Every provider that can run in a test. */
export const sandboxes = [
  { name: "no-sandbox", provider: () => noSandbox() },
  { name: "docker", needs: [needsEngine], provider: container },
  { name: "podman", needs: [needsPodman], provider: podmanSandbox },
  { name: "bwrap", needs: [needsBwrap], provider: () => bwrap() },
  { name: "vercel", needs: [needsCloud], provider: vercelSandbox },
  { name: "daytona", needs: [needsCloud], provider: daytonaSandbox },
];
