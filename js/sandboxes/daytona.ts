import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import type { Sandbox } from "@daytona/sdk";
import type * as Api from "../../types/sandboxes/daytona.js";
import { OBJECT, type Rule, TEXT } from "../cloud/checks.js";
import { runInSession } from "../cloud/daytona-session.js";
import type { Machine } from "../cloud/machine.js";
import { cloudProvider, noTerminal } from "../cloud/provider.js";
import { locateSdk } from "../cloud/sdk.js";

/** Just within the 120 that a provider has. The SDK's 60 are few for building an image. */
const START_SECONDS = 110;

const LABEL = "sandcastle-id";

const RULES: Record<string, Rule> = {
  apiKey: TEXT,
  apiUrl: ["a URL", (value) => typeof value === "string" && (!value || URL.canParse(value))],
  target: TEXT,
  create: OBJECT,
  "create.name": TEXT,
  "create.envVars": OBJECT,
  "create.labels": OBJECT,
};

export const daytona: typeof Api.daytona = (options) =>
  cloudProvider({
    name: "daytona",
    options,
    rules: RULES,
    secrets: () => [
      options?.apiKey,
      process.env.DAYTONA_API_KEY,
      process.env.DAYTONA_JWT_TOKEN,
      ...Object.values(options?.create?.envVars ?? {}),
    ],
    async prepare({ env, interactive }) {
      if (interactive) throw noTerminal("daytona", "Use run(), or another provider.");
      locateSdk("daytona", "@daytona/sdk");
      const { Daytona } = await import("@daytona/sdk");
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
        start: async () => machine(await client.create(params, { timeout: START_SECONDS })),
        async findStray() {
          const found = await client.get(params.name);
          // A name that the user chose may have been refused because another sandbox has it.
          return found.labels?.[LABEL] === id ? machine(found) : undefined;
        },
        disconnect: async () => client[Symbol.asyncDispose]?.(),
      };
    },
  });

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
