// A SIGKILL in the middle of a turn, of the script or of the pod.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { rejection } from "../../support/assertions.mjs";
import { job } from "../../support/jobs.mjs";
import { admin, newNamespace, withCluster } from "../../support/sandboxes/cluster.mjs";
import { syncedWorktree } from "../../support/sandboxes/isolated.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

const WORK = `${commit("a")}; sleep 5; ${commit("b")}; echo draft >draft; exec sleep 600`;

test("a turn's work so far survives a SIGKILL of Node", withCluster, async (s) => {
  const script = (await newNamespace(s)).start(WORK);
  const worktree = await syncedWorktree(s, "draft");
  script.child.kill("SIGKILL");
  await script.ended;
  assert.deepEqual(s.log(s.branches("sandcastle")[0]), ["initial", "a", "b"]);
  assert.equal(s.git("-C", worktree, "status", "-s"), "?? draft");
});

test("a turn's work so far survives a pod deleted without grace", withCluster, async (s) => {
  const { sandbox, core } = await newNamespace(s);
  const failure = rejection(run(job(WORK, { sandbox: sandbox() })));
  await syncedWorktree(s, "draft");
  await admin("DELETE", `${core}/pods?gracePeriodSeconds=0`);
  const error = await failure;
  assert.deepEqual([s.subjects(error.commits), s.log()], [["a", "b"], ["initial"]]);
  assert.equal(s.read(error.preservedWorktreePath, "draft"), "draft\n");
});
