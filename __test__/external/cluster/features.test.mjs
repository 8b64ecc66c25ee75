// Hooks, sessions, dialogues, history, `verify` and `interactive()` in a pod.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createSandbox, createWorktree, run } from "@ai-hero/sandcastle";
import { defineInteractiveAgentTask, defineWorkflow } from "@ai-hero/sandcastle/workflow";
import { assertExcludes, fails, lines, rejection, until } from "../../support/assertions.mjs";
import { fakeAcp } from "../../support/fake-acp/provider.mjs";
import { claudePath, fakeClaude } from "../../support/fake-claude/provider.mjs";
import { job, mergeToHead, onBranch, sandboxJob, verified } from "../../support/jobs.mjs";
import {
  clusterFile,
  flakyNamespace,
  hangingProcess,
  newNamespace,
  withCluster,
} from "../../support/sandboxes/cluster.mjs";
import { NO_LEFTOVERS } from "../../support/scratch.mjs";
import { runScript, startScript } from "../../support/script.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { needsTmux, startInTerminal } from "../../support/terminal.mjs";
import { test } from "../../support/test.mjs";
import { answerTo, asks, byTurn, checkpoint, completes } from "../../support/workflows.mjs";

test("hooks, copies and variables arrive, and the pod holds no secret", withCluster, async (s) => {
  const { sandbox, pods } = await newNamespace(s);
  s.write("local.env", "copied\n");
  s.write(".sandcastle/.env", "FROM_FILE=secret-one");
  const box = await s.open(
    createSandbox({
      branch: "work",
      sandbox: sandbox({ env: { OWN: "secret-two" } }),
      copyToWorktree: ["local.env"],
      hooks: { sandbox: { onSandboxReady: [{ command: "echo hooked >~/hook" }] } },
    }),
  );
  const { stdout } = await box.exec(
    "echo $FROM_FILE $OWN $(cat local.env ~/hook); ls /var/run/secrets",
  );
  assert.equal(stdout, "secret-one secret-two copied hooked\n");
  const search = `grep -rlas 'secret[-]' /proc/[0-9]*/cmdline /tmp/.sandcastle-jobs/*.in* /dev/shm`;
  assert.equal((await box.exec(search)).stdout, "");
  const [pod] = await pods();
  const requests = lines(s.read(clusterFile("audit.jsonl")));
  const urls = requests.filter((request) => request.includes(`${pod.metadata.name}/exec?`));
  assert.notEqual(urls.length, 0);
  assertExcludes(JSON.stringify([pod, urls]), "secret-one", "secret-two", "hooked");
  assert.equal(pod.metadata.labels["app.kubernetes.io/managed-by"], "sandcastle");

  const { commits } = await box.run(sandboxJob(`rm local.env; ${commit("a")}`));
  assert.deepEqual(s.subjects(commits), ["a"]);
  await box.close();
  assert.deepEqual(await pods(), []);
});

test("an abort and a timeout kill the agent, and keep its commits", withCluster, async (s) => {
  const { sandbox } = await newNamespace(s);
  const box = await s.open(createSandbox({ branch: "work", sandbox: sandbox() }));
  const [first, second, controller] = [
    hangingProcess(s, "a"),
    hangingProcess(s, "b"),
    new AbortController(),
  ];
  const running = box.run(
    sandboxJob(`${commit("a")}; ${first.hang}`, { signal: controller.signal }),
  );
  await first.started(running);
  assert.ok(first.isAlive());
  controller.abort("mine");
  assert.deepEqual([await rejection(running), first.isAlive()], ["mine", false]);

  const idle = box.run(
    sandboxJob(`${commit("b")}; echo; ${second.hang}`, { idleTimeoutSeconds: 4 }),
  );
  await fails(idle, "AgentIdleTimeoutError");
  assert.deepEqual([second.isAlive(), s.log("work")], [false, ["initial", "a", "b"]]);
});

test("a session moves from pod to pod", withCluster, async (s) => {
  const sandbox = (await newNamespace(s)).sandbox({ env: claudePath(s) });
  const tree = await s.open(createWorktree(onBranch("work")));
  const first = await tree.run({
    agent: fakeClaude(s, 'echo "$TURN:$(cat)"'),
    sandbox,
    prompt: "a",
  });
  assert.deepEqual([first.stdout, (await first.resume("b")).stdout], ["1:a", "2:b"]);
});

