// `daytona()`: the adapter for `@daytona/sdk`.
import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import type { Sandbox } from "@daytona/sdk";
import type * as Api from "../../types/sandboxes/daytona.js";
import { runInSession } from "../cloud/daytona-session.js";
import type { Machine } from "../cloud/machine.js";
import { binding, cloudProvider, noTerminal } from "../cloud/provider.js";
import { locateSdk } from "../cloud/sdk.js";
import { unwrap } from "../outcome.js";

/** Just under a provider's 120 s to start. The SDK's default of 60 s is short for building an image. */
const START_SECONDS = 110;

const LABEL = "sandcastle-id";

export const daytona: typeof Api.daytona = (options) => {
  unwrap(binding.checkDaytonaOptions(options));
  return cloudProvider({
    name: "daytona",
    options,
    secrets: () => [
      options?.apiKey,
      process.env.DAYTONA_API_KEY,
      process.env.DAYTONA_JWT_TOKEN,
      ...Object.values(options?.create?.envVars ?? {}),
    ],
    async prepare({ env, interactive }) {
      if (interactive) throw noTerminal("daytona", "Use run(), or another provider.");
      locateSdk("daytona", "@daytona/sdk");
      const { Daytona, Process } = await import("@daytona/sdk");
      const { apiKey, apiUrl, target, create } = options ?? {};
      const client = new Daytona({ apiKey, apiUrl, target });
      const id = randomUUID();
      const params = {
        ...create,
        name: create?.name || `sandcastle-${id}`,
        labels: { ...create?.labels, [LABEL]: id },
        envVars: { ...env, ...create?.envVars },
      };
      return {
        streamsStdin: Boolean(Process?.prototype.sendSessionCommandInput),
        create: async () => machine(await client.create(params, { timeout: START_SECONDS })),
        async find() {
          const found = await client.get(params.name);
          // A name that the user chose may have been refused because another sandbox has it.
          return found.labels?.[LABEL] === id ? machine(found) : undefined;
        },
        disconnect: async () => client[Symbol.asyncDispose]?.(),
      };
    },
  });
};

function machine(sandbox: Sandbox): Machine {
  return {
    id: sandbox.id,
    async workspace() {
      const base = (await sandbox.getWorkDir()) || (await sandbox.getUserHomeDir());
      return posix.join(base || "/home/daytona", "workspace");
    },
    run: (argv, options) => runInSession(sandbox.process, argv, options),
    upload: (path, content) => sandbox.fs.uploadFile(content, path),
    download: (path) => sandbox.fs.downloadFile(path),
    destroy: () => sandbox.delete(),
  };
}
