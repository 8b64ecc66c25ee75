//! Setting up git in a sandbox: the user's identity and filters, and trust in a worktree that
//! another user owns. The user's own config is never written.

mod files;
mod filters;

use std::path::{Path, PathBuf};

use self::files::{config_value, store};
use self::filters::FilterSetup;
use super::FileSharing;
use crate::error::Result;
use crate::git::{Checkout, GitIdentity, Repo};
use crate::process::Env;
use crate::process::shell::quote;

#[derive(Debug, Clone)]
pub struct GitSetup {
    identity: GitIdentity,
    /// Where generated files go. A mounted sandbox sees it at the same path.
    state_dir: PathBuf,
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
        Ok(Self { identity: repo.identity(), state_dir: repo.checkout.state_dir(), filters })
    }

    /// Returns `env` plus what a mounted sandbox needs for its filters. Only a variable overrides
    /// the repository's own config, which may name a program that the sandbox lacks.
    pub fn env(&self, env: &Env) -> Env {
        let FilterSetup::Mounted { config, .. } = &self.filters else { return env.clone() };
        env.clone().into_iter().chain([include_config(config, env)]).collect()
    }

    /// Points `GIT_CONFIG_SYSTEM` in `env` at a generated file, and returns that file's path in the
    /// sandbox. Does nothing if the user or the image already redirects or disables that config.
    pub(super) fn install(
        &self,
        env: &mut Env,
        image_env: &[String],
        workspace: &str,
    ) -> Result<Option<String>> {
        let names = image_env.iter().filter_map(|entry| Some(entry.split_once('=')?.0));
        let mut names = names.chain(env.keys().map(String::as_str));
        if names.any(|name| matches!(name, "GIT_CONFIG_SYSTEM" | "GIT_CONFIG_NOSYSTEM")) {
            return Ok(None);
        }
        let file = self.write_file(workspace)?;
        env.insert("GIT_CONFIG_SYSTEM".into(), file.clone());
        Ok(Some(file))
    }

    /// Writes a file for `GIT_CONFIG_SYSTEM`, and returns its path in the sandbox. That is git's
    /// lowest scope, so a hook can override any of it.
    fn write_file(&self, workspace: &str) -> Result<String> {
        let mut text =
            "[include]\npath = /etc/gitconfig\npath = /usr/local/etc/gitconfig\n".to_owned();
        // `git gc` would need to lock other worktrees' admin folders, which are mounted read-only.
        text += "[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        // Without the host's `autocrlf`, every mounted text file would look modified.
        if let Some(autocrlf) = &self.identity.autocrlf {
            text += &format!("[core]\nautocrlf = {}\n", config_value(autocrlf));
        }
        text += &format!("[safe]\ndirectory = {}\n[user]\n", config_value(workspace));
        for (key, value) in self.identity.settings() {
            text += &format!("{key} = {}\n", config_value(value));
        }
        store(&self.state_dir, "gitconfig", &text)
    }

    /// The set-up as a script to run in the sandbox. If `$HOME` is the user's own, it writes only
    /// the settings that git lacks, to leave the user's config alone.
    pub fn script(&self, workspace: &str, host_home: &Path) -> String {
        let is_home = format!(r#"[ "$HOME" = {} ]"#, quote(&host_home.to_string_lossy()));
        let step = |is_set: &str, set: String| {
            format!("{{ {is_home} && {is_set} || git config --global {set}; }}")
        };
        let trust = step(
            "git rev-parse --git-dir >/dev/null 2>&1",
            format!("--add safe.directory {}", quote(workspace)),
        );
        let identity = self.identity.settings().map(|(key, value)| {
            let value = quote(value);
            step(
                &format!(r#"[ "$(git config user.{key})" = {value} ]"#),
                format!("-- user.{key} {value}"),
            )
        });
        let steps =
            [trust].into_iter().chain(identity).chain(self.filters.commands(workspace, &is_home));
        steps.collect::<Vec<_>>().join(" && ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sh;

    #[test]
    fn an_awkward_name_arrives_as_text_both_ways() {
        let home = tempfile::tempdir().unwrap();
        let name = r#"-O'Neil "$(exit 1)" \ # ;"#;
        let identity =
            GitIdentity { name: Some(name.into()), email: None, autocrlf: Some("true".into()) };
        let setup =
            GitSetup { identity, state_dir: home.path().into(), filters: FilterSetup::None };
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
