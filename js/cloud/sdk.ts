// Loading an optional SDK, and keeping secrets out of what it throws.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { type Machine, statusOf } from "./machine.js";

/** Shorter values, such as `1` or `true`, are no secrets, and hiding them would garble a message. */
const SHORTEST_SECRET = 8;

/** Where the SDK is. One that is present but broken fails later, with its own error. */
export function locateSdk(provider: string, name: string): string {
  try {
    return createRequire(import.meta.url).resolve(name);
  } catch (cause) {
    throw new Error(`${provider}() needs the ${name} package. Install it: npm install ${name}`, {
      cause,
    });
  }
}

/** The version of the package that holds `path`. The SDKs don't export their `package.json`. */
export function versionAt(path: string): string | undefined {
  const folder = dirname(path);
  if (folder === path) return undefined;
  const manifest = join(folder, "package.json");
  const own = existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version;
  return own || versionAt(folder);
}

type Shield = <T>(call: () => Promise<T>) => Promise<T>;

/** An SDK's error holds the whole response, which may echo the request. Only its gist is kept. */
export function shield(provider: string, secrets: unknown[]): Shield {
  const hidden = secrets
    .map((secret) => (typeof secret === "string" ? secret.trim() : ""))
    .filter((secret) => secret.length >= SHORTEST_SECRET)
    .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1)])
    .sort((a, b) => b.length - a.length);
  return async (call) => {
    try {
      return await call();
    } catch (error) {
      const { message = String(error), cause } = Object(error) as Partial<Error>;
      // `fetch failed` gives its reason only there.
      const gist = cause instanceof Error ? `${message} (${cause.message})` : message;
      const safe = hidden.reduce((text, secret) => text.replaceAll(secret, "[hidden]"), gist);
      throw Object.assign(new Error(`${provider}: ${safe}`), { statusCode: statusOf(error) });
    }
  };
}

export function shielded(machine: Machine, guard: Shield): Machine {
  const { attach } = machine;
  return {
    id: machine.id,
    workspace: () => guard(() => machine.workspace()),
    run: (...args) => guard(() => machine.run(...args)),
    upload: (...args) => guard(() => machine.upload(...args)),
    download: (...args) => guard(() => machine.download(...args)),
    attach: attach && ((...args) => guard(() => attach(...args))),
    destroy: () => guard(() => machine.destroy()),
  };
}
