// Type-checked by types.test.mjs, and never run.
import type { IsolatedSandboxProvider } from "@ai-hero/sandcastle";
import { type DaytonaOptions, daytona } from "@ai-hero/sandcastle/sandboxes/daytona";
import { vercel } from "@ai-hero/sandcastle/sandboxes/vercel";
import {
  type CreateSandboxFromImageParams,
  type CreateSandboxFromSnapshotParams,
  type Daytona,
  Image,
} from "@daytona/sdk";

type SdkParams = CreateSandboxFromImageParams | CreateSandboxFromSnapshotParams;

export const providers = (create: SdkParams): IsolatedSandboxProvider[] => [
  vercel(),
  vercel({ source: { type: "git", url: "" }, resources: { vcpus: 2 }, timeoutMs: 1 }),
  // @ts-expect-error a snapshot needs its id
  vercel({ source: { type: "snapshot" } }),
  daytona({ create }),
  daytona({ create: { image: Image.base("debian:12"), resources: { cpu: 2 } } }),
  // @ts-expect-error variables are strings
  daytona({ create: { envVars: { A: 1 } } }),
];

export const backToTheSdk = (client: Daytona, { create }: DaytonaOptions) => client.create(create);
