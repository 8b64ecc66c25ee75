// The scripts that `init` writes, with one mount added for fakes of the agent, tracker and npm.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import {
  assertExcludes,
  assertIncludes,
  assertInOrder,
  lines,
  until,
} from "../support/assertions.mjs";
import { cliSucceeds } from "../support/cli/confined.mjs";
import { init } from "../support/cli/init.mjs";
import { fakeClaude } from "../support/fake-claude/provider.mjs";
import { installPackages, PACKAGE } from "../support/package.mjs";
import { needsBwrap } from "../support/sandboxes/bwrap.mjs";
import { engine, needsEngine } from "../support/sandboxes/docker.mjs";
import { needsProgram, test } from "../support/test.mjs";

const options = { needs: [needsBwrap, needsProgram("jq")], timeout: 180_000 };

const node = (...args) =>
  new Promise((resolve) => {
    execFile(process.execPath, args, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, output: stdout + stderr }),
    );
  });
const tsx = (...args) => node("--import", import.meta.resolve("tsx"), ...args);

/** Shell that starts each fake. Their state is in the shared folder, which the script mounts. */
const prelude = (s) => `state=${s.shared}; note() { echo "$*" >>$state/log; }`;

/** An issue's title says how the agents treat it. */
const AGENT = `
prompt=$(cat)
head=$(echo "$prompt" | head -n 1); id=$(echo "$head" | sed -n 's/.*ssue \\([^:]*\\):.*/\\1/p')
end() { echo "<promise>$1</promise>"; exit; }
save() { git add -A && git commit -qm "$1"; }
case $head in
"# Context") echo "$prompt" >prompt.txt; git add prompt.txt; git commit -qm blank; end COMPLETE ;;
"# Plan"*) note plan; echo "<plan>{\\"issues\\": [$(echo "$prompt" | sed -n 's/^ *\\("id": .*\\),$/{\\1},/p') {\\"id\\": 999}]}</plan>" ;;
"# Issue"*)
  echo "$prompt" | grep -q "details of $id" || exit 9
  note implement $id
  case $head in
  *blocked) end BLOCKED ;;
  *crash) exit 1 ;;
  *keyless) echo "Invalid API key · Please run /login"; exit 1 ;;
  *sequel) [ -e news ] || exit 9 ;;
  *breaks) echo >BROKEN ;;
  *bug) echo >BROKEN; echo >MENDABLE ;;
  *crowded)
    mkdir $state/busy-$id
    until [ -e $state/met ]; do [ $(ls -d $state/busy-* | wc -l) -lt 2 ] || : >$state/met; sleep 0.03; done
    note at-once $(ls -d $state/busy-* | wc -l); rmdir $state/busy-$id ;;
  esac
  [ -e work-$id ] || { echo >work-$id; save "work $id"; }
  end COMPLETE ;;
"# Review"*)
  echo "$prompt" | grep -q "Coding standards" || exit 9
  note review $id
  case $head in *shoddy) echo "Not <promise>COMPLETE</promise>."; end BLOCKED ;; esac
  echo >review-$id; save "review $id"; end COMPLETE ;;
"# Merge"*)
  note merge $id
  [ ! -e $state/lazy ] || end COMPLETE
  case $head in *stray) echo >stray-$id; save stray; end BLOCKED ;; esac
  $(echo "$prompt" | grep '^ *git merge') >&2
  case $head in *overtaken) : >$state/merged; until [ -e $state/overtaken ]; do sleep 0.03; done ;; esac
  end COMPLETE ;;
*) note repair; [ ! -e MENDABLE ] || { rm BROKEN MENDABLE; save mend; }; echo "I tried." ;;
esac`;

const TRACKER = `
issues() { for f in $state/open-*; do [ ! -e $f ] || cat $f; done; }
[ $1 != issue ] || shift
case $1 in
list)
  # As gh does: the newest first, cut at the limit, and only then filtered.
  for filter; do [ "$last" != --limit ] || limit=$filter; last=$filter; done
  case $* in *sort:created-asc*) order=. ;; *) order=reverse ;; esac
  issues | jq -s "sort_by(.number) | $order | .[:$limit] | $filter" ;;
ready) echo "[$(issues | paste -sd,)]" ;;
view | show) echo "details of $2" ;;
close)
  [ ! -e $state/down ] || { echo "HTTP 503" >&2; exit 1; }
  git cat-file -e main:work-$2 && rm $state/open-$2 && note close $2 ;;
esac`;

