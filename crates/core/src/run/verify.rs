//! `verify`: the target branch moves only to a commit on which the user's check has passed.
//!
//! One run at a time merges the target into its branch, checks the result, and lands that very
//! commit. A run that fails leaves the merge queue while its agent repairs the work.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use futures_util::FutureExt;

use super::exec::run_with_tail;
use super::iteration::Iteration;
use super::land::{Merges, report_landed};
use super::options::{LoopOptions, VerifyOptions};
use super::setup::BranchPlan;
use super::task::UnattendedAgent;
use crate::error::{Error, ErrorKind, Result};
use crate::events::{EventKind, Level, abbreviated_list, tail};
use crate::git::{self, CleanCheckout, MergeConflict, ProtectedPaths};
use crate::process::Output;
use crate::sandbox::Exec;
use crate::state::join_merge_queue;

/// The user, and runs without `verify`, can move the target during a check.
const MAX_CHECKS: u32 = 10;

/// For a task's conflicts, or work on the wrong branch. `maxRepairs` is for its check alone.
const MAX_CONFLICT_REPAIRS: u32 = 3;

/// A task that has no `verify` lands this way too, for the queue and the repair of conflicts.
#[derive(Clone, Copy)]
pub struct Verifier<'a> {
    pub iteration: &'a Iteration<'a>,
    pub options: &'a LoopOptions,
}

