//! The settings that stop a repository's own configuration from running programs.

use std::path::Path;

use super::config::{ConfigEntry, GitConfig, split_key};
use super::drivers;
use crate::process::os;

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

impl GitConfig {
    fn trusted(&self) -> impl DoubleEndedIterator<Item = &ConfigEntry> {
        self.settings().filter(|setting| !setting.from_repo)
    }

    fn trusted_value(&self, keys: &[&str]) -> Option<&str> {
        self.trusted().rfind(|setting| keys.contains(&&*setting.key)).map(|s| s.value.as_str())
    }

    /// Settings to put above all others. `may_run` judges the repository's drivers and signers.
    pub fn overrides(&self, may_run: impl Fn(&ConfigEntry) -> bool) -> Vec<(String, String)> {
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
            self.trusted().filter(|s| matches!(split_key(&s.key), ("credential", _, "helper")))
        {
            set(&helper.key, &helper.value);
        }

        // `--squash` or `--autostash` would turn a fast-forward into something else.
        for setting in
            self.settings().filter(|s| matches!(split_key(&s.key), ("branch", _, "mergeoptions")))
        {
            set(&setting.key, "");
        }

        let is_refused = |setting: &ConfigEntry| {
            let in_effect = self.get(&setting.key) == Some(&setting.value);
            let is_users_own = self.trusted_value(&[&setting.key]) == Some(&setting.value);
            in_effect && !is_users_own && !setting.value.is_empty() && !may_run(setting)
        };
        for setting in self.settings().filter(|setting| setting.from_repo) {
            let key = setting.key.as_str();
            match split_key(key) {
                ("gpg", _, "program" | "defaultkeycommand") if may_run(setting) => {
                    set(key, &setting.value)
                }
                ("core", "", "sshcommand") => set(key, trusted_or(key, "ssh")),
                ("core", "", "gitproxy") => set("protocol.git.allow", "never"),
                ("core", "", "askpass" | "alternaterefscommand")
                | ("gpg", "ssh", "defaultkeycommand")
                | ("diff", _, "command" | "textconv") => set(key, trusted_or(key, "")),
                ("hook", name, "command") => set(&format!("hook.{name}.enabled"), "false"),
                ("merge", _, "driver") if is_refused(setting) => {
                    set(key, &drivers::refusing_command(key))
                }
                ("filter", name, "clean" | "smudge" | "process") if is_refused(setting) => {
                    set(key, &drivers::refusing_command(key));
                    set(&format!("filter.{name}.required"), "true");
                    // Git would now insist on a direction that the filter never had.
                    let keys = ["clean", "smudge"].map(|way| format!("filter.{name}.{way}"));
                    keys.iter()
                        .filter(|key| self.get(key).is_none())
                        .for_each(|key| set(key, "cat"));
                }
                _ => {}
            }
        }
        overrides
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn config(settings: &[(&str, &str, &str)]) -> GitConfig {
        let entries =
            settings.iter().map(|(scope, key, value)| format!("{scope}\0{key}\n{value}\0"));
        GitConfig::parse(&entries.collect::<String>())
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
        assert_eq!(
            get("filter.bad.smudge"),
            Some(&*drivers::refusing_command("filter.bad.smudge"))
        );
        assert_eq!(get("filter.bad.required"), Some("true"));
    }
}
