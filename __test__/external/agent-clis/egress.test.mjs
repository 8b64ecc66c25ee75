// The real CLIs in a container that has no network, and only a stand-in for their key or login.
import assert from "node:assert/strict";
import { usageOf } from "../../support/agent-clis/conversation.mjs";
import { docker, offline } from "../../support/agent-clis/isolation.mjs";
import { assertExcludes } from "../../support/assertions.mjs";
import { runScript } from "../../support/script.mjs";
import { commit } from "../../support/shell-agent.mjs";
import { test } from "../../support/test.mjs";

const REAL = "the-real-credential-0123456789";

async function main(
  tools,
  { offline, publicApis, catalog, name, model, script, options, agentOptions, egress, dir },
) {
  const { url, close } = await (await import(offline)).startOfflineAgent(name, script);
  const keys = await (await import(publicApis)).startPublicApis(url, dir);
  const [agent, sandbox] = [
    (await import(catalog)).allClis[name].factory(model, agentOptions),
    tools.docker({ ...options, network: undefined }),
  ];
  const result = await tools
    .run({ agent, sandbox, egress, prompt: "task-a", ...tools.mergeToHead })
    .finally(close);
  return { ...result, keys: [...keys] };
}

const claude = { name: "claudeCode", model: "claude-opus-4-8" };
const codex = { name: "codex", model: "scripted-model", sent: `Bearer ${REAL}` };
const CASES = {
  "Claude Code with a key": { ...claude, env: { ANTHROPIC_API_KEY: REAL }, sent: REAL },
  "Claude Code with a login": {
    ...claude,
    login: [".claude/.credentials.json", { claudeAiOauth: { accessToken: REAL } }],
    sent: `Bearer ${REAL}`,
  },
  "Codex with a key": { ...codex, env: { CODEX_API_KEY: REAL } },
  "Codex with a login": {
    ...codex,
    login: [
      ".codex/auth.json",
      { tokens: { access_token: REAL, refresh_token: REAL, account_id: "account-1" } },
    ],
    // The scripted model can't read zstd.
    extraArgs: ["-c", "features.enable_request_compression=false"],
  },
  "pi with a key": {
    name: "pi",
    model: "anthropic/claude-sonnet-4-6",
    env: { ANTHROPIC_API_KEY: REAL },
    sent: REAL,
  },
  "Gemini over ACP with a key": {
    name: "gemini",
    model: "gemini-2.5-pro",
    env: { GEMINI_API_KEY: REAL },
    sent: REAL,
  },
  "OpenCode with a key": {
    name: "opencode",
    model: "anthropic/claude-sonnet-4-5",
    env: { ANTHROPIC_API_KEY: REAL },
    sent: REAL,
  },
};

for (const [title, { name, model, env, extraArgs, login, sent }] of Object.entries(CASES)) {
  test(`${title} commits, and the model gets the real one`, {
    needs: docker.needs,
    timeout: 240_000,
  }, async (s) => {
    if (login) s.write(`${s.home}/${login[0]}`, JSON.stringify(login[1]));
    const [{ prefix, options }, seen] = [docker.isolate(s, name), s.file("seen")];
    const script = {
      "task-a": `cat /proc/[0-9]*/environ ~/.codex/auth.json >${seen}; ${commit("a")}`,
    };
    const publicApis = import.meta.resolve("../../support/agent-clis/public-apis.mjs");
    const [agentOptions, egress] = [
      { env, ...(extraArgs && { extraArgs }) },
      { login: Boolean(login) },
    ];
    const data = {
      offline,
      publicApis,
      catalog: import.meta.resolve("../../support/agent-clis/catalog.mjs"),
      name,
      model,
      script,
      options,
      agentOptions,
      egress,
      dir: s.root,
    };
    const { value } = await runScript(s, main, data, { prefix });
    assert.deepEqual([s.log(), value.keys], [["initial", "a"], [sent]]);
    assert.ok(value.totalUsage.outputTokens >= usageOf(2).outputTokens);
    assert.match(s.read(seen), /sandcastle[0-9a-f]{32}/);
    assertExcludes(s.read(seen), REAL);
  });
}
