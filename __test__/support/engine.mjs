import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { docker } from "@ai-hero/sandcastle/sandboxes/docker";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { lines } from "./checks.mjs";
import { outerEnv } from "./scratch.mjs";

const output = (file, args) =>
  execFileSync(file, args, { env: outerEnv, encoding: "utf8", stdio: "pipe" }).trim();

/** The `docker` command, on the engine that it found before any test changed the environment. */
export const dockerCli = (...args) => output("docker", args);

function findEngine() {
  try {
    dockerCli("version");
    const host = dockerCli("context", "inspect", "--format", "{{.Endpoints.docker.Host}}");
    const imageScript = fileURLToPath(new URL("../../scripts/test-image", import.meta.url));
    const image = outerEnv.SANDCASTLE_TEST_IMAGE || lines(output(imageScript, [])).at(-1);
    const tls = Object.entries(outerEnv).filter(([key]) => /^DOCKER_(TLS|CERT_PATH)/.test(key));
    return { host, image, env: { ...Object.fromEntries(tls), DOCKER_HOST: host } };
  } catch (error) {
    return { problem: `no Docker engine with a test image (${error.stderr || error.message})` };
  }
}

let found;

export function engine() {
  found ??= findEngine();
  return found;
}

export const needsEngine = () => engine().problem;

export const withEngine = { needs: [needsEngine] };

/** Names of this test's containers, stopped ones included: they alone mount its shared folder. */
export const containers = (s) =>
  lines(dockerCli("ps", "-a", "--filter", `volume=${s.shared}`, "--format", "{{.Names}}"));

export const inspectContainer = (name) => JSON.parse(dockerCli("inspect", name))[0];

const prepared = new WeakSet();

/** Options for `docker()`. The first call also points the test's environment at the engine. */
export function dockerOptions(s, options = {}) {
  if (!prepared.has(s)) {
    prepared.add(s);
    Object.assign(process.env, engine().env);
    s.defer(() => {
      const left = containers(s);
      if (left.length > 0) dockerCli("rm", "-f", ...left);
    });
  }
  return {
    imageName: engine().image,
    network: "none",
    ...options,
    mounts: [{ hostPath: s.shared, sandboxPath: s.shared }, ...(options.mounts ?? [])],
  };
}

export const container = (s, options) => docker(dockerOptions(s, options));

/** For tests that run in both places. `options` gives a script the same choice as data. */
export const places = [
  { where: "host", needs: [], sandbox: (_, options) => noSandbox(options), options: () => null },
  { where: "docker", needs: [needsEngine], sandbox: container, options: dockerOptions },
];
