//! Taking uncommitted changes out of a checkout, and putting them back.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bstr::{ByteSlice, ByteVec};

use super::backup::has_no_symlink_parent;
use super::git::{nul_terminated, records};
use super::status::StatusEntry;
use super::{Git, Repo, combine, index};
use crate::error::{Error, Result};
use crate::process::os;

/// Untracked files at or below these paths are left alone.
pub type SparedPaths = HashSet<PathBuf>;

/// Uncommitted changes.
pub(super) struct Stash {
    /// Shaped like a stash: the files, on top of `base` and of `index`.
    pub commit: String,
    pub paths: Vec<PathBuf>,
    base: String,
    /// A commit of what was staged.
    index: String,
    /// The tree of the files as git sees them, through their filters.
    filtered_tree: String,
    /// Those of `paths` that exist.
    files: Vec<PathBuf>,
}

impl Git {
    /// Records the changes, and alters no file's contents. `status` is the checkout's.
    pub(super) async fn record_stash(
        &self,
        status: &[StatusEntry],
        spared: &SparedPaths,
    ) -> Result<Option<Stash>> {
        let changes: Vec<_> = status.iter().filter(|change| is_stashable(change, spared)).collect();
        if changes.is_empty() {
            return Ok(None);
        }
        changes.iter().for_each(|change| grant_access(&self.checkout.root, &change.path));
        let base = self.head().await?.commit;
        let (_index, staged) = self.with_index_of(&base).await?;
        let is_a_file = |change: &&&StatusEntry| {
            let on_disk = self.checkout.root.join(&change.path).symlink_metadata();
            !change.is_gone() && on_disk.is_ok_and(|found| !found.is_dir())
        };
        let paths: Vec<_> = changes.iter().map(|change| change.path.clone()).collect();
        let files: Vec<_> = changes.iter().filter(is_a_file).map(|it| it.path.clone()).collect();
        staged.update_index("--force-remove", &paths).await?;
        staged.update_index("--add", &files).await?;
        let filtered_tree = staged.run(&["write-tree"]).await?;
        // An index with conflicts has no tree.
        let index = self.run(&["write-tree"]).await.unwrap_or_else(|_| format!("{base}^{{tree}}"));
        let index = self.snapshot(&index, &[&base]).await?;
        let commit =
            self.snapshot(&staged.unfiltered_tree(&files).await?, &[&base, &index]).await?;
        Ok(Some(Stash { commit, paths, base, index, filtered_tree, files }))
    }

