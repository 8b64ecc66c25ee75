//! The gate: git in one checkout, unable to run programs that the repository names.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;

use super::config::GitConfig;
use super::graph::Git2Cache;
use super::program::{GitProgram, RawOutput, checked};
use super::{Checkout, drivers};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::process::{Detach, Output};

/// Good for one step. Ask the [`Repo`](super::Repo) again after anything untrusted has run.
#[derive(Clone)]
pub struct Git {
    program: GitProgram,
    pub(super) checkout: Checkout,
    pub(super) config: GitConfig,
    pub(super) libgit2: Arc<Git2Cache>,
    cancel: Cancel,
}

impl Git {
    pub(super) fn new(
        program: &GitProgram,
        checkout: &Checkout,
        config: GitConfig,
        overrides: Vec<(String, String)>,
    ) -> Self {
        let program = program.pinned(checkout).overriding(overrides);
        let (checkout, cancel) = (checkout.clone(), Cancel::new());
        Self { program, checkout, config, libgit2: Arc::default(), cancel }
    }

    fn adjusted(&self, adjust: impl FnOnce(GitProgram) -> GitProgram) -> Self {
        let git = self.clone();
        Self { program: adjust(git.program), ..git }
    }

    pub(super) fn as_submodule(&self) -> Self {
        self.adjusted(GitProgram::distrusting_urls)
    }

    /// For a command that makes a repository of its own.
    pub(super) fn unpinned(&self) -> Self {
        self.adjusted(GitProgram::unpinned)
    }

    pub(super) fn with_file(&self, variable: &str, file: &Path) -> Self {
        self.adjusted(|program| program.with(variable, file.to_string_lossy()))
    }

    pub(super) fn with_variable(&self, variable: &str, value: &str) -> Self {
        self.adjusted(|program| program.with(variable, value))
    }

    /// With `settings` above all others.
    pub(super) fn with_settings(&self, settings: &[(&str, &str)]) -> Self {
        let settings = settings.iter().map(|(key, value)| ((*key).into(), (*value).into()));
        self.adjusted(|program| program.overriding(settings.collect()))
    }

    /// Git whose commands `cancel` kills at once.
    pub(super) fn with_cancel(&self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self.clone() }
    }

    pub(super) fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// Returns stdout without its last line feed.
    pub(super) async fn run(&self, args: &[&str]) -> Result<String> {
        checked(self.output(args).await?)
    }

    /// Like [`Self::run`], where exit code 1 means "no such thing".
    pub(super) async fn run_optional(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self.output(args).await?;
        if output.exit_code == 1 { Ok(None) } else { checked(output).map(Some) }
    }

    pub(super) async fn output(&self, args: &[&str]) -> Result<Output> {
        Ok(self.raw(args, None).await?.text())
    }

    /// Stdout as it is, for a command that takes or prints file names.
    pub(super) async fn run_bytes(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.raw(args, None).await?.checked()
    }

    /// Like [`Self::bytes`], with `stdin`.
    pub(super) async fn run_with_stdin(&self, args: &[&str], stdin: Vec<u8>) -> Result<Vec<u8>> {
        self.raw(args, Some(stdin)).await?.checked()
    }

    pub(super) async fn raw(
        &self,
        args: &[impl AsRef<OsStr>],
        stdin: Option<Vec<u8>>,
    ) -> Result<RawOutput> {
        self.execute(args, stdin, Detach::Group).await
    }

    /// For slow commands that are safe to kill, and must not prompt.
    pub(super) async fn run_detached(&self, args: &[&str], cancel: &Cancel) -> Result<String> {
        checked(self.with_cancel(cancel).execute(args, None, Detach::Session).await?.text())
    }

    /// For commands that may ask the user for a passphrase.
    pub(super) async fn run_interactive(
        &self,
        args: &[&str],
        stdin: Option<Vec<u8>>,
    ) -> Result<String> {
        checked(self.execute(args, stdin, Detach::No).await?.text())
    }

    async fn execute(
        &self,
        args: &[impl AsRef<OsStr>],
        stdin: Option<Vec<u8>>,
        apart: Detach,
    ) -> Result<RawOutput> {
        let output =
            self.program.run(&self.checkout.root, args, stdin, apart, &self.cancel).await?;
        drivers::refusal_in(&output.stderr).map_or(Ok(output), Err)
    }
}

/// The records of `-z` output.
pub(super) fn records(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split_str("\0").filter(|record| !record.is_empty())
}

/// `records` as `-z --stdin` reads them.
pub(super) fn nul_terminated(records: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    records.into_iter().flat_map(|record| [record.as_ref(), b"\0"].concat()).collect()
}