const NPM = `
case $1 in install) note "install in $PWD" ;; run) [ ! -e BROKEN ] ;; esac`;

/** A Node project with a scaffold, and open issues with these titles, numbered from 1. */
async function project(s, flags, titles = []) {
  fakeClaude(s, "");
  const programs = { "agent.sh": AGENT, gh: TRACKER, bd: TRACKER, npm: NPM };
  for (const [name, script] of Object.entries(programs)) s.program(name, prelude(s) + script);
  s.commit(".gitignore", "node_modules\n.beads\n");
  s.commit("package.json", '{ "scripts": { "test": "check" } }');
  installPackages(s.repo);
  await init(s, { sandbox: "bwrap", ...flags });
  const mount = JSON.stringify({ hostPath: s.shared, sandboxPath: s.shared });
  const script = s.read(".sandcastle/main.mts").replace("mounts: [{", `mounts: [${mount}, {`);
  s.write(".sandcastle/main.mts", script.replace("= bwrap()", `= bwrap({ mounts: [${mount}] })`));
  fs.appendFileSync(".sandcastle/.env", "CLAUDE_SCRIPT=agent.sh\n");
  s.write(s.file("log"), "");
  titles.forEach((title, at) => {
    const labels = title === "bug" ? [{ name: "bug" }] : [];
    const issue = { number: at + 1, id: at + 1, title, body: "!`exit 1` {{X}}", labels };
    s.write(s.file(`open-${at + 1}`), `${JSON.stringify(issue)}\n`);
  });
  /** Runs the script, and returns what the fakes recorded. */
  return async (expectedCode, ...args) => {
    const { code, output } = await tsx(".sandcastle/main.mts", ...args);
    assert.equal(code, expectedCode, output);
    const log = lines(s.read(s.file("log")));
    s.write(s.file("log"), "");
    assert.ok(!log.includes(`install in ${s.repo}`));
    const installs = log.filter((line) => line.startsWith("install"));
    return { output, installs, steps: log.filter((line) => !installs.includes(line)) };
  };
}

const landed = (s) =>
  lines(s.git("ls-tree", "--name-only", "main")).filter((f) => /-\d|BROKEN/.test(f));

test("blank takes its task from the command line", options, async (s) => {
  const start = await project(s, { template: "blank" });
  const { output, installs } = await start(0, "Paint", "it blue");
  assertIncludes(output, "Commits: 1");
  assertIncludes(s.git("show", "main:prompt.txt"), "Paint it blue");
  assert.deepEqual(installs, []);
});

for (const template of ["blank", "simple-loop"]) {
  test(`${template} fails until a custom tracker is set up`, options, async (s) => {
    const start = await project(s, { template, "issue-tracker": "custom" });
    assertIncludes((await start(1)).output, "No issue tracker configured");
    assert.ok(s.exists(".sandcastle/SETUP_ISSUE_TRACKER.md"));
  });
}

for (const label of ["true", "false"]) {
  test(`the oldest of 150 issues is found, with --create-label=${label}`, options, async (s) => {
    const flags = { template: "simple-loop", "create-label": label };
    const start = await project(s, flags, ["keyless", ...Array(149).fill("fine")]);
    assert.deepEqual((await start(1)).steps, ["implement 1"]);
  });
}

test("simple-loop takes bugs first, and closes only what passed and landed", options, async (s) => {
  const start = await project(s, { template: "simple-loop" }, [
    "blocked",
    "breaks",
    "bug",
    "later",
  ]);
  const { steps, installs } = await start(1);
  assert.deepEqual(steps, [
    "implement 3",
    "repair",
    "close 3",
    "implement 1",
    "implement 2",
    "repair",
    "repair",
  ]);
  assert.deepEqual(landed(s), ["work-3"]);
  assert.notDeepEqual(installs, []);
});