test("a dialogue holds no pod while it waits, and resumes in a new one", withCluster, async (s) => {
  const { sandbox, pods } = await newNamespace(s);
  const script = byTurn(
    `${commit("one")}; echo draft >notes; ${asks("Sure?")}`,
    `${commit("two", "$(cat notes)")}; ${completes("built")}`,
  );
  const agentTask = defineInteractiveAgentTask({
    key: "talk",
    repository: ".",
    agent: fakeClaude(s, script),
    brief: "Build it",
    actors: ["ada"],
    sandboxProvider: sandbox({ env: claudePath(s) }),
  });
  const start = (more) => defineWorkflow("flow", [agentTask]).start({ checkpoint, ...more });
  const open = await start();
  assert.deepEqual([open.status, await pods()], ["waiting-input", []]);
  const { output, branch } = (await start({ answers: [answerTo(open, "Yes")] })).value(agentTask);
  assert.deepEqual([output, s.log(branch)], ["built", ["initial", "one", "two"]]);
  assert.deepEqual([s.git("show", `${branch}:two`), await pods()], ["draft", []]);
});

/** Adds `count` commits to main, each of which replaces the file `n`. */
function addCommits(s, count) {
  const one = (n) => `commit refs/heads/main
committer A <a@example.com> ${1_700_000_000 + n} +0000
data <<END\n${n}\nEND\n${n === 1 ? "from refs/heads/main^0\n" : ""}M 644 inline n\ndata <<END\n${n}\nEND\n`;
  const input = Array.from({ length: count }, (_, at) => one(at + 1)).join("");
  execFileSync("git", ["fast-import", "--quiet"], { input });
  s.git("reset", "-q", "--hard");
}

function sideBranch(s, name, from) {
  s.git("switch", "-qc", name, from);
  const tip = s.commit(name);
  s.git("switch", "-q", "main");
  return tip;
}

test(
  "a pod gets recent history, and only the branches that the prompt names",
  withCluster,
  async (s) => {
    const { sandbox } = await newNamespace(s);
    addCommits(s, 150);
    const unrelated = sideBranch(s, "unrelated", "main");
    sideBranch(s, "ancient", "main~140");
    s.git("tag", "-am", "v1", "v1", "main~2");
    const box = await s.open(createSandbox({ branch: "work", sandbox: sandbox() }));
    const survey = `git rev-list --count HEAD; git describe --abbrev=0; git branch --format='%(refname)'
    git cat-file -t ${unrelated}; git cat-file -t ${s.git("rev-parse", "main~120:n")}
    git fsck --no-dangling 2>&1`;
    const seen = lines((await box.exec(survey)).stdout);
    assert.deepEqual(seen, ["101", "v1", "refs/heads/main", "refs/heads/work"]);

    sideBranch(s, "later", "main~1");
    s.commit("moved");
    const prompt =
      "Merge later.\n!`git diff --name-only HEAD {{TARGET_BRANCH}}`\n!`git show ancient:n`";
    const script =
      "cat; git merge -q --no-edit later && git merge -q --no-edit ancient && git fsck >&2";
    const { stdout } = await box.run(
      sandboxJob(script, { promptFile: s.write(s.file("prompt"), prompt) }),
    );
    assert.deepEqual(lines(stdout), ["Merge later.", "moved", "10"]);
    assert.ok(["later", "ancient"].every((subject) => s.log("work").includes(subject)));
    assert.deepEqual(s.branches(), ["ancient", "later", "main", "unrelated", "work"]);

    const whole = "git rev-list --count main; git log -1 --format=%s origin/unrelated";
    const full = await run(job(whole, { sandbox: sandbox({ fullHistory: true }) }));
    assert.deepEqual(lines(full.stdout), ["152", "unrelated"]);
  },
);

test("verify sees the target's latest commits, however old their base", withCluster, async (s) => {
  const { sandbox } = await newNamespace(s);
  addCommits(s, 150);
  const gate = s.gate();
  const verify = { command: "test -f mine -a -f ancient" };
  const running = run(
    job(`${commit("mine")}; ${gate.wait}`, { sandbox: sandbox(), verify, ...mergeToHead }),
  );
  await gate.reached(running);
  sideBranch(s, "ancient", "main~140");
  s.git("merge", "-q", "--no-edit", "ancient");
  s.git("branch", "-d", "ancient");
  gate.open();
  await running;
  assert.deepEqual([s.read("mine"), s.leftovers()], ["mine\n", NO_LEFTOVERS]);
});

