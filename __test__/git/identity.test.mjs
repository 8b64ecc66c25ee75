// The git identity that a sandbox's commits get.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { run } from "@ai-hero/sandcastle";
import { lines } from "../support/assertions.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

const author = (s) => s.git("log", "-1", "--format=%an <%ae>");

/** Moves the identity from the repository's config to the user's. */
function useGlobalIdentity(s, name) {
  s.git("config", "--remove-section", "user");
  s.git("config", "--global", "user.name", name);
  s.git("config", "--global", "user.email", "global@example.com");
}

test("a run on the host writes nothing in the user's home or the repo's config", async (s) => {
  s.git("config", "user.name", "$(touch ran)");
  const before = s.read(".git/config");
  await run(job(commit("a"), mergeToHead));
  assert.deepEqual([readdirSync(s.home), s.read(".git/config")], [[], before]);
  assert.deepEqual([author(s), s.leftovers()], ["$(touch ran) <user@example.com>", NO_LEFTOVERS]);
});

for (const { where, needs, options } of hostAndDocker) {
  const main = ({ run, job, commit, sandboxFrom }, { options, hooks }) =>
    run(job(commit("a"), { sandbox: sandboxFrom(options), hooks }));

  test(`${where}: the user's global identity is used as it is`, { needs }, async (s) => {
    useGlobalIdentity(s, `Zoë "Z" O'Neil $HOME #1`);
    const before = s.read(s.home, ".gitconfig");
    await runScript(s, main, { options: options(s) });
    assert.equal(author(s), `Zoë "Z" O'Neil $HOME #1 <global@example.com>`);
    assert.equal(s.read(s.home, ".gitconfig"), before);
  });

  test(`${where}: a hook's global identity wins`, { needs }, async (s) => {
    useGlobalIdentity(s, "User");
    const hooks = {
      sandbox: { onSandboxReady: [{ command: "git config --global user.name Bot" }] },
    };
    await runScript(s, main, { options: options(s), hooks });
    assert.equal(author(s), "Bot <global@example.com>");
  });
}

test("a custom provider gets the identity and safe.directory through exec", async (s) => {
  s.git("config", "user.name", "$(touch ran) O'Neil");
  const script = "git config --global user.name; git config --global safe.directory";
  const done = await run(job(script, { sandbox: bindMountProvider().provider }));
  assert.deepEqual([lines(done.stdout), s.status()], [["$(touch ran) O'Neil", s.repo], []]);
});
