// Docker's limits, ports and private paths.
import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { docker, run } from "@ai-hero/sandcastle";
import { podman } from "@ai-hero/sandcastle/sandboxes/podman";
import { assertIncludes, lines, rejection } from "../support/assertions.mjs";
import { job, onBranch } from "../support/jobs.mjs";
import * as shared from "../support/sandboxes/container-options.mjs";
import {
  container,
  containers,
  dockerCli,
  dockerOptions,
  inspectContainer,
  needsEngine,
  withEngine,
} from "../support/sandboxes/docker.mjs";
import { outerEnv } from "../support/scratch.mjs";
import { test } from "../support/test.mjs";

const engine = {
  name: "docker",
  needs: [needsEngine],
  provider: container,
  options: dockerOptions,
  volumes: (s) =>
    containers(s)
      .flatMap((name) => inspectContainer(name).Mounts)
      .flatMap(({ Name }) => Name ?? []),
  hasVolume: (name) => lines(dockerCli("volume", "ls", "-q")).includes(name),
};
const netns = outerEnv.SANDCASTLE_TEST_NETNS;

shared.testLimits(engine);
shared.testPorts(engine, netns ? ["nsenter", `--net=${netns}`] : []);
shared.testPrivatePaths(engine);

// These fail before any container is created, so testing one engine is enough.
test("a private path that would hide or lose work is refused", withEngine, async (s) => {
  s.commit(".gitignore", "vendor\nlink\ncache\n");
  s.git("add", "-f", s.write("vendor/kept", ""));
  symlinkSync(s.shared, join(s.repo, "link"));
  s.git("add", "-f", "link");
  s.git("commit", "-qm", "more");
  const mounts = [{ hostPath: s.shared, sandboxPath: "cache" }];
  for (const [path, phrase] of [
    ["vendor", "tracked files"],
    ["src", "not ignored"],
    ["link/deep", "symbolic link"],
    ["cache", "also a mount"],
  ]) {
    const sandbox = container(s, { privatePaths: [path], mounts });
    const error = await rejection(run(job("true", { sandbox, ...onBranch("work") })));
    assertIncludes(error.message, "privatePaths", path, phrase);
  }
  assert.deepEqual(s.worktrees(), []);
});

test("bad limits, ports and private paths are refused by name", () => {
  const bad = {
    memory: [512, "2 gigs", "", -1, Number.NaN, true],
    pidsLimit: [0, 1.5, "9", Number.POSITIVE_INFINITY],
    ports: [80, [0], [70_000], [1.5], ["host:1:2"], [{}], [80, "80:81"]],
    privatePaths: ["a", ["."], ["../a"], ["/a"], ["a/.git/b"], ["*/node_modules"], [1]],
  };
  for (const provider of [docker, podman]) {
    for (const [name, values] of Object.entries(bad)) {
      for (const value of values) {
        assert.throws(() => provider({ [name]: value }), new RegExp(name), `${name}: ${value}`);
      }
    }
    assert.throws(() => provider({ ports: [80], network: "host" }), /ports .*network: "host"/);
  }
});
