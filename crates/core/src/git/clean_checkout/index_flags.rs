//! Files that `git status` has been told to overlook, with `--assume-unchanged` or `--skip-worktree`.

use std::collections::HashSet;
use std::path::PathBuf;

use super::Git;
use crate::error::Result;

/// What `git status` did not look at.
#[derive(Default)]
pub(super) struct IndexFlags {
    assumed: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
    pub submodules: Vec<PathBuf>,
}

impl IndexFlags {
    /// Clears the flags. In a sparse checkout, a file that is absent keeps its own.
    pub async fn clear(git: &Git, is_sparse: bool) -> Result<Self> {
        let mut hidden = Self::default();
        for entry in git.index_entries(&[]).await? {
            let exists = || git.checkout.root.join(&entry.path).symlink_metadata().is_ok();
            if entry.is_assumed_unchanged() {
                hidden.assumed.push(entry.path.clone());
            }
            if entry.skips_worktree() && (!is_sparse || exists()) {
                hidden.skipped.push(entry.path.clone());
            }
            hidden.submodules.extend(entry.is_submodule().then_some(entry.path));
        }
        git.update_index("--no-assume-unchanged", &hidden.assumed).await?;
        git.update_index("--no-skip-worktree", &hidden.skipped).await?;
        Ok(hidden)
    }

    pub fn has_flags(&self) -> bool {
        !self.assumed.is_empty() || !self.skipped.is_empty()
    }

    /// Sets the flags again, on the files that are still tracked.
    pub async fn restore(&self, git: &Git) -> Result<()> {
        if !self.has_flags() {
            return Ok(());
        }
        let entries = git.index_entries(&[]).await?;
        let tracked: HashSet<_> = entries.into_iter().map(|entry| entry.path).collect();
        for (flag, paths) in
            [("--assume-unchanged", &self.assumed), ("--skip-worktree", &self.skipped)]
        {
            let paths: Vec<_> = paths.iter().filter(|path| tracked.contains(*path)).collect();
            git.update_index(flag, &paths).await?;
        }
        Ok(())
    }
}
