//! Runs the `git` command, with every program that the repository names disabled.

pub mod config;
pub mod overrides;
mod program;

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use self::program::GitOutput;
use super::checkout::Checkout;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::process::{Detach, shell};

pub use self::config::{ConfigEntry, GitConfig, split_key};
pub use self::program::{GitError, GitProgram, git_version, nul_terminated, records};

/// `git fetch`. Only the flag can override the repository's `remote.<name>.uploadpack`.
pub const FETCH: [&str; 4] = ["fetch", "--quiet", "--no-tags", "--upload-pack=git-upload-pack"];

/// Git in one checkout; `query/refs.rs` adds its queries. It is valid for one step: get another
/// from the `Repo` after anything untrusted has run, which may have changed the configuration.
#[derive(Clone)]
pub struct Git {
    program: GitProgram,
    pub(crate) checkout: Checkout,
    pub(crate) config: GitConfig,
    /// Opened by the first query, and kept because it caches the commits that it has read.
    pub(crate) libgit2: Arc<Mutex<Option<git2::Repository>>>,
    /// Kills the running command at once.
    pub(crate) cancel: Cancel,
    pub(crate) signs_commits: bool,
    detach: Detach,
}

impl Git {
    pub(crate) fn new(program: GitProgram, checkout: Checkout, config: GitConfig) -> Self {
        let signs_commits = config.flag("commit.gpgsign") == Some(true);
        let (libgit2, cancel) = Default::default();
        Self { program, checkout, config, libgit2, cancel, signs_commits, detach: Detach::Group }
    }

    pub(crate) fn with_program(&self, adjust: impl FnOnce(GitProgram) -> GitProgram) -> Self {
        let git = self.clone();
        Self { program: adjust(git.program), ..git }
    }

    pub(crate) fn with_env(&self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.with_program(|program| program.with_env(variable, value))
    }

    pub(crate) fn with_config(&self, entries: &[(&str, &str)]) -> Self {
        self.with_program(|program| program.with_config(entries))
    }

    pub(crate) fn with_cancel(&self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self.clone() }
    }

    /// Returns stdout without its last line feed.
    pub(crate) async fn run(&self, args: &[&str]) -> Result<String> {
        self.output(args, None).await?.text()
    }

    /// Like [`Self::run`], for a command whose exit code 1 means "not found" or "no".
    pub(crate) async fn run_optional(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self.output(args, None).await?;
        if output.code == 1 { Ok(None) } else { output.text().map(Some) }
    }

    /// Returns stdout as it is, for a command that prints file names or contents.
    pub(crate) async fn run_bytes(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.output(args, None).await?.bytes()
    }

    /// Like [`Self::run_bytes`], with `--` and `paths` after `args`.
    pub(crate) async fn run_on_paths(
        &self,
        args: &[&str],
        paths: &[impl AsRef<OsStr>],
    ) -> Result<Vec<u8>> {
        let args = args.iter().chain(&["--"]).map(OsStr::new);
        let args: Vec<_> = args.chain(paths.iter().map(AsRef::as_ref)).collect();
        self.run_bytes(&args).await
    }

    pub(crate) async fn run_with_stdin(&self, args: &[&str], stdin: Vec<u8>) -> Result<Vec<u8>> {
        self.output(args, Some(stdin)).await?.bytes()
    }

    /// Runs without a terminal, for a slow command that is safe to kill and must not prompt.
    pub(crate) async fn run_detached(&self, args: &[&str], cancel: &Cancel) -> Result<String> {
        Self { detach: Detach::Session, ..self.with_cancel(cancel) }.run(args).await
    }

    /// Runs on the user's terminal, for a command that may ask for a passphrase.
    pub(crate) async fn run_interactive(&self, args: &[&str], stdin: Vec<u8>) -> Result<String> {
        Self { detach: Detach::No, ..self.clone() }.output(args, Some(stdin)).await?.text()
    }

    /// Leaves the exit code to the caller.
    pub(crate) async fn output(
        &self,
        args: &[impl AsRef<OsStr>],
        stdin: Option<Vec<u8>>,
    ) -> Result<GitOutput> {
        let Self { program, checkout, detach, cancel, .. } = self;
        let output = program.spawn(&checkout.root, args, stdin, *detach, cancel).await?;
        overrides::refusal_in(&output.stderr).map_or(Ok(output), Err)
    }

    /// Fails if the branch has left `tip`, which `git branch -D` would not.
    pub(crate) async fn delete_branch(&self, branch: &str, tip: &str) -> Result<()> {
        // `--no-deref`, since a sandbox may have made it a symbolic ref to another branch.
        let args = ["update-ref", "--no-deref", "-d", &format!("refs/heads/{branch}"), tip];
        self.run(&args).await.map(drop)
    }

    /// Makes an empty commit. Staged changes stay staged.
    pub async fn commit_empty(&self, message: &str) -> Result<()> {
        let args = ["commit", "--allow-empty", "--only", "-m", message];
        self.run_interactive(&args, Vec::new()).await.map(drop)
    }
}

/// The start of a git command for the user to run, in `folder` if one is given.
pub fn git_in(folder: Option<&Path>) -> String {
    folder.map_or("git".into(), |path| format!("git -C {}", quoted(path)))
}

pub fn quoted(path: &Path) -> String {
    shell::quote_if_needed(&path.to_string_lossy())
}
