// Dialogues: their worktree, transcript, errors and `bootstrap`.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import {
  AgentError,
  claudeCode,
  claudeHostSessionPath,
  createSandbox,
  noSandbox,
} from "@ai-hero/sandcastle";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
import { defineInteractiveAgentTask, defineWorkflow } from "@ai-hero/sandcastle/workflow";
import { assertExcludes, assertIncludes, lines } from "../support/assertions.mjs";
import { claudePath, fakeClaude } from "../support/fake-claude/provider.mjs";
import { processTree } from "../support/process-tree.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, containers, needsEngine, withEngine } from "../support/sandboxes/docker.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { needsPodman, podmanSandbox } from "../support/sandboxes/podman.mjs";
import { commit, count, quote } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";
import {
  answerTo,
  asks,
  block,
  byTurn,
  checkpoint,
  checkpointFile,
  completes,
  promptsIn,
  retrying,
} from "../support/workflows.mjs";

function dialogue(s, script, options) {
  const task = defineInteractiveAgentTask({
    key: "talk",
    repository: ".",
    agent: options?.agent ?? fakeClaude(s, script),
    brief: "Build it",
    actors: ["ada"],
    sandboxProvider: noSandbox(),
    ...options,
  });
  const start = (more) => defineWorkflow("flow", [task]).start({ checkpoint, ...more });
  const answer = (open, value, more) => start({ answers: [answerTo(open, value)], ...more });
  return { task, start, answer, retry: () => start({ checkpoint: retrying }) };
}

const stateOf = ({ tasks }) => tasks[0].interaction.state;
const transcripts = (dir) =>
  readdirSync(dir, { recursive: true }).filter((name) => name.endsWith(".jsonl"));
const oneQuestion = byTurn(asks("Sure?"), completes(1));

for (const { where, needs, provider } of [
  { where: "the host", provider: () => noSandbox() },
  { where: "docker", needs: [needsEngine], provider: (s) => container(s, { env: claudePath(s) }) },
  {
    where: "bwrap",
    needs: [needsBwrap],
    provider: (s) => bwrap({ mounts: [{ hostPath: s.shared, sandboxPath: s.shared }] }),
  },
  { where: "an isolated sandbox", provider: () => isolatedProvider().provider },
]) {
  test(`${where}: a dialogue keeps its branch, files and conversation, and a replay is rewound`, {
    needs,
  }, async (s) => {
    const script = byTurn(
      `${commit("one")}; echo draft >notes; ${asks("Colour?", { choices: ["red"], extra: 1 })}`,
      `${count(s.file("tries"))}; [ $n = 1 ] && exit 1; ${asks("Name?")}`,
      `${commit("two", "$(cat notes)")}; ${completes({ ok: null })}`,
    );
    const { task, start, answer, retry } = dialogue(s, script, {
      sandboxProvider: provider(s),
    });
    const open = await start();
    const { id, requestedAt, ...request } = open.inputRequests[0];
    assert.deepEqual(request, {
      executionId: open.executionId,
      key: "talk",
      question: "Colour?",
      choices: ["red"],
    });
    if (where === "docker") assert.deepEqual(containers(s), []);

    const [failure] = (await answer(open, "red")).errors;
    assert.ok(failure instanceof AgentError && failure.code === "process");
    const literal = "{{SOURCE_BRANCH}} !`touch x` $(id)\n";
    const result = await answer(await retry(), literal);
    result.unwrap();

    const { output, turns, branch, directory, conversation } = result.value(task);
    const digest = createHash("sha256")
      .update(JSON.stringify([open.executionId, "talk"]))
      .digest("hex");
    assert.deepEqual(
      [output, turns, branch],
      [{ ok: null }, 3, `sandcastle/interactive-${digest.slice(0, 24)}`],
    );
    assert.deepEqual(failure.recovery, { branch, directory, conversation });
    assert.deepEqual(
      [s.log(branch), s.read(directory, "two")],
      [["initial", "one", "two"], "draft\n"],
    );
    assert.deepEqual([s.log(), s.status(), s.worktrees()], [["initial"], [], [directory]]);
    const prompts = transcripts(s.home).map((name) => promptsIn(s.read(s.home, name)));
    assert.deepEqual(prompts, [["Build it", '"red"', JSON.stringify(literal)]]);
    assert.deepEqual(result.usage, {
      attempts: 4,
      tokens: { input: 800, cached: 12000, cacheCreated: 80, output: 16 },
    });
  });
}

