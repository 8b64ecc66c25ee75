//! `verify`: the target branch moves only to a commit on which the user's check has passed.
//!
//! One run at a time merges the target into its branch, checks the result, and lands that very
//! commit. A run that fails leaves the merge queue while its agent repairs the work.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use futures_util::FutureExt;

use super::exec::run_with_tail;
use super::iteration::Iteration;
use super::land::{TargetMerges, report_landed};
use super::options::VerifyOptions;
use super::setup::{BranchPlan, WorkingTree};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{EventKind, Level, tail};
use crate::git::{self, CleanCheckout, MergeConflict};
use crate::process::Stdout;
use crate::sandbox::Exec;
use crate::state::join_merge_queue;

/// The user, and runs without `verify`, can move the target during a check.
const MAX_CHECKS: u32 = 10;

/// Checks one iteration's work, and lands it.
pub struct Verifier<'a> {
    options: &'a VerifyOptions,
    iteration: &'a Iteration<'a>,
    repairs: u32,
    pub merges: TargetMerges,
}

impl<'a> Verifier<'a> {
    pub fn new(options: &'a VerifyOptions, iteration: &'a Iteration<'a>) -> Self {
        Self { options, iteration, repairs: 0, merges: TargetMerges::default() }
    }

    /// Checks the work and, under merge-to-head, lands it if it passes.
    pub async fn verify(&mut self) -> Result<Option<Rejection>> {
        let iteration @ Iteration { tree, report, .. } = self.iteration;
        let worktree = tree.worktree()?;
        iteration.sync_out().await?;
        let (head, tip) = (worktree.reattach_head(report).await?, tree.tip().await?);
        if tree.branches.merges() && !self.needs_check(&tip).await? {
            return Ok(None);
        }
        if let Some(operation) = tree.reader()?.unfinished_operation().await? {
            return Ok(Some(Rejection::OffBranch(format!("has an unfinished {operation}"))));
        }
        if head.commit != tip {
            return Ok(Some(Rejection::OffBranch(format!("is on '{}' instead", head.name()))));
        }
        report.emit(EventKind::VerifyStarted);
        if tree.branches.merges() {
            self.check_and_land().await
        } else {
            check_commit(iteration, self.options, &tip, &tip).await
        }
    }

    /// Only an iteration that made no commits goes unchecked.
    async fn needs_check(&self, tip: &str) -> Result<bool> {
        let Iteration { tree, base, report, .. } = self.iteration;
        if tree.branches.target.undo_agent_move(tree.worktree()?).await? {
            let target = tree.branches.origin.name();
            report
                .notice(&format!("The agent moved '{target}' past the check. It was moved back."));
        }
        let merge = tree.merge(tip)?;
        Ok(tree.has_work(base, tip)
            && (!merge.skip_if_empty(&tree.branches.origin_tip().await?).await?
                || (tip != base && merge.tip_may_be_agents().await?)))
    }

    async fn check_and_land(&mut self) -> Result<Option<Rejection>> {
        let iteration @ Iteration { tree, report, cancel, .. } = self.iteration;
        let (branches, target) = (&tree.branches, tree.branches.origin.name());
        let join = join_merge_queue(&branches.repo.locks, cancel);
        let _queue_lock = report.task("Waiting in the merge queue", join).await?;
        for _ in 0..MAX_CHECKS {
            let (tip, onto) = (tree.tip().await?, branches.origin_tip().await?);
            let merge = tree.merge(&tip)?;
            let merged = match Box::pin(merge.preview(&onto, cancel)).await {
                Ok(merged) => merged,
                Err(error) => {
                    let Some(conflict) = MergeConflict::of(&error) else { return Err(error) };
                    let (commit, output) = (conflict.merged_with.clone(), conflict.lines.clone());
                    return Ok(Some(Rejection::Conflict { commit, output }));
                }
            };
            self.merges.record(iteration, &tip, &merged).await?;
            let rejection = check_commit(iteration, self.options, &tip, &merged.commit).await?;
            if rejection.is_some() {
                return Ok(rejection);
            }
            let landing = Box::pin(merge.land_exactly(&merged, cancel));
            let title = format!("Merging to {target}");
            if report.checked_task(&title, landing, |has_landed| *has_landed).await? {
                report_landed(iteration, &merged);
                self.merges.landed = Some(merged.commit);
                return Ok(None);
            }
            report.status(Level::Info, &format!("'{target}' moved during the check"));
        }
        let why = format!("'{target}' moved during each of {MAX_CHECKS} checks");
        Err(verification_failed(tree, &why, "").await)
    }

