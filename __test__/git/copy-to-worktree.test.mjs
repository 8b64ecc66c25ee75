// `copyToWorktree`, whose copies must point at the worktree wherever the sandbox has it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs, { readlinkSync, statSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { createWorktree, run } from "@ai-hero/sandcastle";
import { lines } from "../support/assertions.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { isolatedJob } from "../support/sandboxes/isolated.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { count } from "../support/shell-agent.mjs";
import { needsProgram, test } from "../support/test.mjs";

function link(target, path) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.symlinkSync(target, path);
}

const SANDBOXES = [
  ["on the host", {}, (_, script, options) => job(script, options)],
  [
    "in a container",
    withEngine,
    (s, script, more) => job(script, { sandbox: container(s), ...more }),
  ],
  ["in an isolated sandbox", {}, (_, script, options) => isolatedJob(script, options)],
];

for (const [where, needs, jobIn] of SANDBOXES) {
  test(`${where}, copied links lead to the agent's files or to copies`, needs, async (s) => {
    s.commit(".gitignore", "modules\nbuilt/\n*.local\n");
    s.commit("packages/app/index", "user's\n");
    s.write("built/lib/index", "built\n");
    s.write("loose/index", "loose\n");
    s.write("../elsewhere/file", "outside\n");
    link(join(s.repo, "packages/app"), "modules/absolute");
    link("../../packages/app", "modules/@scope/relative");
    link("../built/lib", "modules/built");
    link("../loose", "modules/loose");
    link("../elsewhere/file", "file.local");
    link(join(s.root, "elsewhere"), "folder.local");
    const script = `echo "agent's" >packages/app/index; git commit -qam edit
      cat modules/absolute/index modules/@scope/relative/index modules/built/index
      echo rebuilt >built/lib/index
      cat modules/built/index modules/loose/index file.local folder.local/file`;
    const copyToWorktree = ["modules", "file.local", "folder.local"];
    const done = await run(jobIn(s, script, { ...onBranch("work"), copyToWorktree }));
    const seen = ["agent's", "agent's", "built", "rebuilt", "loose", "outside", "outside"];
    assert.deepEqual([lines(done.stdout), s.worktrees()], [seen, []]);
    assert.equal(s.read("built/lib/index"), "built\n");
  });

  test(`${where}, copied installers' scripts point at the worktree`, needs, async (s) => {
    s.commit(".gitignore", "env\nnode_modules\n");
    const packages = "env/lib/python3/site-packages";
    const texts = {
      "env/bin/tool": "#!ROOT/env/bin/python",
      "env/bin/activate": 'VIRTUAL_ENV="ROOT/env"',
      [`${packages}/app.pth`]: "ROOT/src",
      [`${packages}/__editable___app_finder.py`]: "MAPPING = {'app': 'ROOT/app'}",
      "node_modules/.bin/tool": 'NODE_PATH="ROOT/node_modules:ROOT"',
    };
    const at = (root) => Object.values(texts).map((text) => text.replaceAll("ROOT", root));
    for (const [index, name] of Object.keys(texts).entries()) {
      s.write(name, `${at(s.repo)[index]}\n`, 0o555);
    }
    s.write("env/pyvenv.cfg", "home = /usr/bin\n");
    s.write(`${packages}/other.pth`, `${s.repo}-other\n`);
    const script = `test -x env/bin/tool && pwd; cat ${Object.keys(texts).join(" ")} ${packages}/other.pth`;
    const copyToWorktree = ["env", "node_modules"];
    const worktree = await s.open(createWorktree({ ...onBranch("work"), copyToWorktree }));
    for (const options of [jobIn(s, script, {}), job(script)]) {
      const [root, ...seen] = lines((await worktree.run(options)).stdout);
      assert.deepEqual(seen, [...at(root), `${s.repo}-other`]);
    }
  });
}

const python = { needs: [needsProgram("python3")] };

test("a real virtual environment imports the agent's code", python, async (s) => {
  s.commit("src/app.py", "print('user')\n");
  execFileSync("python3", ["-m", "venv", "--without-pip", ".venv"]);
  const [version] = fs.readdirSync(".venv/lib");
  s.write(`.venv/lib/${version}/site-packages/app.pth`, `${s.repo}/src\n`);
  s.write(".venv/bin/app", `#!${s.repo}/.venv/bin/python -B\nimport app\n`, 0o755);
  const script = `echo "print('agent')" >src/app.py; git commit -qam edit
    .venv/bin/app; . .venv/bin/activate; python -Bc 'import app'`;
  const done = await run(job(script, { ...onBranch("work"), copyToWorktree: [".venv"] }));
  assert.deepEqual([done.stdout, s.worktrees()], ["agent\nagent", []]);
});

test("a link out of the repository is not followed unless named, nor changed if tracked", async (s) => {
  s.write("../elsewhere/file", "outside\n");
  link("../../elsewhere", "deps/relative");
  link(join(s.repo, "README.md"), "deps/tracked");
  link(".", "deps/loop");
  link("../../elsewhere/file", "deps/planted");
  s.git("add", "deps/tracked", "deps/planted");
  s.git("commit", "-qm", "links");
  const script = "readlink deps/relative deps/loop deps/planted; git diff --stat";
  const done = await run(job(script, { ...mergeToHead, copyToWorktree: ["deps", "deps/planted"] }));
  assert.deepEqual(lines(done.stdout), [join(s.root, "elsewhere"), ".", "../../elsewhere/file"]);
});

test("a copied submodule does not keep its pointer to the user's git folder", async (s) => {
  const library = s.init(s.file("library"));
  s.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib");
  s.git("commit", "-qm", "lib");
  const options = { ...mergeToHead, copyToWorktree: ["lib"] };
  const done = await run(job("git status --short && ls -A lib", options));
  assert.deepEqual([done.stdout, s.worktrees()], ["README.md", []]);
});

test("copyToWorktree merges folders, keeps modes and links, and skips what is missing", async (s) => {
  s.commit("deps/tracked");
  s.write("deps/bin/tool", "tool\n", 0o755);
  symlinkSync("bin/tool", join(s.repo, "deps/link"));
  s.write("config/local/.env", "secret\n");
  const copyToWorktree = ["deps", "missing", "config/local/.env"];
  const { worktreePath } = await s.open(createWorktree({ ...onBranch("work"), copyToWorktree }));

  assert.deepEqual(
    s.git("-C", worktreePath, "ls-files", "--cached", "--others").split("\n").sort(),
    ["README.md", "config/local/.env", "deps/bin/tool", "deps/link", "deps/tracked"],
  );
  assert.equal(statSync(join(worktreePath, "deps/bin/tool")).mode & 0o100, 0o100);
  assert.equal(readlinkSync(join(worktreePath, "deps/link")), "bin/tool");
});

test("copyToWorktree refuses a path outside the repository", async (s) => {
  s.write("../outside", "x");
  await assert.rejects(
    run(job("true", { ...mergeToHead, copyToWorktree: ["../outside"] })),
    /outside/,
  );
  assert.deepEqual([s.exists(s.worktreeFolder("outside")), s.leftovers()], [false, NO_LEFTOVERS]);
});

test("a later iteration doesn't copy over the agent's edit", async (s) => {
  s.write("notes", "mine\n");
  const script = `${count(s.file("n"))}; echo "round $n" >>notes`;
  const done = await run(
    job(script, { ...onBranch("work"), copyToWorktree: ["notes"], maxIterations: 2 }),
  );
  assert.equal(s.read(done.preservedWorktreePath, "notes"), "mine\nround 1\nround 2\n");
});
