//! Files that `git status` has been told to overlook, with `--assume-unchanged` or `--skip-worktree`.

use std::collections::HashSet;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::Git;
use super::git::records;
use crate::error::Result;

/// An entry of the index.
pub(super) struct Entry {
    tag: u8,
    pub mode: String,
    pub path: PathBuf,
}

impl Git {
    pub(super) async fn index_entries(&self, pathspec: &[&str]) -> Result<Vec<Entry>> {
        let listing =
            self.bytes(&[&["ls-files", "--stage", "-v", "-z"], pathspec].concat()).await?;
        let entry = |record: &[u8]| {
            let (fields, path) = record.split_once_str("\t")?;
            let mode = fields.get(2..8)?.to_str_lossy().into();
            Some(Entry { tag: fields[0], mode, path: path.to_path_lossy().into() })
        };
        Ok(records(&listing).filter_map(entry).collect())
    }
}

/// What `git status` did not look at.
#[derive(Default)]
pub(super) struct Hidden {
    assumed: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
    pub submodules: Vec<PathBuf>,
}

impl Hidden {
    /// Clears the flags. In a sparse checkout, a file that is absent keeps its own.
    pub async fn reveal(git: &Git, is_sparse: bool) -> Result<Self> {
        let mut hidden = Self::default();
        for Entry { tag, mode, path } in git.index_entries(&[]).await? {
            let exists = || git.checkout.root.join(&path).symlink_metadata().is_ok();
            if tag.is_ascii_lowercase() {
                hidden.assumed.push(path.clone());
            }
            if tag.eq_ignore_ascii_case(&b's') && (!is_sparse || exists()) {
                hidden.skipped.push(path.clone());
            }
            hidden.submodules.extend((mode == "160000").then_some(path));
        }
        git.update_index("--no-assume-unchanged", &hidden.assumed).await?;
        git.update_index("--no-skip-worktree", &hidden.skipped).await?;
        Ok(hidden)
    }

    pub fn has_flags(&self) -> bool {
        !self.assumed.is_empty() || !self.skipped.is_empty()
    }

    /// Sets the flags again, on the files that are still tracked.
    pub async fn hide(&self, git: &Git) -> Result<()> {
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
