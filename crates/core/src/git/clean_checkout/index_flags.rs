//! Clears and restores `--assume-unchanged` and `--skip-worktree`, which hide edits from the status.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::error::Result;
use crate::git::Git;
use crate::git::query::index::{self, IndexEntry};
use crate::git::staging::update_index;

/// The files whose flags were cleared.
#[derive(Default)]
pub struct IndexFlags {
    assumed: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
}

impl IndexFlags {
    /// In a sparse checkout, an absent file keeps its flag.
    pub async fn clear(git: &Git, entries: &[IndexEntry], is_sparse: bool) -> Result<Self> {
        let mut flags = Self::default();
        for entry in entries {
            let exists = || git.checkout.root.join(&entry.path).symlink_metadata().is_ok();
            if entry.is_assumed_unchanged() {
                flags.assumed.push(entry.path.clone());
            }
            if entry.skips_worktree() && (!is_sparse || exists()) {
                flags.skipped.push(entry.path.clone());
            }
        }
        update_index(git, &["--no-assume-unchanged"], &flags.assumed).await?;
        update_index(git, &["--no-skip-worktree"], &flags.skipped).await?;
        Ok(flags)
    }

    pub fn is_empty(&self) -> bool {
        self.assumed.is_empty() && self.skipped.is_empty()
    }

    /// Sets the flags again, on the files that are still tracked.
    pub async fn restore(&self, git: &Git) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let entries = index::entries(git, &[]).await?;
        let tracked: HashSet<_> = entries.into_iter().map(|entry| entry.path).collect();
        for (flag, paths) in
            [("--assume-unchanged", &self.assumed), ("--skip-worktree", &self.skipped)]
        {
            let paths: Vec<_> = paths.iter().filter(|path| tracked.contains(*path)).collect();
            update_index(git, &[flag], &paths).await?;
        }
        Ok(())
    }
}
