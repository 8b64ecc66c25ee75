//! How each built-in agent is named, installed and authenticated.

pub struct CatalogEntry {
    /// The value of `--agent`, and the provider's name.
    pub name: &'static str,
    pub title: &'static str,
    /// The JavaScript function that creates the provider.
    pub factory: &'static str,
    pub default_model: &'static str,
    /// The variables that can hold its credentials, the usual one first.
    pub keys: &'static [&'static str],
    pub program: &'static str,
    pub source: InstallSource,
    /// The tested npm package and version, which `bootstrap` installs.
    pub pinned: Option<&'static str>,
}

/// An npm package, or the vendor's own script, which installs to `~/.local/bin`.
pub enum InstallSource {
    Npm { package: &'static str },
    Script { url: &'static str },
}

pub const AGENTS: [CatalogEntry; 6] = [
    CatalogEntry {
        name: "claude-code",
        title: "Claude Code",
        factory: "claudeCode",
        default_model: "claude-opus-4-8",
        keys: &["CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_API_KEY"],
        program: "claude",
        source: InstallSource::Script { url: "https://claude.ai/install.sh" },
        pinned: Some("@anthropic-ai/claude-code@2.1.358"),
    },
    CatalogEntry {
        name: "pi",
        title: "Pi",
        factory: "pi",
        default_model: "claude-sonnet-4-6",
        keys: &["ANTHROPIC_API_KEY"],
        program: "pi",
        source: InstallSource::Npm { package: "@earendil-works/pi-coding-agent" },
        pinned: Some("@earendil-works/pi-coding-agent@1.11.0"),
    },
    CatalogEntry {
        name: "codex",
        title: "Codex",
        factory: "codex",
        default_model: "gpt-6.2-sol",
        keys: &["CODEX_API_KEY"],
        program: "codex",
        source: InstallSource::Npm { package: "@openai/codex" },
        pinned: Some("@openai/codex@0.177.3"),
    },
    CatalogEntry {
        name: "cursor",
        title: "Cursor",
        factory: "cursor",
        default_model: "composer-2",
        keys: &["CURSOR_API_KEY"],
        program: "agent",
        source: InstallSource::Script { url: "https://cursor.com/install" },
        pinned: None,
    },
    CatalogEntry {
        name: "opencode",
        title: "OpenCode",
        factory: "opencode",
        default_model: "opencode/big-pickle",
        keys: &["OPENCODE_API_KEY"],
        program: "opencode",
        source: InstallSource::Npm { package: "opencode-ai" },
        pinned: Some("opencode-ai@1.19.5"),
    },
    CatalogEntry {
        name: "copilot",
        title: "GitHub Copilot CLI",
        factory: "copilot",
        default_model: "claude-sonnet-5.5",
        keys: &["COPILOT_GITHUB_TOKEN"],
        program: "copilot",
        source: InstallSource::Npm { package: "@github/copilot" },
        pinned: Some("@github/copilot@1.0.102"),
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
