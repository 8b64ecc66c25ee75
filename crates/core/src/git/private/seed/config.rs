//! The config of a private git folder: the repository's own, less its credentials and what can't
//! work in a sandbox, plus the user's settings that decide a commit's content.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::git::command::config::quote_value;
use crate::git::command::{ConfigEntry, GitConfig, split_key};
use crate::secrets;

/// Taken from any scope.
const CONTENT_SETTINGS: [&str; 3] = ["core.autocrlf", "core.eol", "core.safecrlf"];

/// Sections about the host's own files, programs or storage format.
const HOST_SECTIONS: &str = "credential extensions feature gpg include includeif index maintenance \
    sendemail splitindex worktree";

/// Likewise, single keys. The signing key is on the host, so nothing is signed.
const HOST_KEYS: &str = "core.repositoryformatversion core.bare core.worktree core.hookspath \
    core.excludesfile core.attributesfile core.askpass core.gitproxy core.sshcommand \
    core.fsmonitor core.splitindex \
    core.untrackedcache commit.gpgsign commit.template tag.gpgsign tag.forcesignannotated \
    push.gpgsign lfs.storage";

/// A setting whose name has one of these may hold a credential, or name a file that does.
const SECRET_NAMES: &str = "token pass secret key cookie header credential sslcert";

/// Values that git 2.32 dies of, with the nearest that it knows.
const NEWER_VALUES: [(&str, &str, &str); 5] = [
    ("merge.conflictstyle", "zdiff3", "diff3"),
    ("branch.autosetupmerge", "simple", "true"),
    ("branch.autosetupmerge", "inherit", "true"),
    ("status.showuntrackedfiles", "true", "normal"),
    ("status.showuntrackedfiles", "false", "no"),
];

/// The user and password of a URL.
static USER_INFO: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)([a-z][a-z0-9+.-]*://)([^/\s:]*)[^/\s]*@").ok());

pub type Settings = Vec<(String, String)>;

pub fn for_sandbox(config: &GitConfig) -> Settings {
    let extensions = ["extensions.objectformat", "extensions.partialclone"];
    let extensions = extensions.into_iter().filter_map(|key| Some((key, config.get(key)?)));
    let mut fixed = Vec::from_iter(extensions);
    let version = if fixed.is_empty() { "0" } else { "1" };
    fixed.splice(..0, [("core.repositoryformatversion", version), ("core.bare", "false")]);
    let passed = config.entries().filter(|it| it.from_repo || CONTENT_SETTINGS.contains(&&*it.key));
    // Where a filter's program is missing, as it may be, this would make `git log -p` fail.
    let is_filters = |entry: &ConfigEntry| matches!(split_key(&entry.key), ("diff", name, "textconv") if config.get(&format!("filter.{name}.clean")).is_some());
    let passed = passed.filter(|entry| !is_filters(entry));
    let fixed = fixed.into_iter().map(|(key, value)| (key.into(), value.into()));
    let mut settings: Settings = fixed.chain(passed.filter_map(without_credentials)).collect();
    // Git dies of a merge driver that has a name but no command.
    let drivers = Vec::from_iter(
        settings.iter().filter_map(|(key, _)| Some(key.strip_suffix(".driver")?.to_owned())),
    );
    settings.retain(|(key, _)| match split_key(key) {
        ("merge", driver, _) if !driver.is_empty() => drivers.contains(&format!("merge.{driver}")),
        _ => true,
    });
    settings
}

fn without_credentials(ConfigEntry { key, value, .. }: &ConfigEntry) -> Option<(String, String)> {
    let (section, _, name) = split_key(key);
    let is_listed = |list: &str, word: &str| list.split_whitespace().any(|it| it == word);
    // These name repositories and branches, or commands that are tried before another is.
    let is_address = matches!(section, "remote" | "url" | "submodule" | "branch" | "filter");
    let is_host_path =
        value.starts_with("~/") || (Path::new(value).is_absolute() && !value.contains(' '));
    if is_listed(HOST_SECTIONS, section)
        || is_listed(HOST_KEYS, key)
        || (section != "alias" && !["true", "false"].contains(&&**value) && SECRET_NAMES.split(' ').any(|part| name.contains(part)))
        || (is_host_path && !is_address)
        // Git would prefer it to the filter that stands in for git-lfs.
        || key == "filter.lfs.process"
    {
        return None;
    }
    let (key, mut value) = (strip_user_info(key), strip_user_info(value));
    // A proxy needs no scheme.
    if name.ends_with("proxy") && !value.contains("://") {
        value.drain(..value.rfind('@').map_or(0, |at| at + 1));
    }
    if name.ends_with("url") && value.contains("://") {
        value.truncate(value.find('?').unwrap_or(value.len()));
    }
    if let Some((.., older)) = NEWER_VALUES.iter().find(|it| (it.0, it.1) == (&*key, &*value)) {
        value = (*older).into();
    }
    let is_secret = match section {
        "remote" | "url" | "submodule" | "branch" => secrets::redact(&value) != value,
        _ => secrets::is_in(name, &value),
    };
    (!is_secret).then_some((key, value))
}

/// Over HTTP, the user's name may be a token too. Over SSH it is needed.
fn strip_user_info(text: &str) -> String {
    let strip = |found: &Captures<'_>| match &found[1] {
        scheme if scheme.contains("ssh") => format!("{scheme}{}@", &found[2]),
        scheme => scheme.into(),
    };
    USER_INFO.as_ref().map_or_else(String::new, |pattern| pattern.replace_all(text, strip).into())
}