for (const [name, need, provider] of [
  ["docker", needsEngine, container],
  ["podman", needsPodman, podmanSandbox],
]) {
  test(`${name}: the journal is hidden from the agent, and holds none of the host's secrets`, {
    needs: [need],
  }, async (s) => {
    process.env.DOCKER_CUSTOM_HEADERS = "X-Token=hush-hush";
    const look = `cat "$(git rev-parse --git-common-dir)"/sandcastle/journals/* >${s.file("seen")}`;
    const sandboxProvider = provider(s, { env: claudePath(s) });
    const [gate, folder] = [s.gate(), join(s.repo, ".git/sandcastle/journals")];
    const turn = dialogue(s, `${look}; ${gate.wait}; ${completes(1)}`, { sandboxProvider }).start();
    await gate.reached(turn);
    const journals = readdirSync(folder)
      .map((name) => s.read(folder, name))
      .join("");
    gate.open();
    (await turn).unwrap();
    assert.equal(s.read(s.file("seen")), "");
    assertIncludes(journals, '"container":');
    assertExcludes(journals, "hush-hush");
  });
}

test("a clean worktree stays, with its ignored files, and never follows origin", async (s) => {
  s.commit(".gitignore", "cache\n");
  const { task, start, answer } = dialogue(
    s,
    byTurn(`echo kept >cache; ${asks("Sure?")}`, completes(1)),
  );
  const open = await start();
  const origin = join(s.root, "origin.git");
  s.git("init", "-q", "--bare", origin);
  s.git("remote", "add", "origin", origin);
  s.commit("ahead");
  s.git("push", "-q", "origin", `HEAD:refs/heads/${stateOf(open).branch}`);
  const { directory, branch } = (await answer(open, "Yes")).value(task);
  assert.deepEqual(
    [s.read(directory, "cache"), s.log(branch)],
    ["kept\n", ["initial", ".gitignore"]],
  );
});

test("a worktree that is missing, on another branch or in use is refused until that is fixed", async (s) => {
  const { start, answer, retry } = dialogue(s, oneQuestion);
  const open = await start();
  const { directory, branch } = stateOf(open);
  const codeOf = async (result) => (await result).errors[0].code;

  renameSync(directory, `${directory}.away`);
  assert.deepEqual([await codeOf(answer(open, "Yes")), s.exists(directory)], ["workspace", false]);
  renameSync(`${directory}.away`, directory);

  s.git("-C", directory, "switch", "-qc", "elsewhere");
  assert.equal(await codeOf(retry()), "configuration");
  s.git("-C", directory, "switch", "-q", branch);

  s.write(join(directory, "dirt"), "");
  const rival = await s.open(createSandbox({ branch, sandbox: noSandbox() }));
  assert.equal(await codeOf(retry()), "conflict");
  await rival.close();
  assert.equal((await retry()).status, "done");
});

test("the checkpoint is in the repository, and is only for the same dialogue", async (s) => {
  const relative = dialogue(s, oneQuestion);
  process.chdir(s.shared);
  await relative.start();
  assert.ok(s.exists(checkpointFile(s.repo)));
  const changes = [
    { brief: "Other" },
    { maxTurns: 3 },
    { agent: claudeCode("other") },
    { conversationHome: "." },
  ];
  for (const change of changes) {
    await assert.rejects(
      dialogue(s, oneQuestion, { repository: s.repo, ...change }).start(),
      /incompatible/,
    );
  }
  await assert.rejects(relative.start({ checkpoint: undefined }), { code: "configuration" });
  await assert.rejects(dialogue(s, "", { repository: "missing" }).start(), {
    code: "configuration",
  });
});

