//! Creates, reuses and removes the worktrees in `.sandcastle/worktrees`.
//!
//! Every user of a worktree holds a shared lock on it, its lease. Preparing or removing a worktree
//! takes the lease exclusively, so neither happens while it is in use.

pub mod create;
pub mod leftovers;
pub mod open;
pub mod setup;
mod speculative;
pub mod submodules;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use super::changes::{KeepReason, keep_reason};
use super::names::lease_name;
use super::query::refs::reflog;
use super::rescue::{DETACHED_HEAD, rescue, rescue_abandoned, save_stash, saved_notice};
use super::staging::{TempIndex, commit_snapshot, without_lossy_filters};
use super::switch::switch;
use super::trash::{self, TrashDir};
use super::{Checkout, Git, Head, Repo};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::{AtPath, Error, Result};
use crate::events::Reporter;
use crate::process::os;
use crate::state::{Lock, SandboxLease};

pub struct Worktree {
    pub(crate) repo: Arc<Repo>,
    /// The path to show the user, under their own spelling of `cwd`.
    pub path: PathBuf,
    pub branch: String,
    pub checkout: Checkout,
    lease: Lock,
    /// Whether it was created for this handle, and so holds nobody's work yet.
    is_new: bool,
}

impl Worktree {
    /// Another handle on the same worktree.
    pub fn share(&self) -> Result<Self> {
        let lease = self.repo.locks.try_shared(&lease_name(&self.checkout.root))?;
        let lease = lease.ok_or_else(|| Error::worktree("The worktree is being removed"))?;
        let (repo, path, branch) = (Arc::clone(&self.repo), self.path.clone(), self.branch.clone());
        Ok(Self { repo, path, branch, checkout: self.checkout.clone(), lease, is_new: false })
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub(crate) async fn git(&self) -> Result<Git> {
        self.repo.git_in(&self.checkout).await
    }

    /// Whether an agent or an open sandbox has locked the branch, in any process.
    pub fn is_branch_locked(&self) -> bool {
        self.repo.is_branch_locked(&self.branch)
    }

    /// The commits that were made in this worktree, rather than merged or checked out in it.
    /// `None` if git keeps no reflog.
    pub(crate) async fn commits_made(&self) -> Result<Option<Vec<String>>> {
        let entries = reflog(&self.repo.reader(&self.checkout)?, "HEAD").await?;
        let made = entries.iter().filter(|entry| !entry.is_jump());
        Ok((!entries.is_empty()).then(|| made.map(|entry| entry.commit.clone()).collect()))
    }

    /// Moves the branch and the files to `to`, which need not descend from `from`. Returns false if
    /// the worktree is at neither.
    pub async fn move_branch(&self, from: &str, to: &str) -> Result<bool> {
        let git = self.git().await?;
        let head = git.head().await?;
        if head.commit == from && from != to && head.branch.as_ref() == Some(&self.branch) {
            let args = ["--no-track", "--force-create", &self.branch, to];
            return switch(&self.repo, &git, &args, from, to).await.map(|()| true);
        }
        Ok(head.commit == to)
    }

    /// Puts the commits made on a detached HEAD on the worktree's branch if they descend from it,
    /// and on a rescue branch if not. Returns the resulting HEAD.
    pub async fn reattach_head(&self, report: &Reporter) -> Result<Head> {
        Box::pin(self.leave_speculative(report)).await?;
        let git = self.repo.reader(&self.checkout)?;
        let head = git.head().await?;
        if head.branch.is_some()
            || self.checkout.unfinished_operation().is_some()
            || git.is_on_a_ref(&head.commit).await?
        {
            return Ok(head);
        }
        let git = self.git().await?;
        if let Some(tip) = git.tip(&self.branch).await?
            && git.contains(&head.commit, &tip).await?
        {
            let reference = format!("refs/heads/{}", self.branch);
            git.run(&["update-ref", &reference, &head.commit, &tip]).await?;
            git.run(&["symbolic-ref", "HEAD", &reference]).await?;
            return Ok(Head { branch: Some(self.branch.clone()), ..head });
        }
        rescue(&self.repo, &head.commit, DETACHED_HEAD, report).await.map(|()| head)
    }

    /// Saves `paths` as they are on disk, if there are any. The notice calls them `subject`.
    async fn save_files(&self, paths: &[PathBuf], subject: &str, report: &Reporter) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let git = self.git().await?;
        let head = git.head().await?.commit;
        let index = TempIndex::strict(without_lossy_filters(&git).as_ref().unwrap_or(&git))?;
        // The real index is read from a copy, since a git that was killed may have left it locked.
        let real_index = self.checkout.git_dir.join("index");
        match tokio::fs::copy(&real_index, &index.file).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            copied => drop(copied.at("copy", &real_index)?),
        }
        let staged = commit_snapshot(&git, &index.write_tree().await?, &[&head]).await?;
        std::fs::remove_file(&index.file).ok();