test(
  "sequential-reviewer lands what passed review, and resumes at any step",
  options,
  async (s) => {
    const start = await project(s, { template: "sequential-reviewer" }, ["fine", "shoddy"]);
    s.write(s.file("lazy"), "");
    const first = await start(1);
    assert.deepEqual(first.steps, [
      "implement 1",
      "review 1",
      "merge 1",
      "implement 2",
      "review 2",
    ]);
    assertIncludes(first.output, "sandcastle/issue-1 was not merged", "did not pass review");
    assert.deepEqual(landed(s), []);

    fs.rmSync(s.file("open-2"));
    fs.renameSync(s.file("lazy"), s.file("down"));
    assert.deepEqual((await start(1)).steps, ["merge 1"]);
    fs.rmSync(s.file("down"));
    assert.deepEqual((await start(0)).steps, ["close 1"]);
    assert.deepEqual(landed(s), ["review-1", "work-1"]);
    assert.deepEqual([s.branches(), s.worktrees()], [["main", "sandcastle/issue-2"], []]);
  },
);

test("an empty branch starts afresh, and only a merge of it may land", options, async (s) => {
  const start = await project(s, { template: "sequential-reviewer" }, ["sequel", "stray"]);
  s.git("branch", "sandcastle/issue-1");
  s.commit("news");
  s.git("switch", "-qc", "sandcastle/issue-2");
  s.commit("work-2");
  s.git("branch", "sandcastle/ready-2");
  s.git("switch", "-q", "main");
  await start(1);
  assert.deepEqual(landed(s), ["review-1", "work-1"]);
});

test("under merge.ff=only, branches that have diverged land", options, async (s) => {
  const start = await project(s, { template: "parallel-planner" }, ["fine", "fine", "overtaken"]);
  s.git("config", "merge.ff", "only");
  const running = start(0);
  await until(
    "the last merge",
    () => Promise.race([running, s.exists(s.file("merged"))]),
    options.timeout,
  );
  s.commit("mine");
  s.write(s.file("overtaken"), "");
  const { steps } = await running;
  assert.deepEqual(
    steps.slice(-6),
    [1, 2, 3].flatMap((id) => [`merge ${id}`, `close ${id}`]),
  );
  assert.deepEqual([landed(s), s.branches()], [["work-1", "work-2", "work-3"], ["main"]]);
  assert.deepEqual(s.log().slice(-2), ["mine", "work 3"]);
});

for (const template of ["simple-loop", "sequential-reviewer"]) {
  test(`${template} stops at a refused key`, options, async (s) => {
    const start = await project(s, { template }, ["keyless", "fine"]);
    assert.deepEqual((await start(1)).steps, ["implement 1"]);
  });
}

test("doctor passes once init's steps are done", options, async (s) => {
  s.program("claude", "echo 9.9.9");
  installPackages(s.repo);
  const env = { PATH: process.env.PATH, ANTHROPIC_API_KEY: "key", GH_TOKEN: "" };
  assertExcludes(await init(s, { sandbox: "bwrap" }, { env }), ".sandcastle/.env:");
  const { checks } = JSON.parse(await cliSucceeds(s, ["doctor", "--json"], { env }));
  assert.deepEqual(
    checks.map(({ name, status }) => `${name} ${status}`),
    ["git ok", "repository ok", "sandbox ok", "agent ok", "key ok"],
  );
});

test("parallel-planner picks up an old branch, and caps its agents", options, async (s) => {
  const titles = ["crowded", "crowded", "crowded", "crash", "old"];
  const start = await project(s, { template: "parallel-planner" }, titles);
  s.write(
    ".sandcastle/main.mts",
    s.read(".sandcastle/main.mts").replace("PARALLEL = 3", "PARALLEL = 2"),
  );
  s.git("switch", "-qc", "sandcastle/issue-5");
  s.commit("work-5");
  s.git("switch", "-q", "main");

  const { steps, output } = await start(1);
  assert.deepEqual(steps.slice(0, 4), ["implement 5", "merge 5", "close 5", "plan"]);
  assert.deepEqual(
    steps.slice(-6),
    [1, 2, 3].flatMap((id) => [`merge ${id}`, `close ${id}`]),
  );
  const atOnce = steps.flatMap((step) => step.match(/^at-once (\d+)/)?.[1] ?? []);
  assert.equal(Math.max(...atOnce), 2);
  assertIncludes(output, "Issue 4 failed");
  assert.deepEqual(landed(s), ["work-1", "work-2", "work-3", "work-5"]);
  assert.deepEqual(s.branches(), ["main", "sandcastle/issue-4"]);
});

