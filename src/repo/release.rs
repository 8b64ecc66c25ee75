//! Giving a worktree up. Nothing is deleted unless git says that it holds no work.

use std::fs;
use std::path::{Path, PathBuf};

use super::worktree::lease_name;
use super::{Checkout, Obstacle, Worktree};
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
    Kept(Obstacle),
}

impl Worktree {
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
                let (rescued, obstacle) = tokio::join!(
                    last.rescue_left_behind(report),
                    last.repo.obstacle(&last.checkout)
                );
                if let Some(obstacle) = rescued.and(obstacle)? {
                    return Ok(Released::Kept(obstacle));
                }
            }
            last.remove(report).await.map(|()| Released::Removed)
        };
        outcome.await.unwrap_or_else(|error| Released::Kept(Obstacle::Other(error.message)))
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
        let list = self.repo.hold_list(&Cancel::new()).await?;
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
