// The user changes branch or drops a commit in the middle of a landing.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { run } from "@ai-hero/sandcastle";
import { lines } from "../support/assertions.mjs";
import { runWhile } from "../support/entry-points.mjs";
import { setSmudgeFilter } from "../support/git-filter.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Runs `command` once, as the user, just as the landing's fast-forward begins. */
function race(s, command) {
  const git = execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim();
  const once = `mkdir ${s.file("raced")} 2>/dev/null && env -i ${git} ${command}`;
  s.program("git", `case " $* " in *" --ff-only "*) ${once} ;; esac; exec ${git} "$@"`);
}

test("a branch that is switched to at the last instant is never touched", async (s) => {
  s.git("branch", "release");
  race(s, "switch -q release");
  await run(job(commit("a"), mergeToHead));
  assert.deepEqual([s.log("main"), s.status()], [["initial", "a"], []]);
  assert.equal(lines(s.git("reflog", "release")).length, 1);
});

test("a commit that is dropped at the last instant stays dropped", async (s) => {
  s.commit("secret");
  race(s, "reset -q --hard HEAD~");
  await run(job(commit("a"), mergeToHead));
  assert.deepEqual(
    [s.log(), s.exists("secret"), s.leftovers()],
    [["initial", "a"], false, NO_LEFTOVERS],
  );
});

test("a branch that is made while git writes the files gets none of the work", async (s) => {
  s.commit(".gitattributes", "*.bin filter=odd\n");
  const branch = () =>
    setSmudgeFilter(s, "git branch new && git symbolic-ref HEAD refs/heads/new; cat");
  await runWhile(s, commit("a.bin"), branch);
  assert.deepEqual([s.log("main").at(-1), s.log().at(-1)], ["a.bin", ".gitattributes"]);
  assert.deepEqual(s.status(), []);
});

test("work lands while the user is on a branch that has no commit yet", async (s) => {
  await runWhile(s, commit("a"), () => s.git("switch", "-q", "--orphan", "pages"));
  assert.deepEqual(s.log("main"), ["initial", "a"]);
});
