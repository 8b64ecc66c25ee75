// The real agent CLIs: where each is installed, and what points it at the scripted model.
import { acp, claudeCode, codex, copilot, opencode, pi } from "@ai-hero/sandcastle";

const platform = `linux-${process.arch}`;

/** `program` is relative to `node_modules`, and `files` to the home folder. */
export const clis = {
  claudeCode: {
    factory: claudeCode,
    program: `@anthropic-ai/claude-code-${platform}/claude`,
    model: "claude-opus-4-8",
    env: (url) => ({
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: "dummy",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      // Without it the CLI won't skip permission prompts as root.
      IS_SANDBOX: "1",
    }),
  },
  codex: {
    factory: codex,
    program: ".bin/codex",
    model: "scripted-model",
    env: () => ({ OPENAI_API_KEY: "dummy" }),
    files: (url) => ({
      ".codex/config.toml": `model_provider = "scripted"
model_providers.scripted = { name = "scripted", base_url = "${url}/v1", env_key = "OPENAI_API_KEY", wire_api = "responses" }`,
    }),
  },
  pi: {
    factory: pi,
    program: ".bin/pi",
    model: "anthropic/claude-sonnet-4-6",
    env: () => ({ ANTHROPIC_API_KEY: "dummy", PI_OFFLINE: "1" }),
    files: (baseUrl) => ({
      ".pi/agent/models.json": JSON.stringify({ providers: { anthropic: { baseUrl } } }),
    }),
  },
  opencode: {
    factory: opencode,
    program: `opencode-${platform}/bin/opencode`,
    model: "anthropic/claude-sonnet-4-5",
    env: (url) => ({
      ANTHROPIC_API_KEY: "dummy",
      OPENCODE_DISABLE_MODELS_FETCH: "1",
      OPENCODE_DISABLE_AUTOUPDATE: "1",
      OPENCODE_CONFIG_CONTENT: JSON.stringify({
        provider: { anthropic: { options: { baseURL: `${url}/v1` } } },
      }),
    }),
  },
  copilot: {
    factory: copilot,
    program: `@github/copilot-${platform}/copilot`,
    model: "claude-sonnet-5.5",
    env: (url) => ({
      COPILOT_OFFLINE: "true",
      COPILOT_PROVIDER_TYPE: "anthropic",
      COPILOT_PROVIDER_BASE_URL: url,
      COPILOT_PROVIDER_API_KEY: "dummy",
    }),
  },
};

const overAcp = (name, args) => (model, options) =>
  acp({ name, command: `${name} ${args(model)}`, ...options });

/** The same, for CLIs that `acp()` drives. */
export const acpClis = {
  gemini: {
    factory: overAcp("gemini", (model) => `--acp --skip-trust --model ${model}`),
    program: ".bin/gemini",
    model: "gemini-2.5-pro",
    env: (url) => ({ GEMINI_API_KEY: "dummy", GOOGLE_GEMINI_BASE_URL: url }),
  },
  qwen: {
    factory: overAcp("qwen", () => "--acp"),
    program: ".bin/qwen",
    env: (url) => ({
      ANTHROPIC_API_KEY: "dummy",
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_MODEL: "claude-sonnet-4-5",
    }),
  },
  opencodeAcp: {
    ...clis.opencode,
    factory: overAcp("opencode", () => "acp"),
    env(url) {
      const env = clis.opencode.env(url);
      const config = { ...JSON.parse(env.OPENCODE_CONFIG_CONTENT), model: clis.opencode.model };
      return { ...env, OPENCODE_CONFIG_CONTENT: JSON.stringify(config) };
    },
  },
};

export const allClis = { ...clis, ...acpClis };
