// `seatbelt()`, on the only system that has it. Elsewhere, portable.test.mjs checks its refusal.
import assert from "node:assert/strict";
import { join } from "node:path";
import { run } from "@ai-hero/sandcastle";
import { seatbelt } from "@ai-hero/sandcastle/sandboxes/seatbelt";
import { lines } from "../support/assertions.mjs";
import { openSandbox } from "../support/entry-points.mjs";
import { job, mergeToHead } from "../support/jobs.mjs";
import { processTree } from "../support/process-tree.mjs";
import { sandboxContract } from "../support/sandboxes/contract.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { commit, quote } from "../support/shell-agent.mjs";
import { test } from "../support/test.mjs";

/** Shell that reads a process's arguments and environment, with `sysctl(KERN_PROCARGS2)`. */
const readEnvironment = (pid) =>
  `perl -e '($name, $all, $size) = (pack("i3", 1, 49, ${pid}), "x" x 262144, pack("Q", 262144)); exit(syscall(202, $name, 3, $all, $size, 0, 0) != 0)'`;

if (process.platform === "darwin") {
  sandboxContract({ name: "seatbelt", provider: () => seatbelt() });

  test("a commit lands, and Apple's git prints no warning", async (s) => {
    const script = `${commit("a")} && /usr/bin/git status --short 2>&1`;
    const done = await run(job(script, { ...mergeToHead, sandbox: seatbelt() }));
    assert.deepEqual([done.stdout, s.log(), s.leftovers()], ["", ["initial", "a"], NO_LEFTOVERS]);
  });

  test("a command reaches its own folders, and no more", async (s) => {
    const secret = s.write(join(s.home, "secret"), "");
    const box = await openSandbox(s, seatbelt());
    const allowed = [
      'touch a ~/b "$TMPDIR/c"',
      "ls ..",
      "zsh -c 'cat <<<text'",
      "node -e 0",
      readEnvironment("$$"),
    ];
    const refused = [
      readEnvironment(process.pid),
      `cat ${secret}`,
      `cat /System/Volumes/Data${secret}`,
      `cat ${s.repo}/README.md`,
      `echo >>${s.repo}/.git/config`,
      // APFS takes these for the names that are protected, of a file that exists and one that doesn't.
      `echo >>${s.repo}/.git/CONFIG`,
      `echo >${s.repo}/.git/COMMONDIR`,
      `ln ${s.repo}/.git/config linked`,
      `mv ${s.repo}/.git/HEAD moved`,
    ];
    const attempt = (command) => `(${command}) >/dev/null 2>&1 && echo ${quote(command)}`;
    const { stdout } = await box.exec([...allowed, ...refused].map(attempt).join("\n"));
    assert.deepEqual(lines(stdout), allowed);
  });

  test("background processes end with their command", async (s) => {
    const processes = processTree(s);
    const mounts = [{ hostPath: s.shared, sandboxPath: s.shared }];
    const box = await openSandbox(s, seatbelt({ mounts }));
    assert.equal((await box.exec(processes.start)).exitCode, 0);
    assert.deepEqual(processes.aliveOnHost(), []);
  });
}
