// One sandbox for each way of sharing the repository.
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { bwrapSandbox, needsBwrap } from "./bwrap.mjs";
import { container, needsEngine } from "./docker.mjs";
import { isolatedProvider } from "./isolated.mjs";

export const sandboxKinds = [
  { where: "host", needs: [], sandbox: () => noSandbox() },
  { where: "bwrap", needs: [needsBwrap], sandbox: bwrapSandbox },
  { where: "docker", needs: [needsEngine], sandbox: container },
  { where: "isolated", needs: [], sandbox: () => isolatedProvider().provider },
];
