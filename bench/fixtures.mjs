// What the scenarios work on: repositories of a given size, and a shell script named `claude`.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const FILES_PER_FOLDER = 100;

/** Its prompt is `commit [NAME]`, or `print N` for N lines of a session's usual mix. */
export function writeAgent(folder) {
  const message = (type, block) => JSON.stringify({ type, message: { content: [block] } });
  const mix = [
    message("assistant", { type: "text", text: "I'll look at the failing case first. ".repeat(4) }),
    message("assistant", { type: "tool_use", name: "Bash", input: { command: "cargo test" } }),
    message("user", { type: "tool_result", content: "test ... ok\n".repeat(90) }),
    message("assistant", { type: "text", text: "That fixed it.\n" }),
  ];
  const script = `#!/bin/sh
read -r task argument
case $task in
  print) yes '${mix.join("\n").replaceAll("'", "")}' | head -n "$argument" ;;
  commit) name=$(mktemp "\${argument:-work}-XXXXXXXX") && git add "$name" && git commit -qm "$name" || exit ;;
esac
echo '{"type":"result","subtype":"success","result":"'"$task"'"}'
`;
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "claude"), script, { mode: 0o755 });
}

/** Distinct files of about 1.7 kB. */
function fill(folder, count) {
  for (let file = 0; file < count; file++) {
    const parent = join(folder, `package-${Math.floor(file / FILES_PER_FOLDER)}`);
    if (file % FILES_PER_FOLDER === 0) mkdirSync(parent, { recursive: true });
    const lines = Array.from(
      { length: 50 },
      (_, line) => `export const id${line} = ${file * line};`,
    );
    writeFileSync(join(parent, `module-${file}.js`), `// ${file}\n${lines.join("\n")}\n`);
  }
}

/** Input for `git fast-import` that makes annotated tags, each an object of its own. */
function tagCommands(count) {
  const tagger = "tagger Benchmark <benchmark@localhost> 0 +0000";
  const command = (_, at) => `tag v${at}\nfrom refs/heads/main^0\n${tagger}\ndata 0\n`;
  return Array.from({ length: count }, command).join("");
}

/**
 * `files` are committed, `ignored` are in `node_modules`, and `kept` worktrees are dirty. `tags` are
 * packed, as after a clone or a `gc`, unless `looseTags` leaves each in a file, as a fetch does.
 * `dependencies` are installed with npm, which warms its cache.
 */
export function makeRepo(repo, shape, env) {
  const { files = 200, ignored = 0, kept = 0, tags = 0, looseTags, dependencies } = shape;
  const git = (...args) => execFileSync("git", args, { cwd: repo, env });
  fill(join(repo, "src"), files);
  fill(join(repo, "node_modules"), ignored);
  writeFileSync(join(repo, ".gitignore"), ".sandcastle\nnode_modules\n");
  if (dependencies) {
    writeFileSync(join(repo, "package.json"), JSON.stringify({ dependencies }));
    execFileSync("npm", ["install", "--silent", "--no-audit"], { cwd: repo, env });
  }
  git("init", "--quiet", "--initial-branch=main");
  const settings = { "user.name": "Benchmark", "user.email": "benchmark@localhost", "gc.auto": 0 };
  for (const [key, value] of Object.entries(settings)) git("config", key, value);
  git("-c", "core.bigFileThreshold=1", "add", "--all");
  git("commit", "--quiet", "--message=Start");
  git("tag", "start");
  if (tags > 0) {
    execFileSync("git", ["fast-import", "--quiet"], { cwd: repo, env, input: tagCommands(tags) });
    if (!looseTags) git("pack-refs", "--all");
  }
  git("repack", "-adq");
  for (let at = 0; at < kept; at++) {
    const worktree = join(repo, `.sandcastle/worktrees/kept-${at}`);
    git("worktree", "add", "--quiet", "-b", `kept/${at}`, worktree);
    writeFileSync(join(worktree, "unfinished"), "");
  }
}

/** Undoes the last run's merge and flushes its writes, so that neither slows the next run. */
export function resetRepo(repo, env) {
  execFileSync("git", ["reset", "--quiet", "--hard", "start"], { cwd: repo, env });
  execFileSync("sync");
}
