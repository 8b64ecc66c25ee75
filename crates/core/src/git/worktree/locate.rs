//! Chooses the folder of a branch's worktree.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{AtPath, Error, Result};
use crate::git::query::worktrees::{self, WorktreeRecord};
use crate::git::{Checkout, Git, names};
use crate::state::read_line;

/// A file in a worktree's git folder that names its [`owner`].
const OWNER_FILE: &str = "sandcastle-branch.v1";

/// The folder for `branch` within `folder`, and whether its worktree is already there.
pub async fn locate(git: &Git, folder: &Path, branch: &str) -> Result<(PathBuf, bool)> {
    let mut records = Vec::new();
    for record in worktrees::list(git).await? {
        // A stale record with a detached HEAD may be all that keeps some commits.
        let is_ours = record.path.starts_with(folder) && record.branch.is_some();
        let prunes = record.is_stale && (is_ours || record.is_on(branch));
        let remove = ["worktree", "remove", &record.path.to_string_lossy()];
        if !prunes || git.run(&remove).await.is_err() {
            records.push(record.clone());
        }
    }
    if let Some(WorktreeRecord { path, .. }) = records.iter().find(|record| record.is_on(branch)) {
        if !path.starts_with(folder) {
            return Err(Error::worktree(format!(
                "Branch '{branch}' is already checked out in worktree at '{}'. \
                 Use another branch, or the head strategy from that folder.",
                path.display()
            )));
        }
        return Ok((path.clone(), true));
    }
    let usable = |path: PathBuf| match records.iter().find(|record| record.path == path) {
        Some(record) => {
            let owner = owner(&Checkout::linked(&path, &git.checkout.common_dir).ok()?);
            owner.map_or(record.branch.is_none(), |owner| owner == branch).then_some((path, true))
        }
        // A folder that git doesn't list may hold someone's work, so it is skipped unless empty.
        None => (path.symlink_metadata().is_err() || fs::remove_dir(&path).is_ok())
            .then_some((path, false)),
    };
    let found = names::worktree_folders(branch).map(|name| folder.join(name)).find_map(usable);
    found.ok_or_else(|| Error::worktree(format!("No free folder for '{branch}'")))
}

/// The branch that the worktree was created for, wherever its HEAD has gone since.
pub fn owner(checkout: &Checkout) -> Option<String> {
    // A full disk leaves the file empty.
    read_line(&checkout.git_dir.join(OWNER_FILE)).filter(|branch| !branch.is_empty())
}

pub fn set_owner(checkout: &Checkout, branch: &str) -> Result<()> {
    let file = checkout.git_dir.join(OWNER_FILE);
    // A sandbox may have left a symlink here.
    fs::remove_file(&file).ok();
    fs::write(&file, branch).at("write", &file)
}
