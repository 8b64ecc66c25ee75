// What all commands share: help, version, usage errors and completions.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { assertExcludes, assertIncludes, lines } from "../support/assertions.mjs";
import { cli, startCli } from "../support/cli/spawn.mjs";
import { PACKAGE } from "../support/package.mjs";
import { needsProgram, test } from "../support/test.mjs";

test("--version is the package's bare number, whatever else a pipeline passes", async (s) => {
  const { version } = JSON.parse(s.read(PACKAGE, "package.json"));
  for (const args of [["--version"], ["--log-level", "debug", "init", "--version", "--wizard"]]) {
    const expected = { code: 0, signal: null, stdout: `${version}\n`, stderr: "" };
    assert.deepEqual(await cli(s, args), expected);
  }
});

test("a bare command gives a hint, and help has no escape codes in a pipe", async (s) => {
  const expected = [
    [[], "Sandcastle v", "--help"],
    [["docker", "--log-level=none"], "docker build-image"],
    [["podman"], "podman remove-image"],
    [["--help"], "init", "podman", "--completions"],
    [["init", "-h"], "--issue-tracker", "parallel-planner-with-review"],
  ];
  for (const [args, ...phrases] of expected) {
    const { code, stdout, stderr } = await cli(s, args);
    assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
    assertIncludes(stdout, ...phrases);
    assertExcludes(stdout, "\x1b");
  }
});

test("a usage error goes to stderr only, with exit code 1", async (s) => {
  const expected = [
    [["inti"], "init"],
    [["init", "--build-image"], "a value is required"],
    [["podman", "build-image", "--dockerfile=x"], "--dockerfile"],
    [["--wizard"], "sandcastle init"],
  ];
  for (const [args, phrase] of expected) {
    const { code, stdout, stderr } = await cli(s, args);
    assert.deepEqual({ code, stdout }, { code: 1, stdout: "" });
    assertIncludes(stderr, phrase);
  }
});

test("a closed stdout prints no error", async (s) => {
  const { child, ended } = startCli(s, ["--help"]);
  child.stdout.destroy();
  assert.deepEqual(await ended, { code: 0, signal: null, stdout: "", stderr: "" });
});

const SHELLS = {
  bash: [
    `. ./script; COMP_WORDS=(sandcastle init --agent co); COMP_CWORD=3
     _sandcastle sandcastle co --agent; printf '%s\\n' "\${COMPREPLY[@]}"`,
    ["codex", "copilot"],
  ],
  fish: [`source script; complete -C "sandcastle init --agent cop" | cut -f1`, ["copilot"]],
  zsh: ["autoload compinit; compinit -u -D; . ./script; echo $_comps[sandcastle]", ["_sandcastle"]],
  sh: [
    ". ./script && bash --posix -c '. ./script; complete -p' | grep -o 'F _[a-z]*'",
    ["F _sandcastle"],
  ],
};

for (const [shell, [probe, expected]] of Object.entries(SHELLS)) {
  test(`${shell} loads its completions`, { needs: [needsProgram(shell)] }, async (s) => {
    s.write("script", (await cli(s, ["--completions", shell])).stdout);
    assert.deepEqual(lines(execFileSync(shell, ["-c", probe], { encoding: "utf8" })), expected);
  });
}

test("the top-level help names the image commands", async (s) => {
  const { stdout } = await cli(s, ["--help"]);
  for (const engine of ["docker", "podman"]) {
    assertIncludes(stdout, `${engine} build-image`, `${engine} remove-image`);
  }
});

test("a mistyped flag is named with the nearest known one, wherever it stands", async (s) => {
  const cases = [
    ["init --agnet=pi", "--agnet", "--agent"],
    ["interactive hello --modle m", "--modle", "--model"],
    ["doctor --jsno", "--jsno", "--json"],
    ["logs abcd --folow", "--folow", "--follow"],
    ["clean --dryrun", "--dryrun", "--dry-run"],
    ["docker build-image --imagename a", "--imagename", "--image-name"],
    ["answer --acter ann abcd yes", "--acter", "--actor"],
    ["--log-level debug answer abcd --acter=ann", "--acter", "--actor"],
    ["answer abcd --acter ann", "--acter", "--actor"],
    ["answer abcd --acter=ann yes", "--acter", "--actor"],
    ["answer abcd --acter ann yes", "--acter", "--actor"],
    ["answer abcd yes --acter ann", "--acter", "--actor"],
    ["answer abcd --resn=why", "--resn", "--reason"],
  ];
  for (const [line, typo, flag] of cases) {
    const { code, stderr } = await cli(s, line.split(" "));
    assert.equal(code, 1, line);
    assertIncludes(stderr, typo, flag);
    assert.match(stderr, /similar|Did you mean/, line);
  }
});