test("an invalid block gets one repair, which does not count as a turn", async (s) => {
  const fenced = `<interaction>\n\`\`\`json\n{"kind":"completed","output":2}\n\`\`\`\n</interaction>`;
  const last = `echo ${quote(`${block({ kind: "completed", output: 1 })} ${fenced}`)}`;
  const { task, start } = dialogue(s, byTurn(asks("?", { choices: [] }), last), {
    maxTurns: 1,
  });
  const { output, turns } = (await start()).value(task);
  assert.deepEqual([output, turns], [2, 1]);

  const mute = await dialogue(s, `${count(s.file("tries"))}; echo Hello`).start({
    checkpoint: { runId: "mute" },
  });
  assert.deepEqual([mute.errors[0].code, s.read(s.file("tries"))], ["response", "\n\n"]);
});

test("a question on the last turn fails, and a replay gets no extra turn", async (s) => {
  const { start, answer, retry } = dialogue(s, `${count(s.file("turns"))}; ${asks("More?")}`, {
    maxTurns: 2,
  });
  const result = await answer(await start(), "Yes");
  assert.deepEqual([result.status, result.inputRequests], ["failed", []]);
  assert.match(result.errors[0].message, /question on its last turn/);
  assert.deepEqual(
    [(await retry()).errors[0].code, s.read(s.file("turns"))],
    ["configuration", "\n\n"],
  );
});

test("a turn that times out or is aborted leaves no agent running", async (s) => {
  const agent = processTree(s);
  const controller = new AbortController();
  const running = dialogue(s, agent.hang).start({ signal: controller.signal });
  await agent.started(running);
  controller.abort();
  assert.deepEqual(
    [(await running).status, agent.aliveOnHost(), s.worktrees().length],
    ["cancelled", [], 1],
  );

  const slow = await dialogue(s, "sleep 300", { timeoutMs: 50 }).start({
    checkpoint: { runId: "slow" },
  });
  assert.deepEqual([slow.status, slow.errors[0].code], ["failed", "timeout"]);
});

test("a usage limit, a sandbox that won't start and a lost transcript each have their code", async (s) => {
  const lossy = isolatedProvider((handle) => ({
    copyFileOut: (from, to) =>
      from.endsWith(".jsonl") ? Promise.reject(new Error("Lost")) : handle.copyFileOut(from, to),
  }));
  for (const [code, script, sandboxProvider] of [
    ["quota", "echo 'Claude AI usage limit reached' >&2; exit 1", noSandbox()],
    ["provider", "", bindMountProvider(() => assert.fail("No room")).provider],
    ["configuration", asks("Sure?"), lossy.provider],
  ]) {
    const { errors } = await dialogue(s, script, { sandboxProvider }).start({
      checkpoint: { runId: code },
    });
    assert.equal(errors[0].code, code, errors[0].message);
  }
});

test("conversationHome is where transcripts are kept", async (s) => {
  const conversationHome = s.file("talks");
  const { task, start, answer } = dialogue(s, oneQuestion, {
    conversationHome,
    sandboxProvider: bindMountProvider().provider,
  });
  const { conversation } = (await answer(await start(), "Yes")).value(task);
  const file = claudeHostSessionPath(
    s.repo,
    conversation,
    join(conversationHome, ".claude/projects"),
  );
  assert.deepEqual([promptsIn(s.read(file)), readdirSync(s.home)], [["Build it", '"Yes"'], []]);
});

