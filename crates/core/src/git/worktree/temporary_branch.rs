//! The branches that runs make for themselves, which go once their commits have another home.

use std::path::PathBuf;

use super::remnants::UNMERGED;
use super::{Checkout, Git, Repo, SkipReason, names};
use crate::error::Result;

pub struct TemporaryBranch {
    pub name: String,
    pub reason_to_keep: Option<SkipReason>,
    tip: String,
}

impl TemporaryBranch {
    /// Git refuses if it has moved since it was judged.
    pub async fn remove(&self, repo: &Repo) -> Result<()> {
        repo.delete_branch(&self.name, &self.tip).await?;
        repo.forget_dialogue(&self.name);
        Ok(())
    }
}

impl Repo {
    /// Each judged as if the worktrees at `gone` had been removed.
    pub async fn temporary_branches(&self, gone: &[PathBuf]) -> Result<Vec<TemporaryBranch>> {
        let git = self.reader(&self.checkout)?;
        let list = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads/sandcastle"];
        // A branch is made together with its worktree, under this lock.
        let (listing, mut worktrees) = {
            let _list = self.lock_worktree_list_to_read().await?;
            (git.run(&list).await?, self.all_worktrees().await?)
        };
        worktrees.retain(|worktree| !gone.contains(&worktree.path));
        let mut branches = Vec::new();
        for (tip, name) in listing.lines().filter_map(|line| line.split_once(" refs/heads/")) {
            let reason_to_keep = if let needed @ Some(_) = self.dialogue_needs(name) {
                needed
            } else if !names::is_temporary(name) && !name.starts_with(names::DIALOGUE_PREFIX) {
                continue;
            } else if self.is_branch_locked(name) {
                Some(SkipReason::InUse)
            } else if !git.is_on_user_branch(tip, None).await? {
                SkipReason::some(UNMERGED)
            } else if git.is_rebasing_or_bisecting(name)
                || worktrees.iter().any(|w| w.is_for(|b| b == name))
            {
                SkipReason::some("a worktree is using it")
            } else {
                None
            };
            branches.push(TemporaryBranch { name: name.into(), reason_to_keep, tip: tip.into() });
        }
        Ok(branches)
    }

    /// Deletes a temporary branch unless it has commits of its own, and says whether it is gone.
    ///
    /// `target` is the commit that it should have been merged into. A worktree that is `kept` on
    /// the branch is detached, with its files left as they are.
    pub async fn drop_temporary_branch(
        &self,
        branch: &str,
        target: &str,
        kept: Option<&Checkout>,
    ) -> Result<bool> {
        let git = self.reader(&self.checkout)?;
        let Some(tip) = git.tip(branch).await? else { return Ok(true) };
        if !git.contains(target, &tip).await? && !git.is_on_user_branch(&tip, None).await? {
            return Ok(false);
        }
        if let Some(checkout) = kept {
            let git = self.git_in(checkout).await?;
            if git.head().await?.branch.as_deref() == Some(branch) {
                git.run(&["update-ref", "--no-deref", "HEAD", &tip]).await?;
            }
        }
        self.delete_branch(branch, &tip).await.map(|()| true)
    }

    /// Not `git branch -D`: that replaces the config file, which unmounts the read-only view of it
    /// in every running container.
    pub(super) async fn delete_branch(&self, branch: &str, tip: &str) -> Result<()> {
        let git = self.git().await?;
        let reference = format!("refs/heads/{branch}");
        // A sandbox may have made it point at another branch.
        git.run(&["update-ref", "--no-deref", "-d", &reference, tip]).await.map(drop)
    }
}

impl Git {
    /// Whether a local branch other than `own` has `commit`. One of ours is no safe home: it may be
    /// going the same way.
    pub(super) async fn is_on_user_branch(&self, commit: &str, own: Option<&str>) -> Result<bool> {
        let homes = self.refs_containing(commit, &["refs/heads"]).await?;
        let mut homes = homes.iter().filter_map(|name| name.strip_prefix("refs/heads/"));
        Ok(homes.any(|name| !name.starts_with("sandcastle/") && Some(name) != own))
    }
}
