//! Runs the user's check on exactly one commit.
//!
//! Uncommitted changes are set aside meanwhile, so that a file which the agent forgot to commit
//! can't make the check pass.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::ignored_files::AddedFiles;
use super::rejection::{Rejection, failure};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::events::{EventKind, abbreviated_list, tail};
use crate::git::{self, CleanCheckout, ProtectedPaths};
use crate::process::Output;
use crate::run::exec::run_with_tail;
use crate::run::iteration::Iteration;
use crate::run::options::VerifyOptions;
use crate::sandbox::Exec;

/// Moves the branch from `tip` to `commit` and checks it, if there is a check. `onto` is the
/// target's commit, if `commit` is a merge with it.
pub async fn check_commit(
    iteration: &Iteration<'_>,
    options: Option<&VerifyOptions>,
    tip: &str,
    commit: &str,
    onto: Option<&str>,
) -> Result<Option<Rejection>> {
    let Some(options) = options else { return Ok(None) };
    let mut check = Check::new(iteration, options)?;
    let outcome = Box::pin(check.run(tip, commit, onto)).await;
    check.finish().await;
    outcome
}

/// [`Self::finish`] must follow, even after an error.
pub struct Check<'a> {
    iteration: &'a Iteration<'a>,
    options: &'a VerifyOptions,
    files: CleanCheckout<'a>,
    /// Stops only the command, whose result is then of no use.
    pub outdated: Cancel,
    /// A speculative check's results, which count only once it is confirmed.
    unconfirmed: Option<Vec<EventKind>>,
    /// What a speculative check has added.
    added: Option<AddedFiles<'a>>,
}

impl<'a> Check<'a> {
    fn new(iteration: &'a Iteration<'a>, options: &'a VerifyOptions) -> Result<Self> {
        let Iteration { tree, report, started, cancel, .. } = iteration;
        let files = CleanCheckout::new(tree.worktree()?, report, *started);
        Ok(Self {
            iteration,
            options,
            files,
            outdated: cancel.child_token(),
            unconfirmed: None,
            added: None,
        })
    }

    /// A check of a commit that has other runs' work, which leaves the branch where it is.
    pub fn speculative(iteration: &'a Iteration<'a>, options: &'a VerifyOptions) -> Result<Self> {
        let check = Self::new(iteration, options)?;
        Ok(Self { files: check.files.speculative(), unconfirmed: Some(Vec::new()), ..check })
    }

    /// Goes from `tip` to `commit`, its merge with `onto` if that is given, and checks it.
    pub async fn run(
        &mut self,
        tip: &str,
        commit: &str,
        onto: Option<&str>,
    ) -> Result<Option<Rejection>> {
        self.check_out(tip, commit).await?;
        if self.unconfirmed.is_none() {
            return self.run_commands(commit, onto).await;
        }
        let Iteration { sandbox, sync, cancel, .. } = self.iteration;
        sync.sync_in(&[]).await?;
        let added = AddedFiles::before_check(&*sandbox.inner, self.options.timeout, cancel).await?;
        let outcome = Box::pin(self.run_commands(commit, onto)).await;
        self.added = OptionFuture::from(added.map(AddedFiles::after_check)).await.flatten();
        outcome
    }

    async fn run_commands(
        &mut self,
        commit: &str,
        onto: Option<&str>,
    ) -> Result<Option<Rejection>> {
        let outcome = self.run_command("").await;
        let undone = self.undo_writes().await;
        let mut rejection = outcome.and_then(|rejection| undone.map(|()| rejection))?;
        if rejection.is_none() && !self.options.protect.is_empty() {
            rejection = Box::pin(self.check_protected(commit, onto)).await?;
        }
        if let Some(Rejection::CheckFailed { how, .. }) = &mut rejection
            && let Some(paths) = self.files.set_aside_paths()
        {
            *how += &format!(", without the uncommitted changes to {paths}");
        }
        Ok(rejection)
    }

    /// Makes a speculative check count, and moves the branch from `tip` to what it checked.
    pub async fn confirm(&mut self, tip: &str) -> Result<()> {
        self.files.confirm(tip).await?;
        self.unconfirmed.take().into_iter().flatten().for_each(|it| self.iteration.report.emit(it));
        Ok(())
    }

    /// What is not restored by the timeout stays on its rescue branch, which a notice names.
    pub async fn finish(self) {
        if let Some(added) = self.added.filter(|_| self.unconfirmed.is_some()) {
            added.remove().await;
        }
        with_timeout(self.iteration, Box::pin(self.files.restore()).map(Ok)).await.ok();
    }

    async fn check_out(&mut self, tip: &str, commit: &str) -> Result<()> {
        let (iteration @ Iteration { tree, cancel, .. }, files) = (self.iteration, &mut self.files);
        let check_out = async {
            let is_at_commit = files.check_out(tip, commit, setup_files(iteration).await?).await?;
            // The target may have added a submodule, or the agent emptied one.
            if is_at_commit && tree.branches.options.submodules {
                git::fill_submodules(tree.worktree()?, cancel).await?;
            }
            Ok(is_at_commit)
        };
        if with_timeout(iteration, check_out).await? {
            return Ok(());
        }
        Err(failure(tree, "the worktree has left the commit to be checked", "").await)
    }