impl Verifier<'_> {
    /// Has the agent repair its work until that is accepted, or the repairs are spent.
    pub async fn run(self, agent: &mut UnattendedAgent<'_>, merges: &mut Merges) -> Result<()> {
        let iteration @ Iteration { tree, sandbox, report, cancel, .. } = self.iteration;
        let max_repairs = self.options.verify.as_ref().map_or(0, |it| it.max_repairs);
        let (mut repairs, mut conflict_repairs) = (0, 0);
        while !agent.has_unfinished_task()
            && let Some(rejection) = self.verify(merges).await?
        {
            let (count, max) = match rejection {
                Rejection::Conflict { .. } | Rejection::OffBranch(_)
                    if self.options.task.is_some() =>
                {
                    (&mut conflict_repairs, MAX_CONFLICT_REPAIRS)
                }
                _ => (&mut repairs, max_repairs),
            };
            let (why, output) = rejection.describe(&tree.branches);
            if *count == max {
                return Err(self.failure(&why, output).await);
            }
            *count += 1;
            let status = format!("Repair {count}/{max}: {why}\n{output}");
            report.status(Level::Warning, status.trim_end());
            if let Rejection::Conflict { commit, .. } = &rejection {
                iteration.sync.sync_in(&[commit]).await?;
                let merge = sandbox.command(&format!("git merge --no-commit --no-ff {commit}"));
                // Git stops at the conflicts, or refuses to begin if changes are in its way.
                sandbox.inner.exec(merge, cancel).await?;
            }
            agent.repair(iteration, rejection.instructions(&tree.branches)).await?;
        }
        Ok(())
    }

    /// Checks the work and, under merge-to-head, lands it if it passes.
    async fn verify(self, merges: &mut Merges) -> Result<Option<Rejection>> {
        let iteration @ Iteration { tree, report, .. } = self.iteration;
        let worktree = tree.worktree()?;
        iteration.sync.sync_out().await?;
        let (head, tip) = (worktree.reattach_head(report).await?, tree.tip().await?);
        if let Some(how) = self.find_stray_work(&tip).await? {
            return Ok(Some(Rejection::OffBranch(how)));
        }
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
        match tree.branches.merges() {
            true => self.check_and_land(merges).await,
            false => self.check_commit(&tip, &tip, None).await,
        }
    }

    /// A task whose branch is empty is closed, so its agent must not have committed on another.
    async fn find_stray_work(self, tip: &str) -> Result<Option<String>> {
        let (tree, git) = (self.iteration.tree, self.iteration.tree.reader()?);
        if self.options.task.is_none() {
            return Ok(None);
        }
        let target = tree.branches.origin_tip().await?;
        if git.contains(&target, tip).await? {
            for commit in tree.worktree()?.commits_made().await?.unwrap_or_default() {
                if !git.contains(&target, &commit).await?
                    && git.is_on_user_branch(&commit, None).await?
                {
                    return Ok(Some(format!("made the commit {commit} on another branch")));
                }
            }
        }
        Ok(None)
    }

    /// Only an iteration that made no commits goes unchecked.
    async fn needs_check(self, tip: &str) -> Result<bool> {
        let Iteration { tree, base, report, .. } = self.iteration;
        let (branches, target) = (&tree.branches, tree.branches.origin.name());
        if branches.target.undo_agent_move(tree.worktree()?).await? {
            let notice = format!("The agent moved '{target}' past the check. It was moved back.");
            report.notice(&notice);
        }
        let merge = tree.merge(tip)?;
        Ok(tree.has_work(base, tip)
            && (!merge.skip_if_empty(&branches.origin_tip().await?).await?
                || (tip != base && merge.tip_may_be_agents().await?)))
    }

    async fn check_and_land(self, merges: &mut Merges) -> Result<Option<Rejection>> {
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
            merges.record(iteration, &tip, &merged).await?;
            if let Some(rejection) = self.check_commit(&tip, &merged.commit, Some(&onto)).await? {
                return Ok(Some(rejection));
            }
            if let Some(task) = &self.options.task {
                task.before_landing(&merged.commit).await?;
            }
            let landing = Box::pin(merge.land_exactly(&merged, cancel));
            let title = format!("Merging to {target}");
            if report.checked_task(&title, landing, |has_landed| *has_landed).await? {
                report_landed(iteration, &merged);
                merges.landed = Some(merged.commit);
                return Ok(None);
            }
            report.status(Level::Info, &format!("'{target}' moved during the check"));
        }
        Err(self.failure(&format!("'{target}' moved during each of {MAX_CHECKS} checks"), "").await)
    }

    /// Moves the worktree from `tip` to `commit`, and checks it. Uncommitted changes are set aside
    /// meanwhile, so that a file which the agent forgot to commit can't make the check pass.
    /// `onto` is the target's commit, if `commit` is a merge with it.
    async fn check_commit(
        self,
        tip: &str,
        commit: &str,
        onto: Option<&str>,
    ) -> Result<Option<Rejection>> {
        let iteration @ Iteration { tree, report, started, .. } = self.iteration;
        let Some(check) = &self.options.verify else { return Ok(None) };
        let mut files = CleanCheckout::new(tree.worktree()?, report, *started);
        let steps = Box::pin(async {
            self.check_out(&mut files, tip, commit).await?;
            let outcome = self.run_command(check, "").await;
            let undone = self.undo_writes(&mut files).await;
            match outcome.and_then(|rejection| undone.map(|()| rejection))? {
                None if !check.protect.is_empty() => {
                    Box::pin(self.check_protected(check, &mut files, commit, onto)).await
                }
                rejection => Ok(rejection),
            }
        });
        let (outcome, aside) = (steps.await, files.set_aside_paths());
        // What is not restored by the timeout stays on its rescue branch, which a notice names.
        self.with_timeout(Box::pin(files.restore()).map(Ok)).await.ok();
        let mut rejection = outcome?;
        iteration.sync.sync_in(&[]).await?;
        if let Some((Rejection::CheckFailed { how, .. }, paths)) = rejection.as_mut().zip(aside) {
            *how += &format!(", without the uncommitted changes to {paths}");
        }
        Ok(rejection)
    }

    /// Runs the check again with the target's version of the protected paths, if the work changes any.
    async fn check_protected(
        self,
        check: &VerifyOptions,
        files: &mut CleanCheckout<'_>,
        commit: &str,
        onto: Option<&str>,
    ) -> Result<Option<Rejection>> {
        let iteration @ Iteration { tree, report, .. } = self.iteration;
        let original = match onto {
            Some(onto) => onto.into(),
            None => tree.branches.fork_point(commit).await?,
        };
        let paths = ProtectedPaths { worktree: tree.worktree()?, patterns: &check.protect };
        for pattern in paths.unmatched(&original).await? {
            report.notice(&format!("verify.protect's {pattern:?} matches no file of the target."));
        }
        files.mark_dirty();
        let changed = self.with_timeout(paths.switch(commit, &original)).await;
        let outcome = match changed {
            Ok(changed) if changed.is_empty() => return Ok(None),
            Ok(changed) => {
                let variant =
                    format!(" with the protected {} as before", abbreviated_list(&changed, 5));
                self.run_command(check, &variant).await
            }
            Err(error) => Err(error),
        };
        let undo = async {
            iteration.sync.sync_out().await?;
            self.with_timeout(paths.switch(&original, commit)).await?;
            self.with_timeout(files.undo_writes()).await
        };
        let undone = undo.await;
        outcome.and_then(|rejection| undone.map(|()| rejection))
    }

    async fn check_out(self, files: &mut CleanCheckout<'_>, tip: &str, commit: &str) -> Result<()> {
        let iteration @ Iteration { tree, cancel, .. } = self.iteration;
        let check_out = async {
            let is_at_commit = files.check_out(tip, commit, setup_files(iteration).await?).await?;
            // The target may have added a submodule, or the agent emptied one.
            if is_at_commit && tree.branches.options.submodules {
                git::fill_submodules(tree.worktree()?, cancel).await?;
            }
            Ok(is_at_commit)
        };
        if self.with_timeout(check_out).await? {
            return Ok(());
        }
        Err(self.failure("the worktree has left the commit to be checked", "").await)
    }

    /// However this ends, the command is no longer running. `variant` says how the files differ.
    async fn run_command(self, check: &VerifyOptions, variant: &str) -> Result<Option<Rejection>> {
        let Iteration { sandbox, ref agent_env, report, cancel, .. } = *self.iteration;
        let VerifyOptions { command, timeout, .. } = check;
        self.iteration.sync.sync_in(&[]).await?;
        let start = |stdout, cancel| async move {
            let exec = Exec { env: agent_env.clone(), stdout, ..sandbox.command(command) };
            sandbox.inner.exec(exec, &cancel).await
        };
        let check = async {
            let (output, streamed) = run_with_tail(command, *timeout, cancel, start).await?;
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
        let title = format!("Verifying{variant}: {command}");
        let (failure, output) = report.checked_task(&title, check, |it| it.0.is_none()).await?;
        let passed = failure.is_none();
        report.emit(EventKind::Checked {
            command: command.clone(),
            passed,
            output: output.clone(),
        });
        Ok(failure.map(|how| Rejection::CheckFailed {
            how: format!("`{command}` {how}{variant}"),
            output,
        }))
    }

    /// Removes what the check wrote.
    async fn undo_writes(self, files: &mut CleanCheckout<'_>) -> Result<()> {
        files.mark_dirty();
        self.iteration.sync.sync_out().await?;
        self.with_timeout(files.undo_writes()).await
    }

    /// A git filter can hang, and the merge queue is locked meanwhile.
    async fn with_timeout<T>(self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let Iteration { tree, cancel, .. } = self.iteration;
        tree.with_timeout("Preparing the worktree for the check", cancel, |_| step).await
    }

    /// The run's error, which says where the rejected work is.
    async fn failure(self, why: &str, output: &str) -> Error {
        let (tree, branches) = (self.iteration.tree, &self.iteration.tree.branches);
        let (branch, target) = (&branches.branch, branches.origin.name());
        let is_in_target = async {
            branches.reader()?.contains(&branches.origin_tip().await?, &tree.tip().await?).await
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

/// Why the work was not accepted.
enum Rejection {
    /// `how` is such as "`npm test` exited with code 1".
    CheckFailed { how: String, output: String },
    /// The branch conflicts with `commit` of the target.
    Conflict { commit: String, output: String },
    /// The worktree has left its branch, or is in the middle of a rebase or the like.
    OffBranch(String),
}

impl Rejection {
    /// What went wrong, as a clause, and the output that shows it.
    fn describe(&self, branches: &BranchPlan) -> (String, &str) {
        let (branch, target) = (&branches.branch, branches.origin.name());
        match self {
            Self::CheckFailed { how, output } if branches.merges() => {
                (format!("on '{branch}' with the latest '{target}', the check {how}"), output)
            }
            Self::CheckFailed { how, output } => {
                (format!("on '{branch}', the check {how}"), output)
            }
            Self::Conflict { output, .. } => {
                (format!("'{branch}' conflicts with the latest '{target}'"), output)
            }
            Self::OffBranch(how) => (format!("the worktree of '{branch}' {how}"), ""),
        }
    }

    /// The prompt for a repair.
    fn instructions(&self, branches: &BranchPlan) -> String {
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
