// The sweeper's input, when Node is killed in the middle of writing it.
import { appendFileSync } from "node:fs";
import { until } from "../support/assertions.mjs";
import { hasSweeper, watcherOf } from "../support/proc.mjs";
import { processTree } from "../support/process-tree.mjs";
import { startScript } from "../support/script.mjs";
import { needsLinux, test } from "../support/test.mjs";

const needs = [needsLinux("a way to open another process's pipe")];

test("a truncated last line does not stop the clean-up of the earlier records", {
  needs,
}, async (s) => {
  const processes = processTree(s);
  const main = ({ run, job }, script) => run(job(script));
  const { child, succeeded } = startScript(s, main, processes.hang);
  await processes.started(succeeded);

  appendFileSync(`/proc/${watcherOf(child.pid)}/fd/0`, '[99,{"trunc');
  child.kill("SIGKILL");
  await until("the agent to be killed", () => processes.aliveOnHost().length === 0);
  await until("the sweeper to finish", () => !hasSweeper(s));
});