/// `settings` as a config file.
pub fn render(settings: &Settings) -> String {
    let render = |(key, value): &(String, String)| match split_key(key) {
        (section, "", name) => format!("[{section}]\n\t{name} = {}\n", quote_value(value)),
        (section, subsection, name) => {
            format!("[{section} {}]\n\t{name} = {}\n", quote_value(subsection), quote_value(value))
        }
    };
    settings.iter().map(render).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Scratch, seeded};

    fn passed(scope: &str, key: &str, value: &str) -> Option<String> {
        let config = GitConfig::parse(&format!("{scope}\0{key}\n{value}\0"));
        for_sandbox(&config).get(2).map(|(key, value)| format!("{key}={value}"))
    }

    #[test]
    fn credentials_and_host_settings_stay_behind() {
        for (key, value) in [
            ("http.https://a.example/.extraheader", "Authorization: basic abc"),
            ("credential.helper", "!echo password=x"),
            ("github.token", "x"),
            ("core.sshcommand", "sshpass -p x ssh"),
            ("sendemail.smtppass", "x"),
            ("user.signingkey", "ABC"),
            ("merge.ours.name", "without a driver"),
            ("commit.gpgsign", "true"),
            ("extensions.refstorage", "reftable"),
            ("blame.ignorerevsfile", "/home/me/revs"),
            ("alias.up", "!GH=ghp_abcdefghijklmnopqrstuv git push"),
        ] {
            assert_eq!(passed("local", key, value), None, "{key}");
        }
        assert_eq!(passed("global", "user.name", "Me"), None);
        for (key, value, expected) in [
            ("remote.origin.url", "https://tok@h/a.git?t=1", "remote.origin.url=https://h/a.git"),
            ("remote.origin.url", "ssh://git:pw@h/a@b", "remote.origin.url=ssh://git@h/a@b"),
            ("remote.origin.url", "git@h:a.git", "remote.origin.url=git@h:a.git"),
            ("remote.origin.url", "/srv/a.git", "remote.origin.url=/srv/a.git"),
            ("url.https://me:p@w@h/.insteadof", "git@h:", "url.https://h/.insteadof=git@h:"),
            ("merge.conflictstyle", "zdiff3", "merge.conflictstyle=diff3"),
            ("author.name", "Me", "author.name=Me"),
            ("hooks.bypass", "true", "hooks.bypass=true"),
            ("http.proxy", "me:pw@proxy:8080", "http.proxy=proxy:8080"),
        ] {
            assert_eq!(passed("local", key, value).as_deref(), Some(expected));
        }
        assert_eq!(passed("global", "core.eol", "crlf").as_deref(), Some("core.eol=crlf"));
    }

    proptest! {
        #![proptest_config(seeded(32))]

        #[test]
        fn git_reads_back_any_setting(subsection in "[a.\"\\\\ \\]é]{1,6}", value in "[a\"\\\\ \n\t#;é]{0,8}") {
            let (scratch, key) = (Scratch::new(""), format!("a.{subsection}.b"));
            std::fs::write(scratch.path("config"), render(&vec![(key.clone(), value.clone())])).unwrap();
            prop_assert_eq!(scratch.sh("git config --file config --list -z"), format!("{key}\n{value}\0"));
        }
    }
}