    /// Runs the check again with the target's version of the protected paths, if the work changes any.
    async fn check_protected(
        &mut self,
        commit: &str,
        onto: Option<&str>,
    ) -> Result<Option<Rejection>> {
        let iteration @ Iteration { tree, report, .. } = self.iteration;
        let original = match onto {
            Some(onto) => onto.into(),
            None => tree.branches.fork_point(commit).await?,
        };
        let paths = ProtectedPaths { worktree: tree.worktree()?, patterns: &self.options.protect };
        for pattern in paths.unmatched(&original).await? {
            report.notice(&format!("verify.protect's {pattern:?} matches no file of the target."));
        }
        self.files.mark_dirty();
        let changed = with_timeout(iteration, paths.switch(commit, &original)).await;
        let outcome = match changed {
            Ok(changed) if changed.is_empty() => return Ok(None),
            Ok(changed) => {
                let variant =
                    format!(" with the protected {} as before", abbreviated_list(&changed, 5));
                self.run_command(&variant).await
            }
            Err(error) => Err(error),
        };
        let undo = async {
            iteration.sync.sync_out().await?;
            with_timeout(iteration, paths.switch(&original, commit)).await?;
            with_timeout(iteration, self.files.undo_writes()).await
        };
        let undone = undo.await;
        outcome.and_then(|rejection| undone.map(|()| rejection))
    }

    /// However this ends, the command is no longer running. `variant` says how the files differ.
    async fn run_command(&mut self, variant: &str) -> Result<Option<Rejection>> {
        let Iteration { sandbox, ref agent_env, report, cancel, sync, .. } = *self.iteration;
        let VerifyOptions { command, timeout, .. } = self.options;
        sync.sync_in(&[]).await?;
        let start = |stdout, cancel| async move {
            let exec = Exec { env: agent_env.clone(), stdout, ..sandbox.command(command) };
            sandbox.inner.exec(exec, &cancel).await
        };
        let check = async {
            let (output, streamed) =
                match run_with_tail(command, *timeout, &self.outdated, start).await {
                    Err(error) if error.is_aborted() && !cancel.is_cancelled() => {
                        return Ok((Some("was stopped".into()), String::new()));
                    }
                    ended => ended?,
                };
            let (failure, stdout, stderr) = match output {
                Some(Output { stdout, stderr, exit_code }) => {
                    let failure = (exit_code != 0).then(|| format!("exited with code {exit_code}"));
                    (failure, if streamed.is_empty() { stdout } else { streamed }, stderr)
                }
                None => (Some(format!("timed out after {timeout}")), streamed, String::new()),
            };
            // An agent that takes its prompt in argv could not be given a NUL.
            let tails = [stdout, stderr].map(|text| tail::last_lines(&text).replace('\0', ""));
            Ok((failure, tails.join("\n").trim().to_owned()))
        };
        let place = if self.unconfirmed.is_some() { " on top of the runs ahead" } else { "" };
        let title = format!("Verifying{place}{variant}: {command}");
        let (failure, output) = report.checked_task(&title, check, |it| it.0.is_none()).await?;
        let passed = failure.is_none();
        let result =
            EventKind::Checked { command: command.clone(), passed, output: output.clone() };
        match &mut self.unconfirmed {
            Some(results) => results.push(result),
            None => report.emit(result),
        }
        Ok(failure.map(|how| Rejection::CheckFailed {
            how: format!("`{command}` {how}{variant}"),
            output,
        }))
    }

    /// Removes what the check wrote.
    async fn undo_writes(&mut self) -> Result<()> {
        self.files.mark_dirty();
        self.iteration.sync.sync_out().await?;
        with_timeout(self.iteration, self.files.undo_writes()).await
    }
}

/// A git filter can hang, and the runs behind in the merge queue wait meanwhile.
async fn with_timeout<T>(
    Iteration { tree, cancel, .. }: &Iteration<'_>,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    tree.with_timeout("Preparing the worktree for the check", cancel, |_| step).await
}

/// The unchanged files of set-up, relative to the worktree's root. They stay for the check.
async fn setup_files(Iteration { tree, sandbox, .. }: &Iteration<'_>) -> Result<HashSet<PathBuf>> {
    let repo = &tree.branches.repo;
    let from_root = |path: &String| {
        let path = repo.prefix.join(path.trim_matches('/'));
        path.components().filter(|part| *part != Component::CurDir).collect()
    };
    let copied = tree.copied_paths.iter().chain(&sandbox.copied_paths).map(from_root);
    // The record of set-up's files does not look into submodules or other repositories.
    let is_repository =
        |dir: &Path| dir != Path::new("") && repo.checkout.root.join(dir).join(".git").exists();
    let copied = copied.filter(|path: &PathBuf| path.ancestors().any(is_repository));
    Ok(copied.chain(git::unchanged_setup_files(tree.worktree()?).await?).collect())
}