        index.git.run(&["read-tree", &head]).await?;
        index.stage(paths).await?;
        let stash = commit_snapshot(&git, &index.write_tree().await?, &[&head, &staged]).await?;
        let branch = save_stash(&self.repo, &git, &stash).await?;
        report.notice(&saved_notice(subject, &branch, "git"));
        Ok(())
    }

    /// Deletes the worktree, whatever it holds. The caller must have the lease exclusively.
    async fn remove(&self, report: &Reporter) -> Result<()> {
        let (repo, Checkout { root, git_dir, .. }) = (&self.repo, &self.checkout);
        let folder = root.parent().unwrap_or(root);
        let renamed = {
            let _list = repo.lock_worktree_list(&Cancel::new()).await?;
            let trash = TrashDir::inside(repo, folder)?;
            if root.exists() {
                os::rename(root, &trash.path).at("remove", root)?;
            }
            trash::delete(git_dir).await?;
            trash.path
        };
        // This also deletes what a crash left.
        for path in trash::list_trash(repo, folder) {
            if let Err(error) = trash::empty_trash(repo, &path).await
                && path == renamed
            {
                report.notice(&format!("{error}. It holds no work, and can be deleted by hand."));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ReleaseOutcome {
    Removed,
    /// Another handle is still open, and will release it later.
    InUse,
    Kept(KeepReason),
}

/// Removes the worktree if this was its last handle and it holds no work.
pub async fn release_worktree(
    worktree: Worktree,
    timeout: Timeout,
    report: &Reporter,
) -> ReleaseOutcome {
    let kept = |why: String| ReleaseOutcome::Kept(KeepReason::Other(why));
    let leases = SandboxLease::all(&worktree.repo.locks);
    if leases.iter().any(|lease| lease.is_unremoved_on(&worktree.path)) {
        return kept("its sandbox could not be removed, and may still be running".into());
    }
    drop(worktree.lease);
    let name = lease_name(&worktree.checkout.root);
    let Ok(Some(lease)) = worktree.repo.locks.try_exclusive(&name) else {
        return ReleaseOutcome::InUse;
    };
    let worktree = Worktree { lease, ..worktree };
    if worktree.checkout.root.exists() {
        match timeout.run(&cancel::current(), |_| Box::pin(examine(&worktree, report))).await {
            Ok(Some(None)) => {}
            Ok(Some(Some(reason))) => return ReleaseOutcome::Kept(reason),
            Ok(None) => return kept(format!("looking for work in it timed out after {timeout}")),
            Err(error) => return kept(error.message),
        }
    }
    let removed = worktree.remove(report).await;
    removed.map_or_else(|error| kept(error.message), |()| ReleaseOutcome::Removed)
}

/// Puts detached commits on branches, and says what else prevents removal.
async fn examine(worktree: &Worktree, report: &Reporter) -> Result<Option<KeepReason>> {
    let Worktree { repo, checkout, .. } = worktree;
    worktree.reattach_head(report).await?;
    let rescued = rescue_abandoned(repo, checkout, report);
    let (rescued, reason) = tokio::join!(rescued, keep_reason(repo, checkout));
    rescued.and(reason)
}
