//! Where the commits in a [`WorkingTree`] go at the end of a round.

use super::setup::worktree::WorkingTree;
use crate::cancel::{self, Cancel};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Level, Reporter};
use crate::git::{Git, Merge, MergeResult};

/// What the branch gained in catching up with the target, and so is not the agent's.
#[derive(Default, Clone)]
pub struct TargetMerges {
    /// The target's latest commit.
    target: Option<String>,
    /// Our merge commits, and our copies of commits from before the round.
    commits: Vec<String>,
    /// The commit that passed and landed. The check may have committed on top of it.
    pub landed: Option<String>,
}

/// What becomes of a round's commits.
pub enum MergeAction {
    /// The agent failed.
    Stay,
    Merge,
    /// Landing them was up to `verify`.
    Verified(TargetMerges),
}

impl WorkingTree {
    /// The commit that the working branch is at.
    pub async fn tip(&self) -> Result<String> {
        let git = self.site.repo.reader(self.checkout())?;
        let is_detached = self.worktree.is_none() && self.site.origin.branch.is_none();
        let tip = if is_detached { None } else { git.tip(&self.site.branch).await? };
        // An agent may have renamed its branch.
        match tip {
            Some(tip) => Ok(tip),
            None => Ok(git.head().await?.commit),
        }
    }

    /// The landing of the branch, at `tip`.
    pub fn merge(&self, tip: &str) -> Result<Merge<'_>> {
        Ok(Merge {
            worktree: self.worktree()?,
            tip: tip.into(),
            target: &self.site.target,
            timeout: self.site.timeouts.merge,
            is_shared: self.is_shared,
        })
    }

    /// Notes what `merged` has that is not among the agent's commits, from `base` to `tip`.
    pub async fn catch_up(
        &self,
        caught_up: &mut TargetMerges,
        base: &str,
        tip: &str,
        merged: &MergeResult,
    ) -> Result<()> {
        caught_up.target = Some(merged.onto.clone());
        let Some(copies) = &merged.replayed else {
            caught_up.commits.extend((merged.commit != tip).then(|| merged.commit.clone()));
            return Ok(());
        };
        let mut agents = self.site.repo.reader(self.checkout())?.commits(tip, &[base]).await?;
        agents.retain(|commit| !caught_up.commits.contains(commit));
        // One copy can stand for several commits.
        let is_agents = |copy| copies.iter().any(|(old, new)| new == copy && agents.contains(old));
        let others = copies.iter().map(|(_, copy)| copy).filter(|copy| !is_agents(*copy));
        caught_up.commits.extend(others.cloned());
        Ok(())
    }

    /// A hook's commits, up to `base`, are alone not worth a merge. An earlier call's are.
    pub fn has_work(&self, base: &str, tip: &str) -> bool {
        tip != base || self.is_shared
    }

    /// Adds the agent's commits since `base` to `commits`, oldest first, whether or not they land.
    pub async fn land(
        &self,
        base: &str,
        fate: &MergeAction,
        commits: &mut Vec<String>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        self.gather(report).await?;
        let (site, git) = (&self.site, self.site.repo.reader(self.checkout())?);
        let mut caught_up = match fate {
            MergeAction::Verified(caught_up) => caught_up.clone(),
            MergeAction::Stay | MergeAction::Merge => TargetMerges::default(),
        };
        let (tip, mut target) = (self.tip().await?, site.origin_tip().await?);
        let mut tip = caught_up.landed.clone().unwrap_or(tip);
        let is_in_target = git.contains(&target, &tip).await?;

        let mut merged = Ok(());
        if site.merges() && !is_in_target {
            let merge = self.merge(&tip)?;
            if matches!(fate, MergeAction::Merge) && self.has_work(base, &tip) {
                let title = format!("Merging to {}", site.origin.name());
                match report.task(&title, Box::pin(merge.land(cancel))).await {
                    Ok(replayed) if replayed.replayed.is_some() => {
                        self.catch_up(&mut caught_up, base, &tip, &replayed).await?;
                        Box::pin(self.follow_replay(&tip, &replayed, report, cancel)).await;
                        (tip, target) = (replayed.commit, replayed.onto);
                    }
                    landed => merged = landed.map(drop),
                }
            } else {
                merge.skip_if_empty(&target).await?;
            }
        }

        // What the agent merged in from the user's branch is not its own, unless it is there
        // because the agent put it there.
        let earlier = caught_up.target.as_ref().unwrap_or(&site.origin.commit);
        let has_only_caught_up = is_in_target
            && site.merges()
            && caught_up.target.is_none()
            && tip != base
            && !self.merge(&tip)?.tip_may_be_agents().await?;
        let users = if is_in_target && !has_only_caught_up { earlier } else { &target };
        let list = async {
            commits.extend(self.commits(&git, &tip, &[base, users]).await?);
            commits.retain(|commit| !caught_up.commits.contains(commit));
            Ok(())
        };
        let listed = if !matches!(fate, MergeAction::Stay) && merged.is_ok() {
            report.task("Collecting commits", list).await
        } else {
            list.await
        };
        merged.and(listed)
    }

    /// Moves the branch on to the copies of its commits, so that a later iteration starts from them.
    async fn follow_replay(
        &self,
        tip: &str,
        replayed: &MergeResult,
        report: &Reporter,
        cancel: &Cancel,
    ) {
        report.status(Level::Info, &self.replay_note());
        // A handle's files stay as they are, as after a merge. The target remembers what has landed.
        if let Some(worktree) = self.worktree.as_ref().filter(|_| !self.is_shared) {
            let follow = |_| worktree.move_branch(tip, &replayed.commit);
            self.site.timeouts.worktree_create.run(cancel, follow).await.ok();
        }
    }

    pub fn replay_note(&self) -> String {
        format!(
            "Replayed the commits onto '{}', since it was rewritten or merge.ff is \"only\"",
            self.site.origin.name()
        )
    }

    async fn gather(&self, report: &Reporter) -> Result<()> {
        let (Some(worktree), branch) = (&self.worktree, &self.site.branch) else { return Ok(()) };
        if let Some(other) = worktree.reattach_head(report).await?.branch.filter(|it| it != branch)
        {
            report.notice(&format!(
                "The agent left '{branch}' for branch '{other}'. What it committed there stays there."
            ));
        }
        Ok(())
    }

    async fn commits(&self, git: &Git, tip: &str, known: &[&str]) -> Result<Vec<String>> {
        let limit = self.site.timeouts.commit_collection;
        cancel::timeout(limit.duration(), git.commits(tip, known)).await.map_err(|_| {
            let message = format!(
                "Commit collection timed out after {limit}. Raise timeouts.commitCollectionMs."
            );
            Error::new(ErrorKind::CommitCollectionTimeout { timeout_ms: limit.ms }, message)
        })?
    }
}
