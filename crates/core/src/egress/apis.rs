//! The model APIs that agents call: the variables that hold their keys, and their hosts.

use super::address::{Destination, HostPattern};
use crate::process::Env;

pub struct ModelApi {
    pub keys: &'static [&'static str],
    hosts: &'static [&'static str],
    /// The variable that moves it elsewhere.
    pub base_url: &'static str,
    /// The built-in agent that calls it, and no other API.
    pub only_agent: Option<&'static str>,
}

pub const APIS: [ModelApi; 8] = [
    ModelApi {
        keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
        hosts: &["api.anthropic.com"],
        base_url: "ANTHROPIC_BASE_URL",
        only_agent: Some("claude-code"),
    },
    // Codex asks chatgpt.com for its models even with an API key, and waits 6 s if it is refused.
    ModelApi {
        keys: &["CODEX_API_KEY", "OPENAI_API_KEY"],
        hosts: &["api.openai.com", "chatgpt.com"],
        base_url: "OPENAI_BASE_URL",
        only_agent: Some("codex"),
    },
    ModelApi {
        keys: &["CURSOR_API_KEY"],
        hosts: &["*.cursor.sh"],
        base_url: "",
        only_agent: Some("cursor"),
    },
    ModelApi {
        keys: &["COPILOT_GITHUB_TOKEN"],
        hosts: &["api.github.com", "*.githubcopilot.com"],
        base_url: "",
        only_agent: Some("copilot"),
    },
    ModelApi {
        keys: &["COPILOT_PROVIDER_API_KEY"],
        hosts: &[],
        base_url: "COPILOT_PROVIDER_BASE_URL",
        only_agent: Some("copilot"),
    },
    ModelApi {
        keys: &["OPENCODE_API_KEY"],
        hosts: &["opencode.ai"],
        base_url: "",
        only_agent: None,
    },
    ModelApi {
        keys: &["OPENROUTER_API_KEY"],
        hosts: &["openrouter.ai"],
        base_url: "",
        only_agent: None,
    },
    ModelApi {
        keys: &["GEMINI_API_KEY"],
        hosts: &["generativelanguage.googleapis.com"],
        base_url: "GOOGLE_GEMINI_BASE_URL",
        only_agent: None,
    },
];

impl ModelApi {
    /// An agent that can use any API is taken to use each for which it has a key.
    pub fn is_used_by(&self, agent: &str, env: &Env) -> bool {
        let has_key = self.keys.iter().any(|key| env.get(*key).is_some_and(|it| !it.is_empty()));
        match APIS.iter().any(|api| api.only_agent == Some(agent)) {
            true => self.only_agent == Some(agent),
            false => has_key,
        }
    }

    pub fn hosts(&self, env: &Env) -> Vec<HostPattern> {
        let moved =
            env.get(self.base_url).and_then(|url| Destination::of(&url.trim().parse().ok()?));
        let usual = self.hosts.iter().filter_map(|host| HostPattern::parse(host).ok());
        // Codex itself ignores its variable, so there the usual hosts stay.
        let keeps_usual = moved.is_none() || self.only_agent == Some("codex");
        usual.filter(|_| keeps_usual).chain(moved.map(Into::into)).collect()
    }
}

/// Whether the variable decides which account or server a model call goes to.
pub fn configures_model(variable: &str) -> bool {
    let prefixes = ["ANTHROPIC_", "CLAUDE_CODE_USE_", "GOOGLE_GENAI_USE_"];
    is_model_key(variable)
        || APIS.iter().any(|api| api.base_url == variable)
        || prefixes.iter().any(|prefix| variable.starts_with(prefix))
}

/// The keys that an agent has no use for, since its `own` variables name a server and another key.
pub fn keys_for_other_servers(own: &Env) -> impl Iterator<Item = &'static str> {
    let is_set = |variable: &str| own.get(variable).is_some_and(|it| !it.is_empty());
    let moved = APIS.iter().filter(move |api| is_set(api.base_url));
    let with_key = moved.filter(move |api| api.keys.iter().any(|key| is_set(key)));
    with_key.flat_map(|api| api.keys).copied().filter(move |key| !is_set(key))
}

pub fn is_model_key(variable: &str) -> bool {
    APIS.iter().any(|api| api.keys.contains(&variable))
}