test("a transcript that the agent's CLI has deleted is restored", async (s) => {
  const conversationHome = s.file("talks");
  const { start, answer, retry } = dialogue(s, oneQuestion, { conversationHome });
  const open = await start();
  rmSync(join(s.home, ".claude"), { recursive: true });
  renameSync(conversationHome, `${conversationHome}.away`);
  assert.equal((await answer(open, "Yes")).errors[0].code, "session");
  renameSync(`${conversationHome}.away`, conversationHome);
  assert.equal((await retry()).status, "done");
});

/** An agent whose CLI is not on PATH, and a fake `npm` that records its arguments and installs it. */
function uninstalled(s) {
  const agent = fakeClaude(s, oneQuestion);
  renameSync(join(s.bin, "claude"), s.file("cli"));
  const log = s.write(s.file("npm.log"), "", 0o666);
  const install = `echo "$(id -u) $*" >>${log}; mkdir -p "$4/bin" && cp ${s.file("cli")} "$4/bin/claude"`;
  s.program("npm", install);
  return { agent, installs: () => lines(s.read(log)) };
}

test("bootstrap installs a missing CLI in each container, as its user", withEngine, async (s) => {
  const { agent, installs } = uninstalled(s);
  const options = { agent, sandboxProvider: container(s, { env: claudePath(s) }) };
  const { start, answer } = dialogue(s, "", options);
  (await answer(await start(), "Yes")).unwrap();
  const line = `${process.getuid()} install --global --prefix /home/agent/.local --no-audit --no-fund --allow-scripts=@anthropic-ai/claude-code @anthropic-ai/claude-code@2.1.358`;
  assert.deepEqual(installs(), [line, line]);
});

test("bootstrap installs in an isolated sandbox unless it is off, and says why it could not", async (s) => {
  const { agent, installs } = uninstalled(s);
  process.env.PATH = `${s.bin}:${s.file("node")}:/usr/bin:/bin`;
  s.write(s.file("node/node"), `#!/bin/sh\nexec ${quote(process.execPath)} "$@"\n`, 0o755);
  const start = (runId, options) =>
    dialogue(s, "", { agent, sandboxProvider: isolatedProvider().provider, ...options }).start({
      checkpoint: { runId },
    });
  assert.equal((await start("on")).status, "waiting-input");
  assertExcludes((await start("off", { bootstrap: false })).errors[0].message, "bootstrap");
  assert.equal(installs().length, 1);
  s.program("npm", "echo offline; exit 1");
  assertIncludes(
    (await start("broken")).errors[0].message,
    "bootstrap could not install `claude`",
    "offline",
  );
});

test("with egress, no command of a turn has the agent's key", withEngine, async (s) => {
  const [key, log] = ["sk-ant-api03-the-real-key", s.write(s.file("env.log"), "", 0o666)];
  s.write(join(s.bin, "sh"), `#!/bin/sh\nenv >>${log}; exec /bin/sh "$@"\n`, 0o755);
  const agent = fakeClaude(s, oneQuestion, { env: { ANTHROPIC_API_KEY: key } });
  const sandboxProvider = container(s, { env: claudePath(s) });
  const { start, answer } = dialogue(s, "", { agent, sandboxProvider, egress: {} });
  (await answer(await start(), "Yes")).unwrap();
  assertIncludes(s.read(log), "sk-ant-api03-sandcastle");
  assertExcludes(s.read(log), key);
});

test("bootstrap never installs on the host", { needs: [needsBwrap] }, async (s) => {
  const { agent, installs } = uninstalled(s);
  const env = { PATH: `${s.bin}:/usr/bin:/bin` };
  const mounts = [{ hostPath: s.shared, sandboxPath: s.shared }];
  for (const provider of [noSandbox(), bwrap({ mounts }), bindMountProvider().provider]) {
    const { start } = dialogue(s, "", { agent, sandboxProvider: { ...provider, env } });
    assertIncludes(
      (await start({ checkpoint: { runId: provider.name } })).errors[0].message,
      "code 127",
    );
  }
  assert.deepEqual(installs(), []);
});
