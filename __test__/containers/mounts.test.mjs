// An engine that sees different files at a mount's path than the host does, as a remote one may.
import assert from "node:assert/strict";
import { cpSync, mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { assertIncludes } from "../support/assertions.mjs";
import { containers, dockerOptions, needsEngine } from "../support/sandboxes/docker.mjs";
import {
  needsPodman,
  podmanContainers,
  podmanOptions,
  startPodmanService,
} from "../support/sandboxes/podman.mjs";
import { runScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";

const needsRoot = () => (process.getuid() === 0 ? undefined : "mounting needs root");

const listing = (folder) => readdirSync(folder, { recursive: true }).sort();

/** Runs an agent with each of `calls`, and returns the errors. */
async function attempts({ run, job }, { from, name, calls }) {
  const provider = (await import(from))[name];
  const errors = [];
  for (const { options, ...rest } of calls) {
    const running = run(job("true", { sandbox: provider(options), ...rest }));
    errors.push(
      await running.then(
        () => "it ran",
        (error) => error.message,
      ),
    );
  }
  return errors;
}

for (const [where, name, needs, optionsOf, left, podmanVariable] of [
  ["docker", "docker", needsEngine, dockerOptions, containers],
  ["podman", "podman", needsPodman, podmanOptions, podmanContainers, "CONTAINER_HOST"],
  ["docker on Podman", "docker", needsPodman, podmanOptions, podmanContainers, "DOCKER_HOST"],
]) {
  test(`${where}: a mount that the engine can't see is refused, and leaves nothing`, {
    needs: [needs, needsRoot],
  }, async (s) => {
    // The script finds `ours` at `path`, where the engine has an older copy of some of it.
    const [path, ours] = [join(s.root, "path"), join(s.root, "ours")];
    s.init(join(path, "stale-repo"));
    s.write(join(path, "stale/file"), "old\n");
    cpSync(path, ours, { recursive: true });
    s.init(join(ours, "missing-repo"));
    mkdirSync(join(ours, "missing"));
    const [before, oursBefore] = [listing(path), listing(join(ours, "stale"))];

    const options = optionsOf(s);
    const mounting = (source, readonly) => {
      const mounts = [
        ...options.mounts,
        { hostPath: join(path, source), sandboxPath: "~/it", readonly },
      ];
      return [source, { options: { ...options, mounts } }];
    };
    const cases = [
      ["missing-repo", { options, cwd: join(path, "missing-repo") }],
      [
        "stale-repo",
        { options, cwd: join(path, "stale-repo"), branchStrategy: { type: "merge-to-head" } },
      ],
      mounting("missing"),
      mounting("stale", true),
      mounting("stale/file"),
    ];
    const remote = podmanVariable
      ? [`${podmanVariable}=unix://${await startPodmanService(s)}`]
      : [];
    const prefix = [
      "unshare",
      "--mount",
      "sh",
      "-ec",
      `mount --bind ${ours} ${path}; exec "$@"`,
      "sh",
      "env",
      ...remote,
    ];
    const from = import.meta.resolve(`@ai-hero/sandcastle/sandboxes/${name}`);
    const calls = [...cases.map(([, call]) => call), { options }];
    const { value } = await runScript(s, attempts, { from, name, calls }, { prefix });

    assert.equal(value.at(-1), "it ran");
    for (const [at, [source]] of cases.entries()) {
      assertIncludes(value[at], `cannot see ${join(path, source)}`, "Share it");
    }
    assert.deepEqual(
      [listing(path), listing(join(ours, "stale")), left(s)],
      [before, oursBefore, []],
    );
  });
}
