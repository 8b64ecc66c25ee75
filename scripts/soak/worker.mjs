// A user's Node process: it starts and aborts runs on request, and reports how each ended.
import { run } from "@ai-hero/sandcastle";
import { docker } from "@ai-hero/sandcastle/sandboxes/docker";
import { job } from "../../__test__/support/jobs.mjs";

const controllers = new Map();

async function start({ id, script, branchStrategy, container }) {
  const controller = new AbortController();
  controllers.set(id, controller);
  const sandboxOption = container ? { sandbox: docker(container) } : {};
  try {
    const options = { name: id, branchStrategy, signal: controller.signal, ...sandboxOption };
    const { commits, branch } = await run(job(script, options));
    return { ending: "succeeded", reportedBranch: branch, reported: commits.map(({ sha }) => sha) };
  } catch (error) {
    const ending = error === controller.signal.reason ? "aborted" : "failed";
    return { ending, errorName: error._tag, error: error.message };
  } finally {
    controllers.delete(id);
  }
}

process.on("message", async (request) => {
  if (request.abort) controllers.get(request.id)?.abort();
  else process.send({ id: request.id, ...(await start(request)) });
});
process.on("disconnect", () => process.exit());
process.send({ ready: true });