    /// Git refuses if a file has changed again since `loose` was recorded.
    pub(super) async fn remove_stashed(&self, stash: &Stash, spared: &SparedPaths) -> Result<()> {
        self.swap_files(&stash.filtered_tree, "HEAD").await?;
        self.run(&["reset", "--quiet", "--", "."]).await?;
        match self.status().await?.iter().find(|change| is_stashable(change, spared)) {
            Some(StatusEntry { path, .. }) => Err(Error::worktree(format!(
                "Cannot set aside the uncommitted change to {}. Commit it, or have git ignore it.",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Applies `loose` to the files and the index, though the commit under them may have changed.
    ///
    /// Fails if git now ignores any of it, since that would not keep the worktree from removal.
    pub(super) async fn apply_stash(&self, repo: &Repo, stash: &Stash) -> Result<()> {
        let head = self.head().await?.commit;
        let tree = self.tree_of(&head).await?;
        let files =
            combine::cherry_pick_tree(repo, self, &tree, &stash.base, &stash.commit).await?;
        self.swap_files(&head, &files).await?;
        let index = combine::cherry_pick_tree(repo, self, &tree, &stash.base, &stash.index).await?;
        self.run(&["reset", "--quiet", &index, "--", "."]).await?;
        // A leading colon would be pathspec magic.
        let paths = stash.files.iter().map(|path| [b"./", &*Vec::from_path_lossy(path)].concat());
        let ignored =
            self.raw(&["check-ignore", "-z", "--stdin"], Some(nul_terminated(paths))).await?;
        match records(&ignored.stdout).next() {
            Some(path) => Err(Error::worktree(format!("Git now ignores {}", path.as_bstr()))),
            None => Ok(()),
        }
    }

    /// Deletes the untracked and ignored `paths`, and returns a commit that holds them.
    pub(super) async fn discard_untracked(&self, paths: &[PathBuf]) -> Result<String> {
        let command = |args: &'static [&str]| -> Vec<&OsStr> {
            let args = ["--literal-pathspecs"].iter().chain(args).map(OsStr::new);
            args.chain(paths.iter().map(|path| path.as_os_str())).collect()
        };
        let (_index, staged) = self.with_index_of("HEAD").await?;
        staged.run_bytes(&command(&["add", "--force", "--"])).await?;
        let commit = self.snapshot(&staged.run(&["write-tree"]).await?, &["HEAD"]).await?;
        self.run_bytes(&command(&["clean", "--force", "-dx", "--"])).await.map(|_| commit)
    }

    /// The index's tree, with those of `files` that have a filter as they are on disk.
    async fn unfiltered_tree(&self, files: &[PathBuf]) -> Result<String> {
        let files: HashSet<_> = files.iter().collect();
        for entry in self.index_entries(&index::FILTERED).await? {
            if entry.mode.starts_with("100") && files.contains(&entry.path) {
                let path = entry.path.as_os_str();
                let hash = ["hash-object", "-w", "--no-filters", "--"].map(OsStr::new);
                let blob = self.run_bytes(&[&hash[..], &[path]].concat()).await?;
                let [mode, blob] =
                    [entry.mode.as_bytes(), blob.trim_ascii()].map(|it| it.to_os_str_lossy());
                self.run_bytes(&[
                    "update-index".as_ref(),
                    "--cacheinfo".as_ref(),
                    &*mode,
                    &*blob,
                    path,
                ])
                .await?;
            }
        }
        self.run(&["write-tree"]).await
    }

    async fn swap_files(&self, from: &str, to: &str) -> Result<()> {
        let (_index, staged) = self.with_index_of(from).await?;
        staged.output(&["update-index", "-q", "--ignore-submodules", "--refresh"]).await?;
        staged.move_files(from, to).await
    }
}

/// Lets git read and remove the file at `path`, which a tool may have left in a read-only folder.
fn grant_access(root: &Path, path: &Path) {
    for path in path.ancestors().map(|it| root.join(it)) {
        let Ok(found) = path.symlink_metadata() else { continue };
        let (mode, needed) = (os::mode(&found), if found.is_dir() { 0o700 } else { 0o400 });
        if mode & needed != needed && !found.is_symlink() && has_no_symlink_parent(&path) {
            os::set_mode(&path, mode | needed).ok();
        }
    }
}

pub(super) fn is_spared(path: &Path, spared: &SparedPaths) -> bool {
    path.ancestors().any(|top| spared.contains(top))
}

/// Git can't record a nested repository, which it lists as a folder.
fn is_stashable(change: &StatusEntry, spared: &SparedPaths) -> bool {
    change.is_tracked()
        || !(change.is_ignored() || change.is_folder || is_spared(&change.path, spared))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[tokio::test]
    async fn only_untracked_files_are_spared() {
        let scratch = Scratch::new("");
        scratch.sh(
            "mkdir env && touch env/b gone && echo log >.gitignore && git add . && git commit -qm a
            touch env/a envoy log && echo b >env/b && rm gone && git init -q nested",
        );
        let git = scratch.open().await.git().await.unwrap();
        let (status, spared) = (git.status().await.unwrap(), ["env".into()].into());
        let stash = git.record_stash(&status, &spared).await.unwrap().unwrap();
        assert_eq!(stash.paths, ["env/b", "gone", "envoy"].map(PathBuf::from));
    }
}
