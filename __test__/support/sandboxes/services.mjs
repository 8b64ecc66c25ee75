// The tests of `services` that apply to every provider, with a real PostgreSQL.
import assert from "node:assert/strict";
import { run } from "@ai-hero/sandcastle";
import { fails } from "../assertions.mjs";
import { job, mergeToHead } from "../jobs.mjs";
import { commit } from "../shell-agent.mjs";
import { test } from "../test.mjs";

/** From `scripts/test-image postgres`. It is also the sandboxes' image, for its psql. */
export const POSTGRES = "sandcastle-rs-test:postgres";
const PASSWORD = "pa$$(word)";

export const database = (options) => ({
  image: POSTGRES,
  env: { POSTGRES_PASSWORD: PASSWORD },
  ready: "pg_isready",
  ...options,
});

export const sql = (query, host = "db") =>
  `PGPASSWORD='${PASSWORD}' psql -qtA -h ${host} -U postgres app -c "${query}"`;

/** `provider(s, options)` makes the provider, and `left(s)` lists what remains of its sandboxes. */
export function testServices({ name, needs, provider, left, parallel, ready = "pg_isready" }) {
  const options = { needs, timeout: 180_000 };
  const sandboxWith = async (s, services) => provider(s, { imageName: POSTGRES, services });

  test(
    `${name}: ${parallel} runs each have a database, ready for the hooks`,
    options,
    async (s) => {
      const sandbox = await sandboxWith(s, { db: database({ ready }) });
      const hooks = { sandbox: { onSandboxReady: [{ command: sql("create table t (n int)") }] } };
      const names = Array.from({ length: parallel }, (_, at) => `${at}`);
      const script = (n) =>
        `${sql(`insert into t values (${n})`)} && ${commit(n, `$(${sql("table t")})`)}`;
      await Promise.all(names.map((n) => run(job(script(n), { sandbox, hooks, ...mergeToHead }))));
      assert.deepEqual([names.map((n) => s.read(n).trim()), await left(s)], [names, []]);
    },
  );

  test(`${name}: one that is never ready, or exits, fails with its log`, options, async (s) => {
    const start = async (script, more) => {
      const web = {
        image: POSTGRES,
        entrypoint: ["sh", "-c"],
        command: [script],
        ready: "false",
        ...more,
      };
      return run(job(commit("a"), { sandbox: await sandboxWith(s, { web }) }));
    };
    const hangs = start("echo still loading; sleep 600", { readyTimeoutMs: 3000 });
    await fails(hangs, "WorktreeError", "'web' was not ready after 3000ms", "still loading");
    await fails(
      start("echo bad config >&2; exit 7"),
      "WorktreeError",
      "exited with code 7",
      "bad config",
    );
    assert.deepEqual([s.log(), await left(s)], [["initial"], []]);
  });
}