    /// Readies the sandbox for a repair and returns the agent's instructions. Fails if the repairs
    /// are spent.
    pub async fn begin_repair(&mut self, rejection: &Rejection) -> Result<String> {
        let iteration @ Iteration { tree, sandbox, report, cancel, .. } = self.iteration;
        let (why, output) = rejection.describe(&tree.branches);
        if self.repairs == self.options.max_repairs {
            return Err(verification_failed(tree, &why, output).await);
        }
        self.repairs += 1;
        let status =
            format!("Repair {}/{}: {why}\n{output}", self.repairs, self.options.max_repairs);
        report.status(Level::Warning, status.trim_end());
        if let Rejection::Conflict { commit, .. } = rejection {
            iteration.sync_in(&[commit]).await?;
            let merge = Exec::new(format!("git merge --no-commit --no-ff {commit}"));
            // Git stops at the conflicts, or refuses to begin if changes are in its way.
            sandbox.inner.exec(Exec { cwd: Some(sandbox.cwd.clone()), ..merge }, cancel).await?;
        }
        Ok(rejection.instructions(&tree.branches))
    }
}

/// Moves the worktree from `tip` to `commit`, checks it, and restores the uncommitted changes.
/// They are set aside so that a file which the agent forgot to commit can't make the check pass.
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

pub enum Rejection {
    CheckFailed {
        /// Such as "`npm test` exited with code 1".
        how: String,
        output: String,
    },
    Conflict {
        /// The target's commit that the branch conflicts with.
        commit: String,
        output: String,
    },
    /// The worktree has left its branch, or is in the middle of a rebase or the like.
    OffBranch(String),
}

impl Rejection {
    /// What went wrong, as a clause, and the output that shows it.
    pub fn describe(&self, branches: &BranchPlan) -> (String, &str) {
        let (branch, target) = (&branches.branch, branches.origin.name());
        match self {
            Self::CheckFailed { how, output } => {
                let merged =
                    if branches.merges() { &format!(" with the latest '{target}'") } else { "" };
                (format!("on '{branch}'{merged}, the check {how}"), output)
            }
            Self::Conflict { output, .. } => {
                (format!("'{branch}' conflicts with the latest '{target}'"), output)
            }
            Self::OffBranch(how) => (format!("the worktree of '{branch}' {how}"), ""),
        }
    }

    /// The prompt for a repair.
    pub fn instructions(&self, branches: &BranchPlan) -> String {
        let branch = &branches.branch;
        let task = match self {
            Self::CheckFailed { .. } => format!(
                "Fix the cause, without weakening the check, and commit the fix on '{branch}'. \
                 Only committed files are checked."
            ),
            Self::Conflict { commit, .. } => format!(
                "The merge should be in progress here; if `git status` shows none, commit your \
                 changes and run `git merge --no-ff {commit}`. Resolve the conflicts so that both \
                 sides' changes keep working, and commit the merge."
            ),
            Self::OffBranch(_) => {
                format!("Put that right, and leave your work committed on '{branch}'.")
            }
        };
        let (why, output) = self.describe(branches);
        let output =
            if output.is_empty() { "" } else { &format!("<output>\n{output}\n</output>\n\n") };
        format!("Your work is not accepted yet: {why}.\n\n{output}{task}")
    }
}

/// The run's error, which says where the rejected work is.
pub async fn verification_failed(tree: &WorkingTree, why: &str, output: &str) -> Error {
    let branches = &tree.branches;
    let (branch, target) = (&branches.branch, branches.origin.name());
    let is_in_target = async {
        let git = branches.repo.reader(&branches.repo.checkout)?;
        git.contains(&branches.origin_tip().await?, &tree.tip().await?).await
    };
    let location = if !branches.merges() {
        format!("The work is safe on branch '{branch}'.")
    } else if is_in_target.await.unwrap_or(false) {
        format!("The work is on '{target}' all the same: it was merged there before the check.")
    } else {
        format!("The work is safe on branch '{branch}', and '{target}' is untouched.")
    };
    let reason = format!("Verification failed: {why}.\n{output}");
    let message = format!("{}\n\n{location}", reason.trim_end());
    Error::new(ErrorKind::Verification { output: output.into() }, message)
}
