//! How each built-in agent is named, installed and authenticated.

use crate::process::shell::quote_if_needed;

pub struct CatalogEntry {
    /// The value of `--agent`, and the provider's name.
    pub name: &'static str,
    pub title: &'static str,
    /// The JavaScript function that creates the provider.
    pub factory: &'static str,
    pub default_model: &'static str,
    /// The variables that can hold its credentials, the usual one first.
    pub keys: &'static [&'static str],
    /// `None` for an agent that can work with no key, or whose login can't be seen.
    pub login: Option<LoginSigns>,
    pub program: &'static str,
    /// For an agent that `acp()` runs, the arguments before the model's name.
    pub acp_args: Option<&'static str>,
    pub source: InstallSource,
    /// The tested npm package and version, which `bootstrap` installs.
    pub pinned: Option<&'static str>,
}

/// Any of these shows that an agent has some way to reach its model.
pub struct LoginSigns {
    /// An extended regular expression for their names.
    pub variables: &'static str,
    /// Relative to the home folder.
    pub files: &'static [&'static str],
}

impl CatalogEntry {
    pub fn acp_command(&self, model: &str) -> Option<String> {
        Some(format!("{} {} {}", self.program, self.acp_args?, quote_if_needed(model)))
    }
}

/// An npm package, or the vendor's own script, which installs to `~/.local/bin`.
pub enum InstallSource {
    Npm { package: &'static str },
    Script { url: &'static str },
}

pub const AGENTS: [CatalogEntry; 7] = [
    CatalogEntry {
        name: "claude-code",
        title: "Claude Code",
        factory: "claudeCode",
        default_model: "claude-opus-4-8",
        keys: &["CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_API_KEY"],
        login: Some(LoginSigns {
            variables: "ANTHROPIC_(API_KEY|AUTH_TOKEN)|CLAUDE_(CODE_(OAUTH_TOKEN|USE_[A-Z]+)|CONFIG_DIR)",
            files: &[
                if cfg!(target_os = "macos") {
                    ".claude.json"
                } else {
                    ".claude/.credentials.json"
                },
                ".claude/settings.json",
            ],
        }),
        program: "claude",
        acp_args: None,
        source: InstallSource::Script { url: "https://claude.ai/install.sh" },
        pinned: Some("@anthropic-ai/claude-code@2.1.358"),
    },
    CatalogEntry {
        name: "pi",
        title: "Pi",
        factory: "pi",
        default_model: "claude-sonnet-4-6",
        keys: &["ANTHROPIC_API_KEY"],
        login: Some(LoginSigns {
            variables: "[A-Z_]+_(API_KEY|OAUTH_TOKEN)|AWS_[A-Z_]+|PI_CODING_AGENT_DIR",
            files: &[".pi/agent/auth.json", ".pi/agent/models.json"],
        }),
        program: "pi",
        acp_args: None,
        source: InstallSource::Npm { package: "@earendil-works/pi-coding-agent" },
        pinned: Some("@earendil-works/pi-coding-agent@1.11.0"),
    },
    CatalogEntry {
        name: "codex",
        title: "Codex",
        factory: "codex",
        default_model: "gpt-6.2-sol",
        keys: &["CODEX_API_KEY"],
        login: Some(LoginSigns {
            variables: "(CODEX|OPENAI)_API_KEY|CODEX_HOME",
            files: &[".codex/auth.json", ".codex/config.toml"],
        }),
        program: "codex",
        acp_args: None,
        source: InstallSource::Npm { package: "@openai/codex" },
        pinned: Some("@openai/codex@0.177.3"),
    },
    CatalogEntry {
        name: "cursor",
        title: "Cursor",
        factory: "cursor",
        default_model: "composer-2",
        keys: &["CURSOR_API_KEY"],
        login: Some(LoginSigns {
            variables: "CURSOR_API_KEY",
            files: &[".config/cursor/auth.json", ".cursor/cli-config.json"],
        }),
        program: "agent",
        acp_args: None,
        source: InstallSource::Script { url: "https://cursor.com/install" },
        pinned: None,
    },
    CatalogEntry {
        name: "opencode",
        title: "OpenCode",
        factory: "opencode",
        default_model: "opencode/big-pickle",
        keys: &["OPENCODE_API_KEY"],
        login: None,
        program: "opencode",
        acp_args: None,
        source: InstallSource::Npm { package: "opencode-ai" },
        pinned: Some("opencode-ai@1.19.5"),
    },
    CatalogEntry {
        name: "copilot",
        title: "GitHub Copilot CLI",
        factory: "copilot",
        default_model: "claude-sonnet-5.5",
        keys: &["COPILOT_GITHUB_TOKEN"],
        login: Some(LoginSigns {
            variables: "(COPILOT_GITHUB|GH|GITHUB)_TOKEN|COPILOT_PROVIDER_BASE_URL",
            files: &[".copilot/config.json", ".config/gh/hosts.yml"],
        }),
        program: "copilot",
        acp_args: None,
        source: InstallSource::Npm { package: "@github/copilot" },
        pinned: Some("@github/copilot@1.0.102"),
    },
    CatalogEntry {
        name: "gemini",
        title: "Gemini CLI",
        factory: "acp",
        default_model: "auto",
        keys: &["GEMINI_API_KEY"],
        login: Some(LoginSigns {
            variables: "(GEMINI|GOOGLE)_API_KEY|GOOGLE_GENAI_USE_[A-Z]+",
            files: &[".gemini/oauth_creds.json", ".gemini/settings.json", ".gemini/.env"],
        }),
        program: "gemini",
        // In a folder that it has not been told to trust, it ignores the project's own settings.
        acp_args: Some("--acp --skip-trust --model"),
        source: InstallSource::Npm { package: "@google/gemini-cli" },
        pinned: Some("@google/gemini-cli@0.72.0"),
    },
];

pub fn find(name: &str) -> Option<&'static CatalogEntry> {
    AGENTS.iter().find(|agent| agent.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pinned_versions_are_the_tested_ones() {
        let tested: Vec<_> =
            include_str!("../../../../scripts/test-agents").lines().map(str::trim).collect();
        for pinned in AGENTS.iter().filter_map(|agent| agent.pinned) {
            assert!(tested.contains(&pinned), "{pinned}");
        }
    }
}
