//! Landing: merging an iteration's commits into the target branch, and listing the agent's own.

use super::iteration::Iteration;
use crate::cancel;
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Commit, EventKind, Level};
use crate::git::MergeResult;

/// The commits that merging with the target put on the branch, which are not the agent's.
#[derive(Default)]
pub struct Merges {
    /// The target's commit that was merged last.
    target: Option<String>,
    /// Our merge commits, and our replayed copies of commits from before the iteration.
    commits: Vec<String>,
    /// The commit that passed the check and landed. The check may have committed on top of it.
    pub landed: Option<String>,
}

impl Merges {
    /// Records what `merged` adds to the agent's commits, which end at `tip`.
    pub async fn record(
        &mut self,
        iteration: &Iteration<'_>,
        tip: &str,
        merged: &MergeResult,
    ) -> Result<()> {
        self.target = Some(merged.onto.clone());
        let Some(replayed) = &merged.replayed else {
            self.commits.extend((merged.commit != tip).then(|| merged.commit.clone()));
            return Ok(());
        };
        let mut agents = iteration.tree.reader()?.commits(tip, &[&iteration.base]).await?;
        agents.retain(|commit| !self.commits.contains(commit));
        // One copy can stand for several commits.
        let is_agents =
            |copy| replayed.iter().any(|(old, new)| new == copy && agents.contains(old));
        let others = replayed.iter().map(|(_, copy)| copy).filter(|copy| !is_agents(*copy));
        self.commits.extend(others.cloned());
        let target = iteration.tree.branches.origin.name();
        let why = "since it was rewritten or merge.ff is \"only\"";
        let status = format!("Replayed the commits onto '{target}', {why}");
        iteration.report.status(Level::Info, &status);
        Ok(())
    }
}

/// Merges the work of an agent that has succeeded, unless that was up to the verifier. Adds the
/// agent's commits to `commits`, whether or not they land.
pub async fn land(
    iteration @ Iteration { tree, base, report, cancel, .. }: &Iteration<'_>,
    has_succeeded: bool,
    verified: Option<Merges>,
    commits: &mut Vec<Commit>,
) -> Result<()> {
    reattach_head(iteration).await?;
    let (branches, git) = (&tree.branches, tree.reader()?);
    let (is_verified, mut merges) = (verified.is_some(), verified.unwrap_or_default());
    let (tip, mut target) = (tree.tip().await?, branches.origin_tip().await?);
    let mut tip = merges.landed.clone().unwrap_or(tip);
    let is_in_target = git.contains(&target, &tip).await?;

    let mut merged = Ok(());
    if branches.merges() && !is_in_target {
        let merge = tree.merge(&tip)?;
        if has_succeeded && !is_verified && tree.has_work(base, &tip) {
            let title = format!("Merging to {}", branches.origin.name());
            let outcome = report.task(&title, Box::pin(merge.land(cancel))).await;
            match outcome.inspect(|result| report_landed(iteration, result)) {
                Ok(result) if result.replayed.is_some() => {
                    merges.record(iteration, &tip, &result).await?;
                    Box::pin(follow_replay(iteration, &tip, &result.commit)).await;
                    (tip, target) = (result.commit, result.onto);
                }
                outcome => merged = outcome.map(drop),
            }
        } else {
            merge.skip_if_empty(&target).await?;
        }
    }

    if branches.carry_over.has_merged_branches() {
        let landed = branches.origin_tip().await?;
        Box::pin(branches.carry_over.delete_merged_branches(&branches.repo, &landed, report))
            .await?;
    }

    // The target's commits are not the agent's. But a target that already has the tip may have it
    // from the agent, so then only what the target had earlier is left out, unless the agent merely
    // fast-forwarded to it.
    let has_only_fast_forwarded = is_in_target
        && branches.merges()
        && merges.target.is_none()
        && tip != *base
        && !tree.merge(&tip)?.tip_may_be_agents().await?;
    let earlier_target = merges.target.as_ref().unwrap_or(&branches.origin.commit);
    let users = if is_in_target && !has_only_fast_forwarded { earlier_target } else { &target };
    let collect = async {
        let (timeout, excluded) = (tree.timeouts.commit_collection, [base.as_str(), users]);
        let listed = cancel::timeout(timeout.duration(), git.commits(&tip, &excluded)).await;
        let listed = listed.map_err(|_| {
            let problem = format!("Commit collection timed out after {timeout}");
            let kind = ErrorKind::CommitCollectionTimeout { timeout_ms: timeout.ms };
            Error::new(kind, format!("{problem}. Raise timeouts.commitCollectionMs."))
        })??;
        let mut own = Vec::from_iter(listed.into_iter().map(|sha| Commit { sha }));
        commits.extend_from_slice(&own);
        for list in [commits, &mut own] {
            list.retain(|commit| !merges.commits.contains(&commit.sha));
        }
        report.emit(EventKind::Committed { commits: own });
        Ok(())
    };
    if (has_succeeded || is_verified) && merged.is_ok() {
        return report.task("Collecting commits", collect).await;
    }
    merged.and(collect.await)
}

pub fn report_landed(Iteration { tree, report, .. }: &Iteration<'_>, merged: &MergeResult) {
    if merged.commit != merged.onto {
        let target = tree.branches.origin.name().into();
        report.emit(EventKind::Landed { target, commit: merged.commit.clone() });
    }
}

/// Puts a detached HEAD's commits back on the branch, and says if the agent switched branch.
async fn reattach_head(Iteration { tree, report, .. }: &Iteration<'_>) -> Result<()> {
    let (Some(worktree), branch) = (&tree.worktree, &tree.branches.branch) else { return Ok(()) };
    if let Some(other) = worktree.reattach_head(report).await?.branch.filter(|it| it != branch) {
        report.notice(&format!(
            "The agent left '{branch}' for branch '{other}'. What it committed there stays there."
        ));
    }
    Ok(())
}

/// Moves the branch to the replayed copies of its commits, so the next iteration starts from them.
async fn follow_replay(Iteration { tree, cancel, .. }: &Iteration<'_>, tip: &str, replayed: &str) {
    // A handle's files stay as they are, as after a merge. The target remembers what has landed.
    if let Some(worktree) = tree.worktree.as_ref().filter(|_| !tree.is_shared) {
        let follow = |_| worktree.move_branch(tip, replayed);
        tree.timeouts.worktree_create.run(cancel, follow).await.ok();
    }
}
