//! Setting up git in a sandbox: the user's identity and filters, and trust in a worktree that
//! another user owns. The user's own config is never written.
//!
//! `filter.sh` stands in for each of the host's filters, so that a file is either committed as the
//! host would store it, or refused. The host's commands are not passed on: they may hold a password.

use std::fs;
use std::path::{Path, PathBuf};

use super::FileSharing;
use super::mounts::join;
use crate::error::{AtPath, Result};
use crate::git::private::generated_dir;
use crate::git::{self, Checkout, FilterAttributes, GitFilter, GitIdentity, Repo, quote_value};
use crate::process::shell::quote;
use crate::process::{Env, os};
use crate::state::digest;

#[derive(Debug, Clone)]
pub struct GitSetup {
    identity: GitIdentity,
    /// Where generated files go. A mounted sandbox sees it at the same path.
    folder: PathBuf,
    filters: FilterSetup,
}

/// A `GIT_CONFIG_PARAMETERS` entry that includes `file`. It overrides every config file, but not
/// what `env` already has in that variable.
pub(super) fn include_config(file: &str, env: &Env) -> (String, String) {
    const NAME: &str = "GIT_CONFIG_PARAMETERS";
    let ours = quote(&format!("include.path={file}"));
    let theirs = env.get(NAME).map_or("", String::as_str);
    (NAME.into(), format!("{ours} {theirs}").trim_end().into())
}

impl GitSetup {
    pub async fn new(repo: &Repo, checkout: &Checkout, sharing: FileSharing) -> Result<Self> {
        let filters = Box::pin(FilterSetup::new(repo, checkout, sharing)).await?;
        Ok(Self { identity: repo.identity(), folder: generated_dir(checkout), filters })
    }

    /// Returns `env` plus what a mounted sandbox needs for its filters. Only a variable overrides
    /// the repository's own config, which may name a program that the sandbox lacks.
    pub fn env(&self, env: &Env) -> Env {
        let FilterSetup::Mounted { config, .. } = &self.filters else { return env.clone() };
        env.clone().into_iter().chain([include_config(config, env)]).collect()
    }

    /// Writes a file for `GIT_CONFIG_SYSTEM`, and returns its path in the sandbox. That is git's
    /// lowest scope, so a hook can override any of it.
    pub(super) fn write_file(&self, workspace: &str) -> Result<String> {
        let mut text = String::from("[include]\npath = /etc/gitconfig\n");
        text += "path = /usr/local/etc/gitconfig\n";
        // A `git gc` in the background would move the objects while they are being brought home.
        text += "[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        // Without the host's `autocrlf`, every mounted text file would look modified.
        if let Some(autocrlf) = &self.identity.autocrlf {
            text += &format!("[core]\nautocrlf = {}\n", quote_value(autocrlf));
        }
        text += &format!("[safe]\ndirectory = {}\n[user]\n", quote_value(workspace));
        for (key, value) in self.identity.settings() {
            text += &format!("{key} = {}\n", quote_value(value));
        }
        store(&self.folder, "gitconfig", &text)
    }

    /// The set-up as a script to run in the sandbox. If `$HOME` is the user's own, it writes only
    /// the settings that git lacks, to leave the user's config alone.
    pub fn script(&self, workspace: &str, host_home: &Path) -> String {
        let is_home = format!(r#"[ "$HOME" = {} ]"#, quote(&host_home.to_string_lossy()));
        let step = |is_set: &str, set: String| {
            format!("{{ {is_home} && {is_set} || git config --global {set}; }}")
        };
        let trust = format!("--add safe.directory {}", quote(workspace));
        let mut steps = vec![step("git rev-parse --git-dir >/dev/null 2>&1", trust)];
        for (key, value) in self.identity.settings().map(|(key, value)| (key, quote(value))) {
            let is_set = format!(r#"[ "$(git config user.{key})" = {value} ]"#);
            steps.push(step(&is_set, format!("-- user.{key} {value}")));
        }
        steps.extend(self.filters.commands(workspace, &is_home));
        steps.join(" && ")
    }
}

/// The script's file name must contain this: it is how the script tells its own entries in git's
/// config from a real filter's.
const SCRIPT_NAME: &str = "sandcastle-filter";

/// `Mounted` has the path of a config file, and an alternative that is relative to the checkout's
/// root, for a provider that mounts only the checkout. `Synced` goes in the sandbox's repository.
#[derive(Debug, Clone)]
enum FilterSetup {
    None,
    Mounted { config: String, relative: String },
    Synced(Vec<GitFilter>, FilterAttributes),
}

impl FilterSetup {
    async fn new(repo: &Repo, checkout: &Checkout, sharing: FileSharing) -> Result<Self> {
        let mut filters = match sharing {
            FileSharing::Host => Vec::new(),
            _ => git::filters(repo, checkout).await,
        };
        if filters.is_empty() {
            return Ok(Self::None);
        }
        let attributes = git::filter_attributes(repo);
        if sharing == FileSharing::Synced {
            // A synced sandbox gets files as git stores them, so it knows no filtered ones.
            filters.iter_mut().for_each(|filter| filter.known.clear());
            return Ok(Self::Synced(filters, attributes));
        }
        let folder = generated_dir(checkout);
        let script = store(&folder, SCRIPT_NAME, &script(&filters))?;
        let global = attributes.global.map(|text| store(&folder, "attributes", &text));
        let global = global.transpose()?;
        let top = format!("{}/", os::linux_path(&repo.checkout.root));
        let from_top = |path: &str| path.strip_prefix(&top).unwrap_or(path).to_owned();
        let absolute = config(&filters, &script, global.as_deref());
        let global = global.as_deref().map(from_top);
        let relative = config(&filters, &from_top(&script), global.as_deref());
        let config = store(&folder, "gitconfig", &absolute)?;
        Ok(Self::Mounted { config, relative: from_top(&store(&folder, "gitconfig", &relative)?) })
    }

    /// The commands that install the filters in the sandbox. `is_home` is a shell test of whether
    /// `$HOME` is the user's own.
    fn commands(&self, workspace: &str, is_home: &str) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            // For a provider that leaves out the mount, or passes on no variables.
            Self::Mounted { config, relative } => {
                let [config, relative] = [config, &join(workspace, relative)].map(|it| quote(it));
                let include = "git config --global --add include.path";
                vec![format!(
                    r#"if {is_home}; then :; elif [ ! -r {config} ]; then {include} {relative}; elif [ -z "${{GIT_CONFIG_PARAMETERS-}}" ]; then {include} {config}; fi"#
                )]
            }
            Self::Synced(filters, FilterAttributes { global, info }) => {
                let path = |name| format!("{workspace}/.git/{name}");
                let (script_path, config_path) = (path(SCRIPT_NAME), path("sandcastle-config"));
                let global_path = path("sandcastle-attributes");
                let config = config(filters, &script_path, global.as_ref().map(|_| &*global_path));
                let write = |to: &str, it: &str| format!("printf %s {} >{}", quote(it), quote(to));
                let script = script(filters);
                let mut commands = vec![write(&script_path, &script), write(&config_path, &config)];
                commands.extend(global.iter().map(|text| write(&global_path, text)));
                commands.extend(info.iter().map(|text| write(&path("info/attributes"), text)));
                commands.push(format!("git config include.path {}", quote(&config_path)));
                commands
            }
        }
    }
}

