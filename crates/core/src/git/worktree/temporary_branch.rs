//! Deletes the branches that runs create for themselves, once another branch has their commits.

use std::path::PathBuf;

use super::leftovers::{Reservation, Reservations, SkipReason, UNMERGED, all_worktrees};
use crate::error::Result;
use crate::git::query::worktrees::is_rebasing_or_bisecting;
use crate::git::{Checkout, Repo, names};

pub struct TemporaryBranch {
    pub name: String,
    pub reason_to_keep: Option<SkipReason>,
    tip: String,
}

impl TemporaryBranch {
    /// Fails if the branch has moved since it was listed.
    pub async fn remove(&self, repo: &Repo) -> Result<()> {
        delete_branch(repo, &self.name, &self.tip).await
    }
}

/// Lists the temporary branches, each judged as if the worktrees at `gone` had been removed.
pub async fn temporary_branches(
    repo: &Repo,
    gone: &[PathBuf],
    reservations: Reservations,
) -> Result<Vec<TemporaryBranch>> {
    let git = repo.reader(&repo.checkout)?;
    let list = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads/sandcastle"];
    // A branch is created together with its worktree, under this lock.
    let (listing, mut worktrees) = {
        let _list = repo.lock_worktree_list_to_read().await?;
        (git.run(&list).await?, all_worktrees(repo).await?)
    };
    worktrees.retain(|worktree| !gone.contains(&worktree.path));
    let has_worktree = |name: &str| {
        is_rebasing_or_bisecting(&repo.checkout, name)
            || worktrees.iter().any(|worktree| worktree.branches().any(|branch| branch == name))
    };
    let other = |why: &str| Some(SkipReason::Other(why.into()));
    let mut branches = Vec::new();
    for (tip, name) in listing.lines().filter_map(|line| line.split_once(" refs/heads/")) {
        let reason_to_keep = match reservations(repo, name) {
            Some(Reservation::Active(why)) => other(why),
            None if !names::is_temporary(name) => continue,
            _ if repo.is_branch_locked(name) => Some(SkipReason::InUse),
            _ if !git.is_on_user_branch(tip, None).await? => other(UNMERGED),
            _ if has_worktree(name) => other("a worktree is using it"),
            _ => None,
        };
        branches.push(TemporaryBranch { name: name.into(), reason_to_keep, tip: tip.into() });
    }
    Ok(branches)
}

/// Deletes a temporary branch unless it has commits of its own. Returns whether it is gone.
///
/// `target` is the commit that it should have been merged into. A worktree that is `kept` on the
/// branch is detached, with its files left as they are.
pub async fn drop_temporary_branch(
    repo: &Repo,
    branch: &str,
    target: &str,
    kept: Option<&Checkout>,
) -> Result<bool> {
    let git = repo.reader(&repo.checkout)?;
    let Some(tip) = git.tip(branch).await? else { return Ok(true) };
    if !git.contains(target, &tip).await? && !git.is_on_user_branch(&tip, None).await? {
        return Ok(false);
    }
    if let Some(checkout) = kept {
        let git = repo.git_in(checkout).await?;
        if git.head().await?.branch.as_deref() == Some(branch) {
            git.run(&["update-ref", "--no-deref", "HEAD", &tip]).await?;
        }
    }
    delete_branch(repo, branch, &tip).await.map(|()| true)
}

/// Not `git branch -D`: that replaces the config file, which detaches its read-only mount in every
/// running container.
pub async fn delete_branch(repo: &Repo, branch: &str, tip: &str) -> Result<()> {
    // `--no-deref`, since a sandbox may have made it a symbolic ref to another branch.
    let args = ["update-ref", "--no-deref", "-d", &format!("refs/heads/{branch}"), tip];
    repo.git().await?.run(&args).await.map(drop)
}
