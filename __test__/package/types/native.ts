// Type-checked by types.test.mjs, and never run.
import { type BindMountSandboxProvider, docker, type SandboxProvider } from "@ai-hero/sandcastle";
import { type BwrapOptions, bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { type SeatbeltOptions, seatbelt } from "@ai-hero/sandcastle/sandboxes/seatbelt";

const options: BwrapOptions & SeatbeltOptions = { mounts: [], env: {}, maxOutputTailChars: 1 };

export const natives: BindMountSandboxProvider[] = [bwrap(options), seatbelt(options), docker()];

export function choose(platform: string): SandboxProvider {
  let sandbox = bwrap();
  if (platform === "darwin") sandbox = seatbelt();
  if (platform === "win32") sandbox = docker();
  return sandbox;
}

// @ts-expect-error: there is no image.
bwrap({ imageName: "x" });
