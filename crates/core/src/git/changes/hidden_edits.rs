//! Edits to tracked files that `git status` doesn't list.
//!
//! Reading every file would be slow. So the few that git may be wrong about are picked out, and
//! compared through a new index that has no flags and no timestamps.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use tempfile::TempDir;

use super::config::split_key;
use super::git::{nul_terminated, records};
use super::index::{self, IndexEntry};
use super::{Git, fingerprint};
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::os;

impl Git {
    pub(super) async fn hidden_edits(&self, entries: Vec<IndexEntry>) -> Result<Vec<PathBuf>> {
        let (root, checks_modes) = (self.checkout.root.clone(), self.can_check_modes());
        let is_sparse = self.config.flag("core.sparsecheckout") == Some(true);
        let suspects = blocking(move || {
            let mut suspects = Vec::new();
            for entry in entries {
                if is_suspect(&root, &entry, checks_modes, is_sparse)? {
                    suspects.push(entry);
                }
            }
            Ok(suspects)
        });
        let (suspects, mut edited) = (suspects.await?, Box::pin(self.filtered_edits()).await?);
        if !suspects.is_empty() {
            let (_folder, git) = self.with_only(&suspects).await?;
            edited.extend(git.modified().await?);
        }
        Ok(edited)
    }

    /// Edits that a clean filter drops, such as a notebook's outputs.
    async fn filtered_edits(&self) -> Result<Vec<PathBuf>> {
        if self.lossy_filters().next().is_none() {
            return Ok(Vec::new());
        }
        let entries = self.index_entries(&index::FILTERED).await?;
        let (folder, git) = self.with_only(&entries).await?;
        let mut paths = git.without_lossy_filters().modified().await?;
        paths.retain(|path| self.checkout.root.join(path).is_file());
        if paths.is_empty() {
            return Ok(paths);
        }
        // These differ from their blobs, which may be only the smudge filter's doing.
        let fresh = folder.path().join("files");
        let prefix = format!("--prefix={}/", fresh.display());
        git.run_with_stdin(&["checkout-index", &prefix, "-z", "--stdin"], index::path_list(&paths))
            .await?;
        let root = self.checkout.root.clone();
        blocking(move || {
            paths.retain(|path| !fingerprint::is_same(&root.join(path), &fresh.join(path)));
            Ok(paths)
        })
        .await
    }

    /// The names of the configured filters that may drop something. LFS drops nothing.
    fn lossy_filters(&self) -> impl Iterator<Item = &str> {
        self.config.settings().filter_map(|setting| match split_key(&setting.key) {
            ("filter", name, "clean" | "process") if name != "lfs" => Some(name),
            _ => None,
        })
    }

    pub(super) fn without_lossy_filters(&self) -> Self {
        self.lossy_filters().fold(self.clone(), |git, name| {
            let [clean, process, required] =
                ["clean", "process", "required"].map(|key| format!("filter.{name}.{key}"));
            git.with_settings(&[(&clean, ""), (&process, ""), (&required, "false")])
        })
    }

    /// Git with an empty index of its own, which hides nothing. It lasts as long as the guard.
    pub(super) fn with_plain_index(&self) -> Result<(TempDir, Self)> {
        let git_dir = &self.checkout.git_dir;
        let folder = tempfile::tempdir_in(git_dir).at("write in", git_dir)?;
        let settings = [
            ("core.fsmonitor", "false"),
            ("core.ignoreStat", "false"),
            ("core.safecrlf", "false"),
            ("core.sparseCheckout", "false"),
            ("core.splitIndex", "false"),
            ("core.fileMode", &self.can_check_modes().to_string()),
        ];
        let git = self.with_file("GIT_INDEX_FILE", &folder.path().join("index"));
        Ok((folder, git.with_settings(&settings)))
    }

    async fn with_only(&self, entries: &[IndexEntry]) -> Result<(TempDir, Self)> {
        let (folder, git) = self.with_plain_index()?;
        let input = nul_terminated(entries.iter().map(IndexEntry::as_index_info));
        git.run_with_stdin(&["update-index", "-z", "--index-info"], input).await?;
        Ok((folder, git))
    }

    async fn modified(&self) -> Result<Vec<PathBuf>> {
        let listing = self.run_bytes(&["ls-files", "-z", "--modified"]).await?;
        Ok(records(&listing).map(|name| name.to_path_lossy().into()).collect())
    }

    /// `core.fileMode` may be off by choice, or because the file system has no modes.
    fn can_check_modes(&self) -> bool {
        (cfg!(unix) && self.config.flag("core.filemode") != Some(false))
            || os::stores_modes(&self.checkout.root)
    }
}

/// Whether `git status` could take the file for unchanged though it isn't.
fn is_suspect(
    root: &Path,
    entry: &IndexEntry,
    checks_modes: bool,
    is_sparse: bool,
) -> Result<bool> {
    let path = root.join(&entry.path);
    let found = match fs::symlink_metadata(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(entry.is_flagged() && !(is_sparse && entry.skips_worktree()));
        }
        found => found.at("read", &path)?,
    };
    let has_other_mode = || (os::mode(&found) & 0o100 != 0) != entry.is_executable();
    Ok(entry.is_flagged()
        || (!found.is_dir() && os::may_be_backdated(&found))
        || (checks_modes && found.is_file() && has_other_mode()))
}