fn script(filters: &[GitFilter]) -> String {
    let mut text = "stored_as() {\n  case $name:$1 in\n".to_owned();
    for GitFilter { name, known, .. } in filters {
        for (content, blob) in known {
            text += &format!("    {}:{content}) echo {blob} ;;\n", quote(name));
        }
    }
    [&text, "  esac\n}\n", include_str!("filter.sh")].concat()
}

/// The git config that uses the script, which is at `script_path` in the sandbox.
fn config(filters: &[GitFilter], script_path: &str, attributes_path: Option<&str>) -> String {
    let mut text = String::new();
    for GitFilter { name, is_lfs, .. } in filters {
        let kind = if *is_lfs { "lfs" } else { "other" };
        let command = |mode| format!("sh {} {mode} {} {kind}", quote(script_path), quote(name));
        text += &format!("[filter {}]\nrequired = true\n", quote_value(name));
        for mode in ["clean", "smudge"] {
            let command = format!("{} %f", command(mode).replace('%', "%%"));
            text += &format!("{mode} = {}\n", quote_value(&command));
        }
    }
    let attributes = attributes_path.map(quote_value);
    text.extend(attributes.map(|path| format!("[core]\nattributesFile = {path}\n")));
    // Git prefers git-lfs's own `process` filter if the image sets it, and that can't download
    // without credentials.
    text + "[lfs]\nskipdownloaderrors = true\n"
}

/// Writes `text` to a file named by its digest, and returns that file's path in the sandbox.
fn store(folder: &Path, prefix: &str, text: &str) -> Result<String> {
    let path = folder.join(format!("{prefix}-{}", &digest(text)[..16]));
    if fs::read_to_string(&path).ok().as_deref() != Some(text) {
        // Renamed into place, since other sandboxes may be reading it. `atomic::write` won't do: a
        // container's user may not be the file's owner, and must be able to read it.
        let temp = folder.join(format!("draft-{}", uuid::Uuid::new_v4().simple()));
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&temp, text))
            .and_then(|()| os::rename(&temp, &path))
            .at("write", &path)?;
    }
    Ok(os::linux_path(&path))
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::testing::sh;

    #[test]
    fn an_awkward_name_arrives_as_text_both_ways() {
        let home = tempfile::tempdir().unwrap();
        let name = r#"-O'Neil "$(exit 1)" \ # ;"#;
        let identity =
            GitIdentity { name: Some(name.into()), email: None, autocrlf: Some("true".into()) };
        let setup = GitSetup { identity, folder: home.path().into(), filters: FilterSetup::None };
        let file = setup.write_file("/w").unwrap();
        let read = "git config user.name; git config safe.directory";
        let expected = format!("{name}\n/w\n");
        assert_eq!(sh(&format!("export GIT_CONFIG_SYSTEM={file}; {read}")), expected);
        assert_eq!(sh(&format!("git config --file {file} core.autocrlf")), "true\n");
        let script = setup.script("/w", Path::new("/other"));
        assert_eq!(
            sh(&format!("export HOME={}; {script} && {read}", home.path().display())),
            expected
        );
    }
}
