// The tests' Docker engine and image.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { docker } from "@ai-hero/sandcastle/sandboxes/docker";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
import { lines } from "../assertions.mjs";
import { PACKAGE } from "../package.mjs";
import { outerEnv } from "../scratch.mjs";

const output = (file, args) =>
  execFileSync(file, args, { env: outerEnv, encoding: "utf8", stdio: "pipe" }).trim();

/** The `docker` command, on the engine that it found before any test changed the environment. */
export const dockerCli = (...args) => output("docker", args);

function findEngine() {
  try {
    dockerCli("version");
    const host = dockerCli("context", "inspect", "--format", "{{.Endpoints.docker.Host}}");
    const imageScript = join(PACKAGE, "scripts/test-image");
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

/**
 * Makes the function that gives a test its options for an engine. The first call in a test also
 * points its environment there, and has the containers that it leaves removed.
 */
export function optionsFor({ env, image, containers, cli }) {
  const prepared = new WeakSet();
  return (s, options = {}) => {
    if (!prepared.has(s)) {
      prepared.add(s);
      Object.assign(process.env, env());
      s.defer(() => {
        const left = containers(s);
        if (left.length > 0) cli("rm", "-f", ...left);
      });
    }
    const mounts = [{ hostPath: s.shared, sandboxPath: s.shared }, ...(options.mounts ?? [])];
    return { imageName: image(), network: "none", ...options, mounts };
  };
}

export const dockerOptions = optionsFor({
  env: () => engine().env,
  image: () => engine().image,
  containers,
  cli: dockerCli,
});

export const container = (s, options) => docker(dockerOptions(s, options));

/**
 * For tests that run on the host and in Docker. `options` is the data for a script's `sandboxFrom`,
 * and `left` lists what remains of a `processTree` whose sandbox should have closed.
 */
export const hostAndDocker = [
  {
    where: "host",
    needs: [],
    sandbox: (_, options) => noSandbox(options),
    options: () => null,
    left: (_, processes) => processes.aliveOnHost(),
  },
  {
    where: "docker",
    needs: [needsEngine],
    sandbox: container,
    options: dockerOptions,
    left: containers,
  },
];
