// `interactive()` on pipes.
import assert from "node:assert/strict";
import { interactive } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { hostAndDocker } from "../support/sandboxes/docker.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { runScript, startScript } from "../support/script.mjs";
import { commit, shellAgent } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

// Sessions take over stdio, so each runs in a script of its own.
const session = ({ interactive, job, sandboxFrom }, { script, options, extra }) =>
  interactive(job(script, { sandbox: sandboxFrom(options), ...extra }));

for (const { where, needs, options } of hostAndDocker) {
  test(`${where}: pipes pass through, and a failed session still merges`, { needs }, async (s) => {
    const script = `[ -t 0 ] || echo "got $1: $(cat)"; echo complaint >&2; ${commit("a")}; exit 3`;
    const data = { script, options: options(s), extra: mergeToHead };
    const { value, stdout, stderr } = await runScript(s, session, data, { input: "piped é" });

    assert.deepEqual(value, {
      runId: value.runId,
      commits: [{ sha: s.git("rev-parse", "HEAD") }],
      branch: "main",
      exitCode: 3,
    });
    assertIncludes(stdout, "got work: piped é\n");
    assertIncludes(stderr, "complaint\n");
    assertExcludes(stdout, "complaint");
    assert.deepEqual([s.log(), s.leftovers()], [["initial", "a"], NO_LEFTOVERS]);
  });

  test(`${where}: the script reads the rest of a pipe afterwards`, { needs }, async (s) => {
    const node = startScript(
      s,
      async ({ interactive, job, sandboxFrom }, { options, over }) => {
        await interactive(job("true", { sandbox: sandboxFrom(options) }));
        (await import("node:fs")).writeFileSync(over, "");
        return (await import("node:stream/consumers")).text(process.stdin);
      },
      { options: options(s), over: s.file("over") },
    );
    await s.appears(s.file("over"), node.succeeded);
    node.child.stdin.end("for the script");
    assert.equal((await node.succeeded).value, "for the script");
  });

  test(`${where}: only a real sandbox skips permission prompts`, { needs }, async (s) => {
    const { value } = await runScript(
      s,
      async ({ interactive, createSandbox, createWorktree, ...tools }, { options }) => {
        const seen = [];
        const agent = tools.shellAgent("", {
          env: { CODE: "9" },
          buildInteractiveArgs({ dangerouslySkipPermissions }) {
            seen.push(dangerouslySkipPermissions);
            return ["sh", "-c", "exit $CODE"];
          },
        });
        const call = { agent, prompt: "hi", ...(options && { sandbox: tools.docker(options) }) };
        const sandbox = await createSandbox({ branch: "a", sandbox: tools.sandboxFrom(options) });
        const worktree = await createWorktree(tools.onBranch("b"));
        for (const start of [interactive, sandbox.interactive, worktree.interactive]) {
          seen.push((await start(call)).exitCode);
        }
        await Promise.all([sandbox.close(), worktree.close()]);
        return seen;
      },
      { options: options(s) },
    );
    const skips = where === "docker";
    assert.deepEqual(value, [skips, 9, skips, 9, skips, 9]);
  });
}

test("a session's branch starts at baseBranch", async (s) => {
  s.git("branch", "base");
  s.commit("later");
  const extra = onBranch("work", "base");
  await runScript(s, session, { script: commit("a"), extra });
  assert.deepEqual(s.log("work"), ["initial", "a"]);
});

test("a session killed by a signal does not report success", async (s) => {
  assert.equal((await runScript(s, session, { script: "kill -KILL $$" })).value.exitCode, 137);
});

test("a failed merge keeps the session's uncommitted work", async (s) => {
  s.write("same", "mine\n");
  const { value } = await runScript(s, ({ interactive, job, commit, mergeToHead }) =>
    interactive(job(`${commit("same")}; touch draft`, mergeToHead)).catch((error) => [
      error._tag,
      error.preservedWorktreePath,
    ]),
  );
  assert.deepEqual(value, ["SyncError", ...s.worktrees()]);
  assert.ok(s.exists(value[1], "draft"));
});

test("a missing prompt argument on closed stdin rejects", async (s) => {
  const { value } = await runScript(
    s,
    ({ interactive, job }, { promptFile }) =>
      interactive(job("touch ran", { promptFile })).catch((error) => error.message),
    { promptFile: s.write(s.file("prompt.md"), "{{TOPIC}}") },
  );
  assertIncludes(value, "TOPIC");
  assert.equal(s.exists("ran"), false);
});

test("a custom provider's interactiveExec gets the process's own streams", async (s) => {
  const { value } = await runScript(s, async ({ interactive, job, bindMountProvider }) => {
    let given;
    const { provider } = bindMountProvider(() => ({
      async interactiveExec(argv, options) {
        const own = ["stdin", "stdout", "stderr"].every((name) => options[name] === process[name]);
        given = { argv, own, cwd: options.cwd };
        return { exitCode: 4 };
      },
    }));
    const { exitCode } = await interactive(job("script", { sandbox: provider }));
    const without = await interactive(job("", { sandbox: bindMountProvider().provider })).catch(
      String,
    );
    return { session: { ...given, exitCode }, without };
  });
  const argv = ["sh", "-c", "script", "agent", "work"];
  assert.deepEqual(value.session, { argv, own: true, cwd: s.repo, exitCode: 4 });
  assertIncludes(value.without, "does not support interactiveExec");
});

test("an agent without an interactive mode is refused", async () => {
  const agent = shellAgent("true", { buildInteractiveArgs: undefined });
  await assert.rejects(interactive(job("", { agent })), /does not support buildInteractiveArgs/);
});

test("a program that isn't installed is named", async (s) => {
  const { value } = await runScript(s, ({ interactive, shellAgent }) => {
    const agent = shellAgent("", { buildInteractiveArgs: () => ["no-such-agent"] });
    return interactive({ agent }).catch((error) => error.message);
  });
  assertIncludes(value, "no-such-agent");
});
