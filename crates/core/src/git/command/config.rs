//! Git's configuration.
//!
//! A sandbox shares the repository, so only the system, global and command scopes are trusted.

use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Debug, Clone, PartialEq)]
pub struct ConfigEntry {
    pub from_repo: bool,
    /// As git lists it: the section and name in lower case.
    pub key: String,
    pub value: String,
}

#[derive(Debug, Clone, Default)]
pub struct GitConfig(Arc<[ConfigEntry]>);

/// How the names of settings that hold a program or a path end.
const PROGRAM_NAMES: &str = "askpass browser clean cmd command difffilter driver editor external \
    fsmonitor gitproxy helper hook pager path process program receivepack smtpserver smudge \
    templatedir textconv tunnel uploadpack vcs";

impl GitConfig {
    /// Reads the output of `git config --list --show-scope --null`.
    pub fn parse(listing: &str) -> Self {
        let mut fields = listing.split('\0');
        let settings = std::iter::from_fn(|| {
            let (scope, entry) = (fields.next()?, fields.next()?);
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            // Apple's git lists the defaults that it ships with as "unknown".
            let from_repo = !matches!(scope, "system" | "global" | "command" | "unknown");
            Some(ConfigEntry { from_repo, key: key.into(), value: value.into() })
        });
        Self(settings.collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|setting| setting.key == key).map(|setting| setting.value.as_str())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        git2::Config::parse_bool(self.get(key)?).ok()
    }

    pub fn remotes(&self) -> BTreeSet<&str> {
        let keys = self.0.iter().map(|setting| split_key(&setting.key));
        keys.filter(|key| matches!(key, ("remote", _, "url"))).map(|(_, name, _)| name).collect()
    }

    /// The paths that the repository's own settings include, as they are written.
    pub fn includes(&self) -> impl Iterator<Item = &str> {
        let is_include = |s: &&ConfigEntry| {
            s.from_repo && matches!(split_key(&s.key), ("include" | "includeif", _, "path"))
        };
        self.0.iter().filter(is_include).map(|setting| setting.value.as_str())
    }

    /// The settings that any git command, not only ours, may run or load more settings from.
    pub fn program_entries(&self) -> impl Iterator<Item = &ConfigEntry> {
        self.0.iter().filter(|setting| match split_key(&setting.key) {
            ("alias" | "pager" | "protocol", ..) => true,
            ("core", "", "quotepath") => false,
            ("submodule", _, "update") => setting.value.starts_with('!'),
            (.., name) => PROGRAM_NAMES.split_whitespace().any(|end| name.ends_with(end)),
        })
    }

    pub fn settings(&self) -> impl DoubleEndedIterator<Item = &ConfigEntry> {
        self.0.iter()
    }

    pub fn contains(&self, setting: &ConfigEntry) -> bool {
        self.0.contains(setting)
    }
}

/// A key's section, subsection (which may hold dots, or be empty) and name.
pub(super) fn split_key(key: &str) -> (&str, &str, &str) {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    let (subsection, name) = rest.rsplit_once('.').unwrap_or(("", rest));
    (section, subsection, name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_value_cannot_pass_for_another_setting(value in "(global|\n|=|a\\.b| ){0,8}") {
            let parsed = GitConfig::parse(&format!("local\0user.name\n{value}\0global\0x.y\nz\0"));
            prop_assert_eq!(parsed.get("user.name"), Some(value.as_str()));
            prop_assert_eq!(parsed.settings().filter(|setting| !setting.from_repo).count(), 1);
        }
    }
}
