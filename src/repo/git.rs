//! The gate: git in one checkout, unable to run programs that the repository names.

use std::path::Path;
use std::sync::Arc;

use super::config::Config;
use super::graph::Library;
use super::program::{Program, checked};
use super::{Checkout, drivers};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::process::{Apart, Output};

/// Good for one step. Ask the [`Repo`](super::Repo) again after anything untrusted has run.
#[derive(Clone)]
pub struct Git {
    program: Program,
    pub(super) checkout: Checkout,
    pub(super) config: Config,
    pub(super) library: Arc<Library>,
}

impl Git {
    pub(super) fn new(
        program: &Program,
        checkout: &Checkout,
        config: Config,
        overrides: Vec<(String, String)>,
    ) -> Self {
        let program = program.pinned(checkout).overriding(overrides);
        Self { program, checkout: checkout.clone(), config, library: Arc::default() }
    }

    fn adjusted(&self, adjust: impl FnOnce(Program) -> Program) -> Self {
        let git = self.clone();
        Self { program: adjust(git.program), ..git }
    }

    pub(super) fn as_submodule(&self) -> Self {
        self.adjusted(Program::distrusting_urls)
    }

    /// For a command that makes a repository of its own.
    pub(super) fn outside(&self) -> Self {
        self.adjusted(Program::unpinned)
    }

    pub(super) fn with_file(&self, variable: &str, file: &Path) -> Self {
        self.adjusted(|program| program.with(variable, file.to_string_lossy()))
    }

    /// Runs to the end, whatever else happens, and returns stdout without its last line feed.
    pub(super) async fn run(&self, args: &[&str]) -> Result<String> {
        checked(self.output(args).await?)
    }

    /// Like [`Self::run`], where exit code 1 means "no such thing".
    pub(super) async fn find(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self.output(args).await?;
        if output.exit_code == 1 { Ok(None) } else { checked(output).map(Some) }
    }

    pub(super) async fn output(&self, args: &[&str]) -> Result<Output> {
        self.execute(args, Apart::Group, &Cancel::new()).await
    }

    /// For slow commands that are safe to kill.
    pub(super) async fn run_until(&self, args: &[&str], cancel: &Cancel) -> Result<String> {
        checked(self.execute(args, Apart::Session, cancel).await?)
    }

    /// For commands that may ask the user for a passphrase.
    pub(super) async fn run_attended(&self, args: &[&str]) -> Result<String> {
        checked(self.execute(args, Apart::No, &Cancel::new()).await?)
    }

    async fn execute(&self, args: &[&str], apart: Apart, cancel: &Cancel) -> Result<Output> {
        let output = self.program.run(&self.checkout.root, args, apart, cancel).await?;
        drivers::tripped(&output.stderr).map_or(Ok(output), Err)
    }
}
