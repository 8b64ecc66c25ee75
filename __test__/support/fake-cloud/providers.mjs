// `vercel()` and `daytona()` with their real SDKs, pointed at a fake cloud.
import { daytona } from "@ai-hero/sandcastle/sandboxes/daytona";
import { vercel } from "@ai-hero/sandcastle/sandboxes/vercel";
import { needsBwrap } from "../sandboxes/bwrap.mjs";
import { startDaytona } from "./daytona.mjs";
import { allowOnly, TOKEN } from "./server.mjs";
import { startVercel } from "./vercel.mjs";

/** The fake clouds' machines run under Bubblewrap. */
export const needsCloud = needsBwrap;

const PROVIDERS = {
  vercel: (_, options) => vercel({ token: TOKEN, teamId: "team", projectId: "prj", ...options }),
  daytona: (url, options) => daytona({ apiKey: TOKEN, apiUrl: `${url}/api`, ...options }),
};

/** Starts a fake cloud, at most one for each test. Its `provider(options)` uses the real SDK on it. */
export async function fakeCloud(s, name) {
  const cloud = await { vercel: startVercel, daytona: startDaytona }[name](s);
  return Object.assign(cloud, {
    provider: (options) => PROVIDERS[name](cloud.url, options),
    /** The data that a script needs for {@link connectToCloud}. */
    connection: { module: import.meta.url, name, url: cloud.url },
  });
}

/** In a script's own process: the provider for the test's fake cloud. */
export function connectToCloud({ name, url }, options) {
  allowOnly(url);
  return PROVIDERS[name](url, options);
}
