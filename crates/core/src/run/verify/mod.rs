//! `verify`: the target branch moves only to a commit on which the user's check has passed.
//!
//! A run whose work is rejected leaves the merge queue while its agent repairs the work.

mod check;
mod ignored_files;
mod queue;
mod rejection;

use self::check::check_commit;
use self::queue::check_and_land;
use self::rejection::{Rejection, failure};
use super::iteration::Iteration;
use super::land::Merges;
use super::options::LoopOptions;
use super::task::UnattendedAgent;
use crate::error::Result;
use crate::events::{EventKind, Level};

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
                return Err(failure(tree, &why, output).await);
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
        let check = self.options.verify.as_ref();
        let rejection = match tree.branches.merges() {
            true => Box::pin(check_and_land(iteration, self.options, merges)).await?,
            false => check_commit(iteration, check, &tip, &tip, None).await?,
        };
        // The sandbox lacks what was set aside. Once the work has landed, only a handle's needs it.
        match merges.landed {
            _ if check.is_none() => {}
            None => iteration.sync.sync_in(&[]).await?,
            Some(_) if tree.is_shared => {
                iteration.sync.sync_in(&[]).await.unwrap_or_else(|it| report.notice(&it.message));
            }
            Some(_) => {}
        }
        Ok(rejection)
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
}
