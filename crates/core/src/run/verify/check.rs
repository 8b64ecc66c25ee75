//! Running the user's check on exactly one commit.
//!
//! Uncommitted changes are set aside meanwhile, so that a file which the agent forgot to commit
//! can't make the check pass.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use futures_util::FutureExt;

use super::rejection::{Rejection, verification_failed};
use crate::error::Result;
use crate::events::tail;
use crate::git::{self, CleanCheckout};
use crate::process::Stdout;
use crate::run::exec::run_with_tail;
use crate::run::iteration::Iteration;
use crate::run::options::VerifyOptions;
use crate::sandbox::Exec;

/// Moves the worktree from `tip` to `commit`, checks it, and restores the uncommitted changes.
pub async fn check_commit(
    iteration: &Iteration<'_>,
    options: &VerifyOptions,
    tip: &str,
    commit: &str,
) -> Result<Option<Rejection>> {
    let worktree = iteration.tree.worktree()?;
    let mut files = CleanCheckout::new(worktree, iteration.report, iteration.started);
    let outcome = Box::pin(async {
        check_out(iteration, &mut files, tip, commit).await?;
        let outcome = run_command(iteration, options).await;
        let undone = undo_writes(iteration, &mut files).await;
        outcome.and_then(|rejection| undone.map(|()| rejection))
    });
    let outcome = outcome.await;
    let set_aside = files.set_aside_paths();
    // What is not restored by the timeout stays on its rescue branch, which a notice names.
    with_timeout(iteration, Box::pin(files.restore()).map(Ok)).await.ok();
    let mut rejection = outcome?;
    iteration.sync_in(&[]).await?;
    if let (Some(Rejection::CheckFailed { how, .. }), Some(paths)) = (&mut rejection, set_aside) {
        *how += &format!(", without the uncommitted changes to {paths}");
    }
    Ok(rejection)
}

async fn check_out(
    iteration: &Iteration<'_>,
    files: &mut CleanCheckout<'_>,
    tip: &str,
    commit: &str,
) -> Result<()> {
    let tree = iteration.tree;
    let check_out = async {
        let is_at_commit = files.check_out(tip, commit, setup_files(iteration).await?).await?;
        // The target may have added a submodule, or the agent emptied one.
        if is_at_commit && tree.fills_submodules {
            git::fill_submodules(tree.worktree()?, iteration.cancel).await?;
        }
        Ok(is_at_commit)
    };
    if with_timeout(iteration, check_out).await? {
        return Ok(());
    }
    Err(verification_failed(tree, "the worktree has left the commit to be checked", "").await)
}

/// However this ends, the command is no longer running.
async fn run_command(
    iteration: &Iteration<'_>,
    VerifyOptions { command, timeout, .. }: &VerifyOptions,
) -> Result<Option<Rejection>> {
    iteration.sync_in(&[]).await?;
    let (cwd, env) = (Some(iteration.sandbox.cwd.clone()), iteration.agent_env.clone());
    let start = |lines, cancel| async move {
        let exec = Exec { cwd, env, stdout: Stdout::Lines(lines), ..Exec::new(command) };
        iteration.sandbox.inner.exec(exec, &cancel).await
    };
    let check = async {
        let (output, streamed) = run_with_tail(command, *timeout, iteration.cancel, start).await?;
        let (how, stdout, stderr) = match output {
            Some(output) if output.exit_code == 0 => return Ok(None),
            Some(output) => {
                let stdout = if streamed.is_empty() { output.stdout } else { streamed };
                (format!("exited with code {}", output.exit_code), stdout, output.stderr)
            }
            None => (format!("timed out after {timeout}"), streamed, String::new()),
        };
        // An agent that takes its prompt in argv could not be given a NUL.
        let [stdout, stderr] =
            [stdout, stderr].map(|text| tail::last_lines(&text).replace('\0', ""));
        let output = format!("{stdout}\n{stderr}").trim().into();
        Ok(Some(Rejection::CheckFailed { how: format!("`{command}` {how}"), output }))
    };
    iteration.report.check(command, check, Option::is_none).await
}

/// Removes what the check wrote.
async fn undo_writes(iteration: &Iteration<'_>, files: &mut CleanCheckout<'_>) -> Result<()> {
    files.mark_dirty();
    iteration.sync_out().await?;
    with_timeout(iteration, files.undo_writes()).await
}

/// A git filter can hang, and the merge queue is locked meanwhile.
async fn with_timeout<T>(
    iteration: &Iteration<'_>,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let title = "Preparing the worktree for the check";
    iteration.tree.with_timeout(title, iteration.cancel, |_| step).await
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
