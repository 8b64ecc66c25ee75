//! Giving a worktree up. Nothing is deleted unless git says that it holds no work.

use std::fs;
use std::path::{Path, PathBuf};

use super::checkout::module_dirs;
use super::config::Config;
use super::index::{self, Entry};
use super::worktree::{LIST_LOCK, lease_name};
use super::{Checkout, Git, Head, Repo, Worktree, names};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::process::{os, remove_tree};
use crate::report::Reporter;

/// A worktree is renamed to this before it is deleted, so a crash leaves no half of one to reuse.
pub(super) const TRASH_PREFIX: &str = ".trash-";

#[derive(Debug, Clone, PartialEq)]
pub enum Released {
    Removed,
    /// Someone else is still using it, and will release it in turn.
    InUse,
    /// It has uncommitted changes.
    Dirty,
    /// It holds other work, or it can't be shown not to.
    Kept {
        reason: String,
    },
}

impl Worktree {
    /// Puts commits made on a detached HEAD onto a branch, and returns the HEAD as it then is.
    pub async fn gather(&self, report: &Reporter) -> Result<Head> {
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
        git.rescue(&head.commit, "a detached HEAD", report).await.map(|()| head)
    }

    async fn rescue_left_behind(&self, report: &Reporter) -> Result<()> {
        for commit in self.repo.reader(&self.checkout)?.left_behind().await? {
            let git = self.repo.git_in(&self.checkout).await?;
            // Saving one may have saved another.
            if !git.is_on_a_ref(&commit).await? {
                git.rescue(&commit, "a detached HEAD", report).await?;
            }
        }
        Ok(())
    }

    /// Removes the worktree if this was its last user and it holds no work.
    pub async fn release(self, report: &Reporter) -> Released {
        let repo = std::sync::Arc::clone(&self.repo);
        let Self { path, branch, checkout, lease, .. } = self;
        drop(lease);
        let name = lease_name(&checkout.root);
        let Ok(Some(lease)) = repo.locks.try_exclusive(&name) else { return Released::InUse };
        let last = Self { repo, path, branch, checkout, lease };
        let outcome = async {
            if last.checkout.root.exists() {
                last.gather(report).await?;
                last.rescue_left_behind(report).await?;
                if let Some(kept) = obstacle(&last.repo, &last.checkout).await? {
                    return Ok(kept);
                }
            }
            last.remove(report).await.map(|()| Released::Removed)
        };
        outcome.await.unwrap_or_else(|error| Released::Kept { reason: error.message })
    }

    pub(super) async fn may_hold_work(&self) -> bool {
        !matches!(work_in(&self.repo, &self.checkout).await, Ok(None))
    }

    /// Takes back a worktree that nobody has used, and the branch if it was made for it.
    pub(super) async fn undo(self, branched_at: Option<&str>, report: &Reporter) {
        let undone = async {
            self.remove(report).await?;
            match branched_at {
                Some(commit) => self.repo.delete_branch(&self.branch, commit).await,
                None => Ok(()),
            }
        };
        if let Err(error) = undone.await {
            report.notice(&format!(
                "Could not undo the worktree at {}: {error}",
                self.path.display()
            ));
        }
    }

    pub(super) async fn remove(&self, report: &Reporter) -> Result<()> {
        let Checkout { root, git_dir, .. } = self.checkout.clone();
        let folder = root.parent().unwrap_or(&root).to_owned();
        let trash = trash_in(&folder);
        let list = self.repo.locks.exclusive(LIST_LOCK, &Cancel::new()).await?;
        let claim = self.repo.locks.try_exclusive(&lease_name(&trash))?;
        if root.exists() {
            os::rename(&root, &trash).at("remove", &root)?;
        }
        fs::remove_dir_all(&git_dir).or_else(ignore_missing).at("remove", &git_dir)?;
        drop((list, claim));

        // Takes along what a crash left, but not what another run is deleting now.
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_name().to_string_lossy().starts_with(TRASH_PREFIX)
                && let Some(_claim) = self.repo.locks.try_exclusive(&lease_name(&path))?
                && let Err(error) = delete(&path).await
                && path == trash
            {
                report.notice(&format!("{error}. It holds no work, and can be deleted by hand."));
            }
        }
        Ok(())
    }
}

/// A path whose contents the next removal deletes, unless its [lease](lease_name) is held.
pub(super) fn trash_in(folder: &Path) -> PathBuf {
    folder.join(format!("{TRASH_PREFIX}{}", uuid::Uuid::new_v4().simple()))
}

async fn delete(path: &Path) -> Result<()> {
    let path = path.to_owned();
    blocking(move || remove_tree(&path).or_else(ignore_missing).at("delete", &path)).await
}

