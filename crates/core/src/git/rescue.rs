//! Putting commits that no ref reaches onto a branch, before their worktree goes.

use super::{Git, Head, Repo, Worktree, names};
use crate::error::Result;
use crate::events::Reporter;

impl Worktree {
    /// Puts commits made on a detached HEAD onto a branch, and returns the HEAD as it then is.
    pub async fn reattach_head(&self, report: &Reporter) -> Result<Head> {
        let git = self.repo.reader(&self.checkout)?;
        let head = git.head().await?;
        if head.branch.is_some()
            || self.checkout.unfinished_operation().is_some()
            || git.is_on_a_ref(&head.commit).await?
        {
            return Ok(head);
        }
        let git = self.repo.git_in(&self.checkout).await?;
        if let Some(tip) = git.tip(&self.branch).await?
            && git.contains(&head.commit, &tip).await?
        {
            let reference = format!("refs/heads/{}", self.branch);
            git.run(&["update-ref", &reference, &head.commit, &tip]).await?;
            git.run(&["symbolic-ref", "HEAD", &reference]).await?;
            return Ok(Head { branch: Some(self.branch.clone()), ..head });
        }
        self.repo.rescue(&head.commit, "a detached HEAD", report).await.map(|()| head)
    }

    pub(super) async fn rescue_abandoned_commits(&self, report: &Reporter) -> Result<()> {
        for commit in self.repo.reader(&self.checkout)?.abandoned_commits().await? {
            let git = self.repo.git_in(&self.checkout).await?;
            // Saving one may have saved another.
            if !git.is_on_a_ref(&commit).await? {
                self.repo.rescue(&commit, "a detached HEAD", report).await?;
            }
        }
        Ok(())
    }
}

impl Git {
    pub(super) async fn is_on_a_ref(&self, commit: &str) -> Result<bool> {
        Ok(!self
            .refs_containing(commit, &["refs/heads", "refs/remotes", "refs/tags"])
            .await?
            .is_empty())
    }

    /// Detached commits that the agent switched away from. Only this checkout's reflog has them.
    pub(super) async fn abandoned_commits(&self) -> Result<Vec<String>> {
        let log = ["log", "--walk-reflogs", "--no-show-signature", "--format=%gs", "HEAD", "--"];
        let mut commits = Vec::new();
        for line in self.run(&log).await?.lines() {
            if let Some(moves) = line.strip_prefix("checkout: moving from ")
                && let Some((from, _)) = moves.split_once(' ')
                && names::is_object_id(from)
                && !self.is_on_a_ref(from).await?
            {
                commits.push(from.to_owned());
            }
        }
        Ok(commits)
    }
}

impl Repo {
    /// A new name for a branch that saves work.
    pub(super) async fn rescue_branch(&self) -> Result<String> {
        // Git can't have both `sandcastle` and `sandcastle/x`, and saving work must not fail.
        let is_taken = self.reader(&self.checkout)?.tip("sandcastle").await?.is_some();
        let separator = if is_taken { '-' } else { '/' };
        Ok(format!("sandcastle{separator}rescued-{}", names::stamp(&self.host)))
    }

    /// Puts `commit`, which was found on `place`, on a new branch.
    pub(super) async fn rescue(&self, commit: &str, place: &str, report: &Reporter) -> Result<()> {
        let branch = self.rescue_branch().await?;
        self.git().await?.run(&["branch", &branch, commit]).await?;
        report.notice(&format!("Commits made on {place} are saved on branch '{branch}'"));
        Ok(())
    }
}
