//! The git executable and its environment. Every git process on the host is spawned here.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;

use crate::cancel::{self, Cancel};
use crate::error::{Error, ErrorKind, Result};
use crate::git::checkout::Checkout;
use crate::process::{Capture, Detach, Env, Host, Spawn, Stdin, lossy_text, os};

const PROTOCOLS: &str = "file:git:http:https:ssh";

/// Cheap to clone and adjust, since most clones never run.
#[derive(Clone)]
pub struct GitProgram {
    path: Arc<Path>,
    /// `PATH`, without the folders that an agent can write to.
    pub search_path: Arc<[PathBuf]>,
    env: Arc<Env>,
    /// Applied in order to `env`. `None` unsets a variable.
    env_changes: Vec<(String, Option<String>)>,
    /// The value of `GIT_CONFIG_COUNT`.
    config_count: u32,
}

impl GitProgram {
    /// Finds git on `PATH`, outside the repository that contains `dir`.
    pub fn find(host: &Host, dir: &Path) -> Result<Self> {
        let root = dir.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(dir);
        let is_outside =
            |dir: &PathBuf| os::canonicalize(dir).is_ok_and(|it| !it.starts_with(root));
        let search_path: Arc<[_]> = host.search_path().into_iter().filter(is_outside).collect();
        let missing = || Error::worktree("git was not found on PATH. Install git 2.31 or later.");
        let path = os::find_program("git", &search_path).ok_or_else(missing)?.into();

        let mut env = host.env.clone();
        let joined = std::env::join_paths(search_path.iter()).unwrap_or_default();
        env.insert("PATH".into(), joined.to_string_lossy().into());
        let set = [("LC_ALL", "C"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_NO_REPLACE_OBJECTS", "1")];
        env.extend(set.map(|(key, value)| (key.into(), value.into())));
        // Otherwise `--branches` fails on a branch that another run deletes while git lists them.
        // The setting guards pruning, which Sandcastle never does.
        env.insert("GIT_REF_PARANOIA".into(), "0".into());
        env.entry("GIT_ALLOW_PROTOCOL".into()).or_insert(PROTOCOLS.into());
        let inherited = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u16>().ok());
        let config_count = inherited.unwrap_or(0).into();
        Ok(Self { path, search_path, env: env.into(), env_changes: Vec::new(), config_count })
    }

    pub fn with_env(mut self, variable: impl Into<String>, value: impl AsRef<OsStr>) -> Self {
        self.env_changes.push((variable.into(), Some(value.as_ref().to_string_lossy().into())));
        self
    }

    /// Fixes the validated paths, so that git does not follow the pointers on disk again.
    pub fn pinned(&self, checkout: &Checkout) -> Self {
        self.clone()
            .with_env("GIT_WORK_TREE", &checkout.root)
            .with_env("GIT_DIR", &checkout.git_dir)
            .with_env("GIT_COMMON_DIR", &checkout.common_dir)
    }

    /// For a command that creates a repository of its own.
    pub fn unpinned(mut self) -> Self {
        let pins = ["GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];
        self.env_changes.retain(|(variable, _)| !pins.contains(&variable.as_str()));
        self
    }

    /// Puts `entries` above all other configuration, including that in the user's environment.
    pub fn with_config(mut self, entries: &[(impl AsRef<OsStr>, impl AsRef<OsStr>)]) -> Self {
        for (number, (key, value)) in (self.config_count..).zip(entries) {
            self = self.with_env(format!("GIT_CONFIG_KEY_{number}"), key);
            self = self.with_env(format!("GIT_CONFIG_VALUE_{number}"), value);
            self.config_count += 1;
        }
        let count = self.config_count.to_string();
        self.with_env("GIT_CONFIG_COUNT", count)
    }

    /// Applies git's own rules for a submodule's URL, which by default can't name a local path.
    pub fn distrusting_urls(mut self) -> Self {
        if self.env.get("GIT_ALLOW_PROTOCOL").is_some_and(|list| list == PROTOCOLS) {
            self.env_changes.push(("GIT_ALLOW_PROTOCOL".into(), None));
        }
        self.with_env("GIT_PROTOCOL_FROM_USER", "0")
    }

    /// Runs a command that takes no stdin and asks nothing.
    pub async fn output(&self, dir: &Path, args: &[&str]) -> Result<GitOutput> {
        self.spawn(dir, args, None, Detach::Group, &Cancel::new()).await
    }

    /// `cancel` kills git at once. An abort or a timeout of the call kills it after a grace period,
    /// since a filter, a hook or the network can hang any command.
    pub async fn spawn(
        &self,
        dir: &Path,
        args: &[impl AsRef<OsStr>],
        stdin: Option<Vec<u8>>,
        detach: Detach,
        cancel: &Cancel,
    ) -> Result<GitOutput> {
        let mut env = Env::clone(&self.env);
        for (variable, value) in &self.env_changes {
            match value {
                Some(value) => env.insert(variable.clone(), value.clone()),
                None => env.remove(variable),
            };
        }
        let args: Vec<OsString> = args.iter().map(Into::into).collect();
        let spawn = Spawn::new(&*self.path, dir, env).args(&args);
        let spawn = Spawn { detach, stdin: stdin.map_or(Stdin::Closed, Stdin::bytes), ..spawn };
        let (mut capture, kill) = (Capture::default(), cancel.child_token());
        let exit = {
            let mut running = Box::pin(spawn.run_into(&mut capture, &kill));
            tokio::select! {
                exit = &mut running => exit,
                () = cancel::cancelled_after_grace() => {
                    kill.cancel();
                    running.await
                }
            }
        };
        let code = exit.map_err(|error| error.context(ErrorKind::Worktree, "git"))?;
        let stdout = capture.take_stdout();
        Ok(GitOutput { args, code, stdout, stderr: capture.finish(code).await.stderr })
    }
}

/// The version of the git that would be used, such as `2.47.3`.
pub async fn git_version(host: &Host) -> Result<String> {
    let output = GitProgram::find(host, &host.cwd)?.output(&host.cwd, &["--version"]).await?;
    Ok(output.text()?.trim_start_matches("git version ").trim().to_owned())
}

pub struct GitOutput {
    pub args: Vec<OsString>,
    pub code: i32,
    /// Bytes, since file names need not be UTF-8.
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl GitOutput {
    /// Stdout, if the command succeeded.
    pub fn bytes(self) -> Result<Vec<u8>> {
        let Self { args, code, stdout, stderr } = self;
        if code == 0 {
            return Ok(stdout);
        }
        let cause = GitError { args, code, stderr: stderr.trim().into() };
        Err(Error::worktree(cause.to_string()).caused_by(cause))
    }

    /// Stdout without its last line feed, if the command succeeded.
    pub fn text(self) -> Result<String> {
        let mut stdout = self.bytes()?;
        stdout.pop_if(|last| *last == b'\n');
        Ok(lossy_text(stdout))
    }
}

/// The cause of an [`Error`], when git exits with a code other than 0.
#[derive(Debug, thiserror::Error)]
#[error("{}", if stderr.is_empty() { format!("exited with code {code}") } else { stderr.clone() })]
pub struct GitError {
    pub args: Vec<OsString>,
    pub code: i32,
    /// Trimmed, and in English whatever the user's locale.
    pub stderr: String,
}

impl GitError {
    pub fn of(error: &Error) -> Option<&Self> {
        error.cause.as_ref()?.downcast_ref()
    }

    /// Whether git ran outside any repository. It has no exit code for that.
    pub fn is_outside_repository(&self) -> bool {
        self.stderr.contains("not a git repository (or any")
    }

    /// Whether another git held the index. Git has no exit code for that.
    pub fn is_index_locked(&self) -> bool {
        self.stderr.contains("index.lock':")
    }
}

/// The records of `-z` output.
pub fn records(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split_str("\0").filter(|record| !record.is_empty())
}

/// `records` as `-z --stdin` reads them.
pub fn nul_terminated(records: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    records.into_iter().flat_map(|it| [it.as_ref().as_encoded_bytes(), b"\0"].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[tokio::test]
    async fn a_failed_command_is_the_cause_of_its_error() {
        let scratch = Scratch::new("");
        scratch.sh("touch file .git/index.lock");
        let git = scratch.open().await.git().await.unwrap();

        let error = git.run(&["add", "file"]).await.unwrap_err();
        let cause = GitError::of(&error).unwrap();
        assert_eq!((&cause.args, cause.code), (&vec!["add".into(), "file".into()], 128));
        assert_eq!(error.message, cause.stderr);
        assert!(cause.is_index_locked());

        let error = git.run(&["config", "no.such"]).await.unwrap_err();
        assert_eq!(error.message, "exited with code 1");
        assert!(!GitError::of(&error).unwrap().is_index_locked());
    }
}
