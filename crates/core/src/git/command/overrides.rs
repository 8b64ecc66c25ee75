//! The configuration that stops a repository's own from running programs on the host.

use std::path::Path;

use super::config::{ConfigEntry, GitConfig, split_key};
use super::drivers::refusing_command;
use crate::process::os;

/// Harmless defaults, set even if the repository has no such entry, since it may gain one meanwhile.
const NEUTRAL: &[(&str, &str)] = &[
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

/// The behaviour that Sandcastle needs, whatever anyone has configured.
const FIXED: &[(&str, &str)] = &[
    ("branch.autosetupmerge", "false"),
    ("merge.autostash", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    // Parallel agents take these locks briefly, but for longer than git's default timeouts.
    ("core.filesreflocktimeout", "5000"),
    ("core.packedrefstimeout", "10000"),
];

/// The entries to put above `config`. `may_run` judges the repository's drivers and signers.
pub fn of(config: &GitConfig, may_run: impl Fn(&ConfigEntry) -> bool) -> Vec<(String, String)> {
    let mut overrides = Vec::new();
    let mut set = |key: &str, value: &str| overrides.push((key.to_owned(), value.to_owned()));
    let trusted = || config.entries().filter(|entry| !entry.from_repo);
    let trusted_value =
        |keys: &[&str]| trusted().rfind(|it| keys.contains(&&*it.key)).map(|it| it.value.as_str());
    let trusted_or = |key: &str, neutral| trusted_value(&[key]).unwrap_or(neutral);

    FIXED.iter().for_each(|(key, value)| set(key, value));
    NEUTRAL.iter().for_each(|(key, neutral)| set(key, trusted_or(key, neutral)));
    // These two keys are synonyms.
    set("gpg.program", trusted_value(&["gpg.program", "gpg.openpgp.program"]).unwrap_or("gpg"));
    // A relative hooks path would lie inside the working tree.
    let hooks = trusted_value(&["core.hookspath"])
        .filter(|path| path.starts_with('~') || Path::new(path).has_root());
    set("core.hookspath", hooks.unwrap_or(os::NULL_DEVICE));
    // The empty value clears the list of helpers.
    set("credential.helper", "");
    for helper in trusted().filter(|it| matches!(split_key(&it.key), ("credential", _, "helper"))) {
        set(&helper.key, &helper.value);
    }

    let is_refused = |entry: &ConfigEntry| {
        let is_in_effect = config.non_empty(&entry.key) == Some(&entry.value);
        let is_users_own = trusted_value(&[&entry.key]) == Some(&entry.value);
        is_in_effect && !is_users_own && !may_run(entry)
    };
    for entry in config.entries() {
        let key = entry.key.as_str();
        match split_key(key) {
            // `--squash` or `--autostash` would turn a fast-forward into something else.
            ("branch", _, "mergeoptions") => set(key, ""),
            _ if !entry.from_repo => {}
            ("gpg", _, "program" | "defaultkeycommand") if may_run(entry) => set(key, &entry.value),
            ("core", "", "sshcommand") => set(key, trusted_or(key, "ssh")),
            ("core", "", "gitproxy") => set("protocol.git.allow", "never"),
            ("core", "", "askpass" | "alternaterefscommand")
            | ("gpg", "ssh", "defaultkeycommand")
            | ("diff", _, "command" | "textconv") => set(key, trusted_or(key, "")),
            ("hook", name, "command") => set(&format!("hook.{name}.enabled"), "false"),
            ("merge", _, "driver") if is_refused(entry) => set(key, &refusing_command(key)),
            ("filter", name, "clean" | "smudge" | "process") if is_refused(entry) => {
                set(key, &refusing_command(key));
                set(&format!("filter.{name}.required"), "true");
                // A required filter needs both directions, and this one may have had only one.
                let keys = ["clean", "smudge"].map(|way| format!("filter.{name}.{way}"));
                keys.iter().filter(|key| config.get(key).is_none()).for_each(|key| set(key, "cat"));
            }
            _ => {}
        }
    }
    overrides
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
    fn the_repos_programs_are_replaced_by_the_users_or_by_none() {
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
            of(&config, |entry| entry.key.contains(".ok.")).into_iter().collect();
        let get = |key: &str| overrides.get(key).map(String::as_str);
        assert_eq!(get("core.sshcommand"), Some("ssh -i key"));
        assert_eq!(get("core.hookspath"), Some(os::NULL_DEVICE));
        assert_eq!(get("core.fsmonitor"), Some("false"));
        assert_eq!(get("gpg.program"), Some("gpg2"));
        assert_eq!(get("diff.a.b.textconv"), Some(""));
        assert_eq!(get("filter.ok.clean"), None);
        assert_eq!(get("filter.bad.smudge"), Some(&*refusing_command("filter.bad.smudge")));
        assert_eq!(get("filter.bad.required"), Some("true"));
    }
}
