//! `verify`: the target branch moves only to a commit on which the user's check has passed.
//!
//! One run at a time merges the target into its branch, checks the result, and lands that very
//! commit. A run that fails leaves the merge queue while its agent repairs the work.

mod check;
mod rejection;

use self::check::check_commit;
use self::rejection::{Rejection, verification_failed};
use super::iteration::Iteration;
use super::land::{TargetMerges, report_landed};
use super::options::VerifyOptions;
use crate::error::Result;
use crate::events::{EventKind, Level};
use crate::git::MergeConflict;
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
