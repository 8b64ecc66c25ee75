//! Git's configuration, and the overrides that stop a repository's own from running programs.
//!
//! A sandbox shares the repository, so only the system, global and command scopes are trusted.

use std::collections::BTreeSet;
use std::path::Path;

use super::drivers;
use crate::process::os;

#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    pub from_repo: bool,
    /// As git lists it: the section and name in lower case.
    pub key: String,
    pub value: String,
}

#[derive(Debug, Clone, Default)]
pub struct Config(Vec<Setting>);

/// Overridden whether or not the repository sets them now, in case it does a moment later.
const ALWAYS: &[(&str, &str)] = &[
    ("core.fsmonitor", "false"),
    ("core.pager", "cat"),
    ("core.editor", "true"),
    ("sequence.editor", "true"),
    ("diff.external", ""),
    ("submodule.recurse", "false"),
    ("fetch.recursesubmodules", "false"),
    ("protocol.ext.allow", "never"),
    ("gpg.x509.program", "gpgsm"),
    ("gpg.ssh.program", "ssh-keygen"),
];

/// What we need of git, whatever anyone has configured.
const FIXED: &[(&str, &str)] = &[
    ("branch.autosetupmerge", "false"),
    ("merge.autostash", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    // Parallel agents hold these locks for moments; git's own patience is too short for that.
    ("core.filesreflocktimeout", "5000"),
    ("core.packedrefstimeout", "10000"),
];

/// How the names of settings that hold a program or a path end.
const PROGRAM_NAMES: &str = "askpass browser clean cmd command difffilter driver editor external \
    fsmonitor gitproxy helper hook pager path process program receivepack smtpserver smudge \
    templatedir textconv tunnel uploadpack vcs";

impl Config {
    /// Reads the output of `git config --list --show-scope --null`.
    pub fn parse(listing: &str) -> Self {
        let mut fields = listing.split('\0');
        let settings = std::iter::from_fn(|| {
            let (scope, entry) = (fields.next()?, fields.next()?);
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            // Apple's git lists the defaults that it ships with as "unknown".
            let from_repo = !matches!(scope, "system" | "global" | "command" | "unknown");
            Some(Setting { from_repo, key: key.into(), value: value.into() })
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
        let keys = self.0.iter().map(|setting| parts(&setting.key));
        keys.filter(|key| matches!(key, ("remote", _, "url"))).map(|(_, name, _)| name).collect()
    }

    /// The paths that the repository's own settings include, as they are written.
    pub fn includes(&self) -> impl Iterator<Item = &str> {
        let is_include = |s: &&Setting| {
            s.from_repo && matches!(parts(&s.key), ("include" | "includeif", _, "path"))
        };
        self.0.iter().filter(is_include).map(|setting| setting.value.as_str())
    }

    /// The settings that any git command, not only ours, may run or load more settings from.
    pub fn naming_programs(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter().filter(|setting| match parts(&setting.key) {
            ("alias" | "pager" | "protocol", ..) => true,
            ("core", "", "quotepath") => false,
            ("submodule", _, "update") => setting.value.starts_with('!'),
            (.., name) => PROGRAM_NAMES.split_whitespace().any(|end| name.ends_with(end)),
        })
    }

    pub fn contains(&self, setting: &Setting) -> bool {
        self.0.contains(setting)
    }

    fn trusted(&self) -> impl DoubleEndedIterator<Item = &Setting> {
        self.0.iter().filter(|setting| !setting.from_repo)
    }

    fn trusted_value(&self, keys: &[&str]) -> Option<&str> {
        self.trusted().rfind(|setting| keys.contains(&&*setting.key)).map(|s| s.value.as_str())
    }

    /// Settings to put above all others. `may_run` judges the repository's drivers and signers.
    pub fn overrides(&self, may_run: impl Fn(&Setting) -> bool) -> Vec<(String, String)> {
        let mut overrides = Vec::new();
        let mut set = |key: &str, value: &str| overrides.push((key.to_owned(), value.to_owned()));
        let trusted_or = |key: &str, neutral| self.trusted_value(&[key]).unwrap_or(neutral);

        FIXED.iter().for_each(|(key, value)| set(key, value));
        ALWAYS.iter().for_each(|(key, neutral)| set(key, trusted_or(key, neutral)));
        // Two names for one setting.
        set(
            "gpg.program",
            self.trusted_value(&["gpg.program", "gpg.openpgp.program"]).unwrap_or("gpg"),
        );
        // A relative folder would be one inside the working tree.
        let hooks = self
            .trusted_value(&["core.hookspath"])
            .filter(|path| path.starts_with('~') || Path::new(path).has_root());
        set("core.hookspath", hooks.unwrap_or(os::NULL_DEVICE));
        // The empty value clears the list.
        set("credential.helper", "");
        for helper in
            self.trusted().filter(|s| matches!(parts(&s.key), ("credential", _, "helper")))
        {
            set(&helper.key, &helper.value);
        }

        // `--squash` or `--autostash` would turn a fast-forward into something else.
        for setting in
            self.0.iter().filter(|s| matches!(parts(&s.key), ("branch", _, "mergeoptions")))
        {
            set(&setting.key, "");
        }

        for setting in self.0.iter().filter(|setting| setting.from_repo) {
            let key = setting.key.as_str();
            match parts(key) {
                ("gpg", _, "program" | "defaultkeycommand") if may_run(setting) => {
                    set(key, &setting.value)
                }
                ("core", "", "sshcommand") => set(key, trusted_or(key, "ssh")),
                ("core", "", "gitproxy") => set("protocol.git.allow", "never"),
                ("core", "", "askpass" | "alternaterefscommand")
                | ("gpg", "ssh", "defaultkeycommand")
                | ("diff", _, "command" | "textconv") => set(key, trusted_or(key, "")),
                ("hook", name, "command") => set(&format!("hook.{name}.enabled"), "false"),
                (section @ "filter", name, "clean" | "smudge" | "process")
                | (section @ "merge", name, "driver") => {
                    let in_effect = self.get(key) == Some(&setting.value);
                    let users_own = self.trusted_value(&[key]) == Some(&setting.value);
                    if in_effect && !users_own && !setting.value.is_empty() && !may_run(setting) {
                        set(key, &drivers::tripwire(key));
                        if section == "filter" {
                            set(&format!("filter.{name}.required"), "true");
                            // Git would now insist on a direction that the filter never had.
                            let keys =
                                ["clean", "smudge"].map(|way| format!("filter.{name}.{way}"));
                            keys.iter()
                                .filter(|key| self.get(key).is_none())
                                .for_each(|key| set(key, "cat"));
                        }
                    }
                }
                _ => {}
            }
        }
        overrides
    }
}

/// A key's section, subsection (which may hold dots, or be empty) and name.
fn parts(key: &str) -> (&str, &str, &str) {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    let (subsection, name) = rest.rsplit_once('.').unwrap_or(("", rest));
    (section, subsection, name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn config(settings: &[(&str, &str, &str)]) -> Config {
        let entries =
            settings.iter().map(|(scope, key, value)| format!("{scope}\0{key}\n{value}\0"));
        Config::parse(&entries.collect::<String>())
    }

    #[test]
    fn the_repos_programs_give_way_to_the_users_or_to_none() {
        let config = config(&[
            ("global", "core.sshcommand", "ssh -i key"),
            ("global", "core.hookspath", ".githooks"),
            ("global", "gpg.openpgp.program", "gpg2"),
            ("local", "core.sshcommand", "./planted"),
            ("local", "core.fsmonitor", "./planted"),
            ("local", "gpg.program", "./planted"),
            ("worktree", "diff.a.b.textconv", "./planted"),
            ("local", "filter.ok.clean", "git-lfs clean"),
            ("local", "filter.bad.smudge", "./planted"),
        ]);
        let overrides: BTreeMap<_, _> =
            config.overrides(|setting| setting.key.contains(".ok.")).into_iter().collect();
        let get = |key: &str| overrides.get(key).map(String::as_str);
        assert_eq!(get("core.sshcommand"), Some("ssh -i key"));
        assert_eq!(get("core.hookspath"), Some(os::NULL_DEVICE));
        assert_eq!(get("core.fsmonitor"), Some("false"));
        assert_eq!(get("gpg.program"), Some("gpg2"));
        assert_eq!(get("diff.a.b.textconv"), Some(""));
        assert_eq!(get("filter.ok.clean"), None);
        assert_eq!(get("filter.bad.smudge"), Some(&*drivers::tripwire("filter.bad.smudge")));
        assert_eq!(get("filter.bad.required"), Some("true"));
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_value_cannot_pass_for_another_setting(value in "(global|\n|=|a\\.b| ){0,8}") {
            let parsed = config(&[("local", "user.name", &value), ("global", "x.y", "z")]);
            prop_assert_eq!(parsed.get("user.name"), Some(value.as_str()));
            prop_assert_eq!(parsed.trusted().count(), 1);
        }
    }
}
