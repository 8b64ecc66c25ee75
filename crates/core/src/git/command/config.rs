//! Git's configuration.
//!
//! Some sandboxes can write the repository's own, so only the system, global and command scopes
//! are trusted.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::program::GitProgram;
use crate::error::Result;
use crate::git::checkout::Checkout;

/// The `git config` arguments whose output [`GitConfig::parse`] reads.
pub const LIST: [&str; 4] = ["config", "--list", "--show-scope", "--null"];

/// The endings of the keys whose value is a program or a path.
const PROGRAM_NAMES: &str = "askpass browser clean cmd command difffilter driver editor external \
    fsmonitor gitproxy helper hook pager path process program receivepack smtpserver smudge \
    templatedir textconv tunnel uploadpack vcs";

#[derive(Debug, Clone, PartialEq)]
pub struct ConfigEntry {
    pub from_repo: bool,
    /// As git lists it: the section and name in lower case.
    pub key: String,
    pub value: String,
}

#[derive(Debug, Clone, Default)]
pub struct GitConfig(Arc<[ConfigEntry]>);

impl GitConfig {
    pub async fn read(program: &GitProgram, checkout: &Checkout) -> Result<Self> {
        Ok(Self::parse(&program.pinned(checkout).output(&checkout.root, &LIST).await?.text()?))
    }

    pub fn parse(listing: &str) -> Self {
        let mut fields = listing.split('\0');
        let entries = std::iter::from_fn(|| {
            let (scope, entry) = (fields.next()?, fields.next()?);
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            // Apple's git lists the defaults that it ships with as "unknown".
            let from_repo = !matches!(scope, "system" | "global" | "command" | "unknown");
            Some(ConfigEntry { from_repo, key: key.into(), value: value.into() })
        });
        Self(entries.collect())
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &ConfigEntry> {
        self.0.iter()
    }

    pub fn contains(&self, entry: &ConfigEntry) -> bool {
        self.0.contains(entry)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries().rfind(|entry| entry.key == key).map(|entry| entry.value.as_str())
    }

    pub fn non_empty(&self, key: &str) -> Option<&str> {
        self.get(key).filter(|value| !value.is_empty())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        git2::Config::parse_bool(self.get(key)?).ok()
    }

    pub fn is_sparse(&self) -> bool {
        self.flag("core.sparsecheckout") == Some(true)
    }

    pub fn remotes(&self) -> BTreeSet<&str> {
        let keys = self.entries().map(|entry| split_key(&entry.key));
        keys.filter(|key| matches!(key, ("remote", _, "url"))).map(|(_, name, _)| name).collect()
    }

    /// The paths that the repository's own configuration includes, as they are written.
    pub fn includes(&self) -> impl Iterator<Item = &str> {
        let is_include = |key| matches!(split_key(key), ("include" | "includeif", _, "path"));
        self.entries().filter(move |it| it.from_repo && is_include(&it.key)).map(|it| &*it.value)
    }

    /// The entries that make any git command run a program or load more configuration.
    pub fn program_entries(&self) -> impl Iterator<Item = &ConfigEntry> {
        self.entries().filter(|entry| match split_key(&entry.key) {
            ("alias" | "pager" | "protocol", ..) => true,
            ("core", "", "quotepath") => false,
            ("submodule", _, "update") => entry.value.starts_with('!'),
            (.., name) => PROGRAM_NAMES.split_whitespace().any(|end| name.ends_with(end)),
        })
    }
}

/// `text` as a quoted value in a config file.
pub fn quote_value(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// A key's section, subsection (which may contain dots, or be empty) and name.
pub fn split_key(key: &str) -> (&str, &str, &str) {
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
        fn a_value_cannot_pass_for_another_entry(value in "(global|\n|=|a\\.b| ){0,8}") {
            let parsed = GitConfig::parse(&format!("local\0user.name\n{value}\0global\0x.y\nz\0"));
            prop_assert_eq!(parsed.get("user.name"), Some(value.as_str()));
            prop_assert_eq!(parsed.entries().filter(|entry| !entry.from_repo).count(), 1);
        }
    }
}