test("clean removes what a failed planner leaves", options, async (s) => {
  const start = await project(s, { template: "parallel-planner" }, ["fine"]);
  s.program("agent.sh", "echo >draft; exit 1");
  await start(1);
  fs.rmSync(join(s.worktrees()[0], "draft"));
  await cliSucceeds(s, ["clean"]);
  assert.deepEqual([s.branches(), s.worktrees()], [["main"], []]);
});

test("parallel-planner-with-review runs on beads, in a named image", {
  ...options,
  needs: [needsEngine],
}, async (s) => {
  Object.assign(process.env, engine().env);
  const start = await project(
    s,
    {
      template: "parallel-planner-with-review",
      sandbox: "docker",
      "issue-tracker": "beads",
      "image-name": engine().image,
    },
    ["fine"],
  );
  // The fakes are visible only through the mount, and run only with the variable.
  fs.cpSync(s.bin, ".beads/bin", { recursive: true });
  s.write(
    ".beads/bin/bd",
    s.read(s.bin, "bd").replace("\n", '\n[ -d "$BEADS_DIR/bin" ] || exit 9\n'),
  );
  fs.appendFileSync(
    ".sandcastle/.env",
    "PATH=/home/agent/host-beads/bin:/usr/local/bin:/usr/bin\n",
  );
  assert.deepEqual((await start(0)).steps, [
    "plan",
    "implement 1",
    "review 1",
    "merge 1",
    "close 1",
  ]);
  assert.deepEqual([landed(s), s.branches()], [["review-1", "work-1"], ["main"]]);
});

test("every template type-checks, with every agent, sandbox and tracker", async (s) => {
  const choices = {
    template: [
      "blank",
      "simple-loop",
      "sequential-reviewer",
      "parallel-planner",
      "parallel-planner-with-review",
    ],
    agent: ["claude-code", "pi", "codex", "cursor", "opencode", "copilot"],
    sandbox: ["docker", "podman", "bwrap", "seatbelt"],
    "issue-tracker": ["github-issues", "beads", "custom"],
  };
  const model = 'a"b\\ $& `c` @@AGENT@@\n';
  const manifests = ['{ "type": "module", "scripts": { "test": "t" } }', "{}"];
  installPackages(s.repo);
  s.program("bd", "");
  // Fifteen rounds pair each template with each tracker.
  for (let n = 0; n < 15; n++) {
    const cwd = join(s.repo, `p${n}`);
    s.write(join(cwd, "package.json"), manifests[n % 2]);
    const flags = Object.entries(choices).map(([flag, all]) => [flag, all[n % all.length]]);
    await init(
      s,
      { ...Object.fromEntries(flags), model, "image-name": n < 6 ? 'x"y' : undefined },
      { cwd },
    );
  }
  assertIncludes(s.read("p0/.sandcastle/main.ts"), `claudeCode(${JSON.stringify(model)})`);
  const compilerOptions = { noEmit: true, rootDir: ".", noUnusedLocals: true };
  const config = {
    extends: join(PACKAGE, "tsconfig.json"),
    compilerOptions,
    include: ["*/.sandcastle/*"],
  };
  s.write("tsconfig.json", JSON.stringify(config));
  const { code, output } = await node(
    join(PACKAGE, "node_modules/typescript/bin/tsc"),
    "--listFiles",
  );
  assert.equal(code, 0, output);
  assert.equal(output.match(/\.sandcastle\/main\.m?ts/g).length, 15);
});

test("examples/pipeline.ts lands every task, reviewed", { timeout: 180_000 }, async () => {
  const { code, output } = await tsx(join(PACKAGE, "examples/pipeline.ts"));
  assert.equal(code, 0, output);
  assertInOrder(output, [
    "Planned: add, negate, square",
    "On main:",
    "add.mjs",
    "negate.mjs",
    "square.mjs",
  ]);
  assert.equal(output.match(/^ {2}Document \w+$/gm).length, 3);
});
