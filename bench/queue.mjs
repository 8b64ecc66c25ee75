// Scenarios for the merge queue: eight runs, with a check that sleeps.
import assert from "node:assert/strict";

const [RUNS, CHECK_SECONDS] = [8, 10];

/** The run that fails is first in the queue, so that every other is checked again. */
const verifiedRuns = (where, hasFailure) => ({
  needsEngine: where === "container",
  async library({ run, agent, [where]: sandbox }) {
    const start = (prompt, onEvent) => {
      const verify = { command: `sleep ${CHECK_SECONDS}; ! ls broken-*`, concurrency: RUNS };
      const ended = run({
        agent,
        sandbox,
        prompt,
        branchStrategy: "merge-to-head",
        verify,
        onEvent,
      });
      return ended.then(
        ({ commits }) => commits.length,
        (error) => error._tag,
      );
    };
    const runs = [];
    if (hasFailure) {
      await new Promise((queued) => {
        runs.push(start("commit broken", ({ type }) => type === "verifyStarted" && queued()));
      });
    }
    while (runs.length < RUNS) runs.push(start("commit"));
    const expected = Array(RUNS)
      .fill(1)
      .with(0, hasFailure ? "VerificationError" : 1);
    assert.deepEqual(await Promise.all(runs), expected);
  },
  floor: () => CHECK_SECONDS * 1000 * (hasFailure ? 2 : 1),
});

export const queue = {
  "queue-8": verifiedRuns("host", false),
  "queue-8-one-fails": verifiedRuns("host", true),
  "queue-8-docker": verifiedRuns("container", false),
};
