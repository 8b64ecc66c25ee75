// `claudeCode()` over a fake CLI.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { claudeCode } from "@ai-hero/sandcastle";

const source = readFileSync(new URL("./cli.cjs", import.meta.url), "utf8");

/** The built-in provider over a fake CLI that answers with the output of `script`. */
export function fakeClaude(s, script, options = {}) {
  s.write(join(s.bin, "claude"), `#!/usr/bin/env node\n${source}`, 0o755);
  return claudeCode("test-model", { ...options, env: { CLAUDE_SCRIPT: script, ...options.env } });
}

/** The environment in which a container finds the fake CLI. */
export const claudePath = (s) => ({ PATH: `${s.bin}:/usr/local/bin:/usr/bin:/bin` });