fn ignore_missing(error: std::io::Error) -> std::io::Result<()> {
    if error.kind() == std::io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

/// Why the worktree at `checkout` must be kept, if it must.
pub(super) async fn obstacle(repo: &Repo, checkout: &Checkout) -> Result<Option<Released>> {
    let Some(inner) = checkout.inner_worktree() else { return work_in(repo, checkout).await };
    Ok(Some(Released::Kept { reason: format!("it holds another worktree, {}", inner.display()) }))
}

/// The work that only `checkout` has, if any.
///
/// Git is asked, not libgit2: the two differ on ignore rules, and this answer deletes files.
async fn work_in(repo: &Repo, checkout: &Checkout) -> Result<Option<Released>> {
    let kept = |reason| Ok(Some(Released::Kept { reason }));
    if let Some(operation) = checkout.unfinished_operation() {
        return kept(format!("it has an unfinished {operation}"));
    }
    if checkout.git_dir.join("locked").exists() {
        return kept("it is locked with `git worktree lock`".into());
    }
    let git = repo.git_in(checkout).await?;
    // Git would enter a submodule with that one's own configuration, so they are visited below.
    let status = [
        "--no-optional-locks",
        "status",
        "--porcelain",
        "--untracked-files=normal",
        "--ignore-submodules=dirty",
    ];
    let (changes, listing) = tokio::try_join!(git.run(&status), git.run(&index::LIST))?;
    if !changes.is_empty() {
        return Ok(Some(Released::Dirty));
    }
    let mut submodules = Vec::new();
    for entry in Entry::all(&listing)
        .filter(|entry| entry.is_submodule() || entry.is_overlooked())
        .collect::<Vec<_>>()
    {
        let path = checkout.root.join(entry.path);
        if entry.is_submodule() {
            submodules.push(path);
        } else if path.is_file()
            && git.run(&["hash-object", "--", entry.path]).await? != entry.object
        {
            return kept(format!(
                "{} has changes that git status was told to overlook",
                entry.path
            ));
        }
    }
    submodules.retain(|root| fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_some()));
    let nested =
        submodules.iter().map(|root| Checkout::nested(root)).collect::<Result<Vec<_>>>()?;
    let mut git_dirs = module_dirs(&checkout.git_dir);
    git_dirs.extend(nested.iter().map(|nested| nested.git_dir.clone()));
    for git_dir in git_dirs {
        let unpushed =
            ["rev-list", "-1", "HEAD", "--branches", "--reflog", "--not", "--remotes", "--"];
        let bare = Checkout { root: git_dir.clone(), common_dir: git_dir.clone(), git_dir };
        if !repo.gate(&bare, Config::default()).run(&unpushed).await?.is_empty() {
            return kept(format!("{} has commits that exist only there", bare.git_dir.display()));
        }
    }
    for (nested, root) in nested.iter().zip(submodules) {
        if nested.root != root {
            return kept(format!("{} is a link in place of a submodule", root.display()));
        }
        if let Some(kept) = Box::pin(work_in(repo, nested)).await? {
            return Ok(Some(kept));
        }
    }
    Ok(None)
}

impl Git {
    pub(super) async fn is_on_a_ref(&self, commit: &str) -> Result<bool> {
        Ok(!self
            .refs_containing(commit, &["refs/heads", "refs/remotes", "refs/tags"])
            .await?
            .is_empty())
    }

    /// Whether a local branch other than `own` has `commit`. One of ours is no safe home: it may be
    /// going the same way.
    pub(super) async fn has_lasting_home(&self, commit: &str, own: Option<&str>) -> Result<bool> {
        let homes = self.refs_containing(commit, &["refs/heads"]).await?;
        let mut homes = homes.iter().filter_map(|name| name.strip_prefix("refs/heads/"));
        Ok(homes.any(|name| !name.starts_with("sandcastle/") && Some(name) != own))
    }

    /// Detached commits that the agent switched away from. Only this checkout's reflog has them.
    pub(super) async fn left_behind(&self) -> Result<Vec<String>> {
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

    /// Puts `commit`, which was found on `place`, on a new branch.
    pub(super) async fn rescue(&self, commit: &str, place: &str, report: &Reporter) -> Result<()> {
        let branch = names::rescue_branch();
        self.run(&["branch", &branch, commit]).await?;
        report.notice(&format!("Commits made on {place} are saved on branch '{branch}'"));
        Ok(())
    }
}

impl Repo {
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
        if !git.contains(target, &tip).await? && !git.has_lasting_home(&tip, None).await? {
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
