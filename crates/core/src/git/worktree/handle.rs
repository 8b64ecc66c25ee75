//! An open worktree.

use std::path::PathBuf;
use std::sync::Arc;

use crate::cancel::Cancel;
use crate::error::{AtPath, Error, Result};
use crate::events::Reporter;
use crate::git::names::lease_name;
use crate::git::query::reflog;
use crate::git::rescue::{DETACHED_HEAD, rescue};
use crate::git::switch::switch;
use crate::git::trash::{self, TrashDir};
use crate::git::{Checkout, Git, Head, Repo};
use crate::process::os;
use crate::state::Lock;

pub struct Worktree {
    pub(crate) repo: Arc<Repo>,
    /// The path to show the user, under their own spelling of `cwd`.
    pub path: PathBuf,
    pub branch: String,
    pub checkout: Checkout,
    pub(super) lease: Lock,
    /// Whether it was created for this handle, and so holds nobody's work yet.
    pub(super) is_new: bool,
}

impl Worktree {
    /// Another handle on the same worktree.
    pub fn share(&self) -> Result<Self> {
        let lease = self.repo.locks.try_shared(&lease_name(&self.checkout.root))?;
        Ok(Self {
            repo: Arc::clone(&self.repo),
            path: self.path.clone(),
            branch: self.branch.clone(),
            checkout: self.checkout.clone(),
            lease: lease.ok_or_else(|| Error::worktree("The worktree is being removed"))?,
            is_new: false,
        })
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
        let entries = reflog::read(&self.repo.reader(&self.checkout)?, "HEAD").await?;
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
            return switch(&self.repo, &git, &args, &head, to).await.map(|()| true);
        }
        Ok(head.commit == to)
    }

    /// Puts the commits made on a detached HEAD on the worktree's branch if they descend from it,
    /// and on a rescue branch if not. Returns the resulting HEAD.
    pub async fn reattach_head(&self, report: &Reporter) -> Result<Head> {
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

    /// Deletes the worktree, whatever it holds. The caller must have the lease exclusively.
    pub(super) async fn remove(&self, report: &Reporter) -> Result<()> {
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
