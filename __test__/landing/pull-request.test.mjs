// run({ pullRequest }), with a forge of the user's own.
import assert from "node:assert/strict";
import { assertIncludes } from "../support/assertions.mjs";
import { addRemote } from "../support/backlog.mjs";
import { on, recorded, startRun } from "../support/history.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

function memoryForge() {
  const pulls = [];
  const createPullRequest = (request) => {
    pulls.push({
      ...request,
      number: pulls.length + 1,
      url: `https://forge.example/${pulls.length + 1}`,
    });
    return pulls.at(-1);
  };
  return {
    pulls,
    createPullRequest,
    findPullRequest: ({ branch }) => pulls.find((it) => it.branch === branch),
  };
}

const publish = (s, script, forge, options) =>
  startRun(s, script, { ...on("fix"), pullRequest: { forge, body: "Mine" }, ...options });

test("the branch is pushed, and a later run finds its pull request", async (s) => {
  const [remote, forge] = [addRemote(s), memoryForge()];
  assert.equal((await publish(s, "true", forge)).pullRequest, undefined);
  const link = { number: 1, url: "https://forge.example/1" };
  for (const name of ["a", "b"]) {
    const { pullRequest, runId } = await publish(s, `${commit(name)}; echo I did it`, forge);
    assert.deepEqual([pullRequest, (await recorded(s, runId)).pullRequest], [link, link]);
  }
  assert.deepEqual(
    [forge.pulls.map(({ title }) => title), remote.log("fix")],
    [["a"], ["a", "b", "initial"]],
  );
  assertIncludes(forge.pulls[0].body, "Mine", "I did it", "No check was run");
});

test("someone else's commits are never pushed over", async (s) => {
  const [remote, forge, gate] = [addRemote(s), memoryForge(), s.gate()];
  await publish(s, commit("a"), forge);
  const call = publish(s, `${gate.wait}; ${commit("b")}`, forge);
  await gate.reached();
  remote.push("fix", "theirs");
  gate.open();
  assertIncludes((await call).message, "has commits that yours lacks", "safe on branch 'fix'");
  assert.deepEqual(
    [remote.log("fix"), s.log("fix")],
    [
      ["a", "initial", "theirs"],
      ["initial", "a", "b"],
    ],
  );
});

test("an agent can't redirect the push, or have it run a hook", async (s) => {
  const [remote, other] = [addRemote(s), s.file("other.git")];
  s.git("init", "-q", "--bare", other);
  const hook = s.write(s.file("hooks/pre-push"), `#!/bin/sh\ntouch ${s.file("ran")}`, 0o755);
  const settings = [
    `remote.origin.pushurl ${other}`,
    `url.${other}.insteadOf ${remote.bare}`,
    `url.${other}.pushInsteadOf ${remote.bare}`,
    `core.hooksPath $(dirname ${hook})`,
  ];
  await publish(
    s,
    `${commit("a")}; ${settings.map((it) => `git config ${it}`).join("; ")}`,
    memoryForge(),
  );
  assert.deepEqual(
    [remote.log("fix"), s.git("-C", other, "branch"), s.exists(s.file("ran"))],
    [["a", "initial"], "", false],
  );
});

test("what would keep a pull request from opening is found before any work", async (s) => {
  const attempt = async (options) =>
    (await publish(s, `touch ${s.file("ran")}`, memoryForge(), options)).message;
  assertIncludes(await attempt(), "no remote");
  addRemote(s);
  assertIncludes(await attempt({ branchStrategy: "merge-to-head" }), "needs a named branch");
  assertIncludes(
    await attempt({ pullRequest: { forge: memoryForge(), base: "next" } }),
    "no branch 'next'",
  );
  assertIncludes(await attempt({ pullRequest: true }), "no remote on a forge");
  assert.equal(s.exists(s.file("ran")), false);
});