async function session({ interactive, job }, { script, options, entry }) {
  const { kubernetes } = await import(entry);
  const sandbox = kubernetes({ ...options, env: { WORD: "variable" } });
  return interactive(job(script, { sandbox })).then(({ exitCode }) => exitCode, String);
}

const inTerminal = { ...withCluster, needs: [...withCluster.needs, needsTmux] };

test("interactive() has a terminal that follows the window", inTerminal, async (s) => {
  const { data } = await newNamespace(s);
  const script = `echo "$WORD $(stty size)"; until [ "$(stty size)" = "20 70" ]; do sleep 0.03; done
    echo resized; read name; ${commit("$name")}; trap 'exit 7' INT; echo waiting; sleep 60`;
  const terminal = startInTerminal(s, session, data(script));
  await terminal.shows("variable 31 101");
  terminal.resize(70, 20);
  await terminal.shows("resized");
  terminal.type("typed\r");
  await terminal.shows("waiting");
  terminal.press("C-c");
  assert.deepEqual(await terminal.ended(), { code: 0, restored: true, value: 7 });
  assert.deepEqual(s.log(), ["initial", "typed"]);
});

test("interactive() on a pipe sees the end of its input", withCluster, async (s) => {
  const data = (await newNamespace(s)).data("cat; exit 3");
  const { stdout, value } = await runScript(s, session, data, { input: "piped in" });
  assert.deepEqual([stdout.includes("piped in"), value], [true, 3]);
});

test("a session whose connection breaks fails, and keeps its commits", inTerminal, async (s) => {
  const [{ proxy, data }, agent] = [await flakyNamespace(s), hangingProcess(s)];
  const script = `${commit("mine")}; ${agent.hang}`;
  const terminal = startInTerminal(s, session, data(script));
  await agent.started();
  proxy.drop();
  const { value, restored } = await terminal.ended();
  assert.match(value, /connection to pod .* was lost/);
  assert.deepEqual([restored, agent.isAlive()], [true, false]);
  assert.deepEqual(s.log(s.branches("sandcastle")[0]), ["initial", "mine"]);
});

test(
  "a session that exits with 0 because its connection broke has failed",
  withCluster,
  async (s) => {
    const { proxy, data } = await flakyNamespace(s);
    const script = startScript(s, session, data("echo reading; cat"));
    await until("the session", () => script.text.stdout.includes("reading"));
    proxy.drop();
    assert.match((await script.succeeded).value, /connection to pod .* was lost/);
  },
);

test("a hook's cache goes from one pod to the next", withCluster, async (s) => {
  const { sandbox } = await newNamespace(s);
  s.commit(".gitignore", "deps\n");
  const cache = { key: "README.md", paths: "deps" };
  const onSandboxReady = [{ command: "mkdir deps; cat /etc/hostname >deps/made-by", cache }];
  const options = { sandbox: sandbox(), hooks: { sandbox: { onSandboxReady } } };
  const hosts = async () =>
    lines((await run(job("cat deps/made-by /etc/hostname", options))).stdout);
  const [[maker, first], [stillMaker, second]] = [await hosts(), await hosts()];
  assert.deepEqual([maker, stillMaker], [first, first]);
  assert.notEqual(second, first);
});

test("an ACP agent commits, and its session moves to the next pod", withCluster, async (s) => {
  const { sandbox } = await newNamespace(s);
  const agent = fakeAcp(s, { work: [{ shell: commit("a") }], recall: [{ say: "HISTORY" }] });
  const first = await run(job("", { agent, sandbox: sandbox() }));
  assert.equal((await first.resume("recall")).stdout.trim(), '"work"\n"recall"');
  assert.deepEqual(s.log(), ["initial", "a"]);
});

test("two pods are checked at once, the second on top of the first", withCluster, async (s) => {
  const { sandbox } = await newNamespace(s);
  const start = async (name) => {
    const gate = s.gate(name);
    const check = verified(`ls >>${s.file(`${name}.seen`)}; ${gate.wait}`, { concurrency: 2 });
    const done = run(job(commit(name), { sandbox: sandbox(), ...check }));
    await gate.reached(done);
    return { ...gate, done };
  };
  const runs = [await start("a"), await start("b")];
  for (const waiting of runs) waiting.open();
  await Promise.all(runs.map(({ done }) => done));
  assert.deepEqual(lines(s.read(s.file("b.seen"))), ["README.md", "a", "b"]);
  assert.deepEqual([s.read("a"), s.read("b")], ["a\n", "b\n"]);
});
