// The default models that `init` writes exist in the real CLIs.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { host } from "../../support/agent-clis/isolation.mjs";
import { init } from "../../support/cli/init.mjs";
import { test } from "../../support/test.mjs";

/** The arguments with which each CLI lists its models offline. */
const LISTS = {
  codex: "debug models --bundled",
  copilot: "help config",
  opencode: "models",
  pi: "--list-models",
};

const OFFLINE = ["ANTHROPIC_API_KEY=dummy", "PI_OFFLINE=1", "OPENCODE_DISABLE_MODELS_FETCH=1"];

for (const [agent, args] of Object.entries(LISTS)) {
  test(`${agent} offers its default model`, { needs: host.needs, timeout: 120_000 }, async (s) => {
    await init(s, { agent });
    const [, model] = new RegExp(`${agent}\\("(.+?)"`).exec(s.read(".sandcastle/main.mts"));
    const [file, ...rest] = [...host.isolate(s, agent).prefix, "env", ...OFFLINE, agent];
    const options = { encoding: "utf8", stdio: "pipe", maxBuffer: 64 << 20 };
    const listed = execFileSync(file, [...rest, ...args.split(" ")], options);
    assert.ok(listed.split(/[\s"]/).includes(model), `${agent} does not list ${model}`);
  });
}
