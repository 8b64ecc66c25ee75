//! Choosing the folder of a branch's worktree.

use std::fs;
use std::path::{Path, PathBuf};

use super::listing::WorktreeRecord;
use super::worktree::owner;
use super::{Checkout, Git, names};
use crate::error::{Error, Result};

/// The folder for `branch`, and whether its worktree is already there.
pub(super) async fn locate(git: &Git, folder: &Path, branch: &str) -> Result<(PathBuf, bool)> {
    let is_on_branch = |listed: &WorktreeRecord| listed.branch.as_deref() == Some(branch);
    let mut worktrees = Vec::new();
    for listed in git.worktrees().await? {
        // A stale record with a detached HEAD may be all that keeps some commits.
        let is_ours = listed.path.starts_with(folder) && listed.branch.is_some();
        let prune = listed.is_stale && (is_ours || is_on_branch(&listed));
        if !prune || git.run(&["worktree", "remove", &listed.path.to_string_lossy()]).await.is_err()
        {
            worktrees.push(listed);
        }
    }
    if let Some(WorktreeRecord { path, .. }) = worktrees.iter().find(|listed| is_on_branch(listed))
    {
        if !path.starts_with(folder) {
            return Err(Error::worktree(format!(
                "Branch '{branch}' is already checked out in worktree at '{}'. \
                 Use another branch, or the head strategy from that folder.",
                path.display()
            )));
        }
        return Ok((path.clone(), true));
    }
    // A folder that git doesn't list may hold someone's work, so it is passed over, not deleted.
    let candidates = names::worktree_folders(branch).map(|name| folder.join(name));
    let mut usable =
        candidates.filter_map(|path| match worktrees.iter().find(|w| w.path == path) {
            Some(listed) => {
                let owner = owner(&Checkout::linked(&path, &git.checkout.common_dir).ok()?);
                owner
                    .map_or(listed.branch.is_none(), |owner| owner == branch)
                    .then_some((path, true))
            }
            None => (fs::symlink_metadata(&path).is_err() || fs::remove_dir(&path).is_ok())
                .then_some((path, false)),
        });
    usable.next().ok_or_else(|| Error::worktree(format!("No free folder for '{branch}'")))
}
