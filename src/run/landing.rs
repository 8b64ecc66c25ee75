//! Where the commits in a [`Workspace`] go at the end of a round.

use super::workspace::Workspace;
use crate::cancel::Cancel;
use crate::error::{Error, Kind, Result};
use crate::repo::{Git, Merge};
use crate::report::Reporter;

/// What was merged into the branch to verify it, and so is not the agent's.
#[derive(Default)]
pub struct CaughtUp {
    /// The target's latest commit.
    pub target: Option<String>,
    pub merges: Vec<String>,
}

/// What becomes of a round's commits.
pub enum Fate {
    /// The agent failed.
    Stay,
    Merge,
    /// Landing them was up to `verify`.
    Verified(CaughtUp),
}

impl Workspace {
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

    /// Whether the branch, at `tip`, has anything for the target.
    pub async fn has_news(&self, base: &str, tip: &str) -> Result<bool> {
        let git = self.site.repo.reader(self.checkout())?;
        Ok(self.has_work(base, tip) && !git.contains(&self.site.origin_tip().await?, tip).await?)
    }

    /// A hook's commits, up to `base`, are alone not worth a merge. An earlier call's are.
    fn has_work(&self, base: &str, tip: &str) -> bool {
        tip != base || self.is_shared
    }

    /// Adds the agent's commits since `base` to `commits`, oldest first, whether or not they land.
    pub async fn land(
        &self,
        base: &str,
        fate: &Fate,
        commits: &mut Vec<String>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        self.gather(report).await?;
        let (site, git) = (&self.site, self.site.repo.reader(self.checkout())?);
        let (tip, target) = (self.tip().await?, site.origin_tip().await?);
        let is_in_target = git.contains(&target, &tip).await?;

        let mut merged = Ok(());
        if matches!(fate, Fate::Merge)
            && site.merges()
            && self.has_work(base, &tip)
            && !is_in_target
        {
            let merge = Merge::new(&site.branch, tip.clone(), &site.origin);
            let title = format!("Merging to {}", site.origin.name());
            let landing = merge.land(&site.repo, site.timeouts.merge, cancel);
            merged = report.task(&title, landing).await.map(drop);
        }

        // What the agent merged in from the user's branch is not its own, unless it is there
        // because the agent put it there.
        let caught_up =
            if let Fate::Verified(caught_up) = fate { caught_up } else { &CaughtUp::default() };
        let earlier = caught_up.target.as_ref().unwrap_or(&site.origin.commit);
        let users = if is_in_target { earlier } else { &target };
        let list = async {
            commits.extend(self.commits(&git, &tip, &[base, users]).await?);
            commits.retain(|commit| !caught_up.merges.contains(commit));
            Ok(())
        };
        let listed = if !matches!(fate, Fate::Stay) && merged.is_ok() {
            report.task("Collecting commits", list).await
        } else {
            list.await
        };
        merged.and(listed)
    }

    async fn gather(&self, report: &Reporter) -> Result<()> {
        let (Some(worktree), branch) = (&self.worktree, &self.site.branch) else { return Ok(()) };
        if let Some(other) = worktree.gather(report).await?.branch.filter(|it| it != branch) {
            report.notice(&format!(
                "The agent left '{branch}' for branch '{other}'. What it committed there stays there."
            ));
        }
        Ok(())
    }

    async fn commits(&self, git: &Git, tip: &str, known: &[&str]) -> Result<Vec<String>> {
        let limit = self.site.timeouts.commit_collection;
        tokio::time::timeout(limit.duration(), git.commits(tip, known)).await.map_err(|_| {
            let message = format!(
                "Commit collection timed out after {limit}. Raise timeouts.commitCollectionMs."
            );
            Error::new(Kind::CommitCollectionTimeout { timeout_ms: limit.ms }, message)
        })?
    }
}
