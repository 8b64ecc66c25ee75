//! Sets aside uncommitted changes, index flags and untracked folders, and restores them.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::error::{AtPath, Error, Result};
use crate::git::command::{nul_terminated, records};
use crate::git::files::{has_no_symlink_parent, list_dir, remove_empty_parents};
use crate::git::merge::merge_tree::cherry_pick;
use crate::git::query::index::{self, IndexEntry};
use crate::git::query::status::{self, StatusEntry};
use crate::git::staging::{TempIndex, commit_snapshot, update_index};
use crate::git::{Git, Repo};
use crate::process::os;

/// Untracked files at or below these paths are left alone.
pub type Spared = HashSet<PathBuf>;

/// Uncommitted changes, as a commit shaped like `git stash`'s.
pub struct Stash {
    /// A commit of the files as they are on disk. Its parents are `base` and the index.
    pub commit: String,
    pub paths: Vec<PathBuf>,
    base: String,
    /// The tree of the files as git sees them, through their clean filters.
    filtered_tree: String,
    /// Those of `paths` that exist.
    files: Vec<PathBuf>,
}

impl Stash {
    /// Records the changes in `status`, if there are any. No file's contents change.
    pub async fn of(git: &Git, status: &[StatusEntry], spared: &Spared) -> Result<Option<Self>> {
        let changes = status.iter().filter(|change| is_stashable(change, spared));
        let paths: Vec<_> = changes.map(|change| change.path.clone()).collect();
        if paths.is_empty() {
            return Ok(None);
        }
        let (root, all) = (git.checkout.root.clone(), paths.clone());
        spawn_blocking(move || all.iter().for_each(|path| grant_access(&root, path))).await?;
        let base = git.head().await?.commit;
        let index = TempIndex::of_tree(git, &base).await?;
        // Taken before the stash, so that an edit in between makes `remove` fail, and is not lost.
        let (files, filtered_tree) = (index.stage(&paths).await?, index.write_tree().await?);
        // An index with conflicts has no tree.
        let staged = git.run(&["write-tree"]).await.unwrap_or_else(|_| format!("{base}^{{tree}}"));
        let staged = commit_snapshot(git, &staged, &[&base]).await?;
        index.stage_unfiltered(&files).await?;
        let commit = commit_snapshot(git, &index.write_tree().await?, &[&base, &staged]).await?;
        Ok(Some(Self { commit, paths, base, filtered_tree, files }))
    }

    /// Fails if a file has changed again since it was recorded.
    pub async fn remove(&self, git: &Git, spared: &Spared) -> Result<()> {
        swap_files(git, &self.filtered_tree, "HEAD").await?;
        git.run(&["reset", "--quiet", "--", "."]).await?;
        let status = status::read(git).await?;
        let Some(left) = status.iter().find(|it| is_stashable(it, spared)) else { return Ok(()) };
        Err(Error::worktree(format!(
            "Cannot set aside the uncommitted change to {}. Commit it, or have git ignore it.",
            left.path.display()
        )))
    }

    /// Applies the changes to the files and the index, even if HEAD has moved since.
    /// Fails if git now ignores any of the files, since it would not keep the worktree from removal.
    pub async fn apply(&self, repo: &Repo, git: &Git) -> Result<()> {
        let Self { commit, base, files, .. } = self;
        let head = git.head().await?.commit;
        let tree = git.tree_of(&head).await?;
        swap_files(git, &head, &cherry_pick(repo, git, &tree, [base, commit]).await?).await?;
        let staged = cherry_pick(repo, git, &tree, [base, &format!("{commit}^2")]).await?;
        git.run(&["reset", "--quiet", &staged, "--", "."]).await?;
        // Without `./`, a leading colon would be pathspec magic.
        let paths = nul_terminated(files.iter().map(|path| Path::new("./").join(path)));
        let ignored = git.output(&["check-ignore", "-z", "--stdin"], Some(paths)).await?;
        let Some(path) = records(&ignored.stdout).next() else { return Ok(()) };
        Err(Error::worktree(format!("Git now ignores {}", path.as_bstr())))
    }
}

/// Deletes the untracked and ignored `paths`, and returns a commit that holds them.
pub async fn discard_untracked(git: &Git, paths: &[PathBuf]) -> Result<String> {
    let index = TempIndex::of_tree(git, "HEAD").await?;
    index.git.run_on_paths(&["--literal-pathspecs", "add", "--force"], paths).await?;
    let commit = commit_snapshot(git, &index.write_tree().await?, &["HEAD"]).await?;
    git.run_on_paths(&["--literal-pathspecs", "clean", "--force", "-dx"], paths).await?;
    Ok(commit)
}

fn is_spared(path: &Path, spared: &Spared) -> bool {
    path.ancestors().any(|top| spared.contains(top))
}

/// An untracked folder in the status is a nested repository, which git can't record.
fn is_stashable(change: &StatusEntry, spared: &Spared) -> bool {
    change.is_tracked()
        || !(change.is_ignored() || change.is_folder || is_spared(&change.path, spared))
}

async fn swap_files(git: &Git, from: &str, to: &str) -> Result<()> {
    let index = TempIndex::of_tree(git, from).await?;
    index.git.output(&["update-index", "-q", "--ignore-submodules", "--refresh"], None).await?;
    index.move_files(from, to).await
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

/// The files whose `--assume-unchanged` or `--skip-worktree`, which hide edits, was cleared.
pub struct IndexFlags {
    assumed: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
}

impl IndexFlags {
    /// In a sparse checkout, an absent file keeps its flag.
    pub async fn clear(git: &Git, entries: &[IndexEntry], is_sparse: bool) -> Result<Self> {
        let exists = |path: &Path| git.checkout.root.join(path).symlink_metadata().is_ok();
        let is_skipped = |it: &IndexEntry| it.skips_worktree() && (!is_sparse || exists(&it.path));
        let assumed = index::paths(entries, IndexEntry::is_assumed_unchanged);
        let skipped = index::paths(entries, is_skipped);
        update_index(git, &["--no-assume-unchanged"], &assumed).await?;
        update_index(git, &["--no-skip-worktree"], &skipped).await?;
        Ok(Self { assumed, skipped })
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
        let (mut assumed, mut skipped) = (self.assumed.clone(), self.skipped.clone());
        assumed.retain(|path| tracked.contains(path));
        skipped.retain(|path| tracked.contains(path));
        update_index(git, &["--assume-unchanged"], &assumed).await?;
        update_index(git, &["--skip-worktree"], &skipped).await
    }
}

/// Hides the folders that git can't stash: nested repositories, and empty folders.
/// Its methods block. The paths in `moved` and `removed` are relative to the worktree.
pub struct UntrackedFolders {
    /// Holds each moved folder, at its path in the worktree.
    pub holding_dir: PathBuf,
    worktree: PathBuf,
    /// Empty folders from before this time stay: set-up made them, and they may be mount points.
    since: SystemTime,
    pub moved: Mutex<Vec<PathBuf>>,
    pub removed: Mutex<Vec<PathBuf>>,
}

impl UntrackedFolders {
    pub fn new(holding_dir: PathBuf, worktree: PathBuf, since: SystemTime) -> Self {
        Self { holding_dir, worktree, since, moved: Mutex::default(), removed: Mutex::default() }
    }

    /// Hides the repositories and empty folders in the untracked `folder` of the checkout at `root`.
    pub fn hide(&self, root: &Path, folder: &Path, spared: &Spared) -> Result<()> {
        let path = root.join(folder);
        let Ok(found) = path.symlink_metadata() else { return Ok(()) };
        if !found.is_dir() || is_spared(folder, spared) {
            return Ok(());
        }
        if path.join(".git").exists() {
            return self.move_away(&path);
        }
        for name in list_dir(&path).filter_map(|child| Some(child.file_name()?.to_owned())) {
            self.hide(root, &folder.join(name), spared)?;
        }
        if found.created().is_ok_and(|time| time >= self.since) && fs::remove_dir(&path).is_ok() {
            self.removed.lock().push(self.relative(&path));
        }
        Ok(())
    }

    pub fn move_away(&self, path: &Path) -> Result<()> {
        let relative = self.relative(path);
        rename(path, &self.holding_dir.join(&relative))?;
        self.moved.lock().push(relative);
        Ok(())
    }

    /// Restores every folder that it can. The others stay in `holding_dir`.
    pub fn restore(&self) -> Result<()> {
        for path in self.removed.lock().iter().map(|folder| self.worktree.join(folder)) {
            if has_no_symlink_parent(&path) {
                fs::create_dir_all(path).ok();
            }
        }
        let move_back = |relative: &PathBuf| {
            let (from, to) = (self.holding_dir.join(relative), self.worktree.join(relative));
            fs::remove_dir(&to).ok();
            rename(&from, &to)?;
            remove_empty_parents(&from, self.holding_dir.parent().unwrap_or(&self.holding_dir));
            Ok(())
        };
        let results: Vec<_> = self.moved.lock().iter().map(move_back).collect();
        results.into_iter().collect()
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.worktree).unwrap_or(path).to_owned()
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    if !has_no_symlink_parent(from) || !has_no_symlink_parent(to) {
        let from = from.display();
        return Err(Error::worktree(format!("Refusing to move {from} through a symbolic link")));
    }
    to.parent().map_or(Ok(()), fs::create_dir_all).at("move", from)?;
    os::rename(from, to).at("move", from)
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
        let (status, spared) = (status::read(&git).await.unwrap(), ["env".into()].into());
        let changes = Stash::of(&git, &status, &spared).await.unwrap().unwrap();
        assert_eq!(changes.paths, ["env/b", "gone", "envoy"].map(PathBuf::from));
    }

    #[tokio::test]
    async fn a_filtered_file_comes_back_byte_for_byte() {
        let scratch = Scratch::new("");
        scratch.sh(r"git config filter.strip.clean 'grep -v output' && echo cell >old.nb
            echo '*.nb text=auto filter=strip' >.gitattributes && git add . && git commit -qm a
            printf 'edit\r\noutput\n' | tee old.nb new.nb");
        let repo = scratch.open().await;
        let (git, spared) = (repo.git().await.unwrap(), Spared::new());
        let status = status::read(&git).await.unwrap();
        let stash = Stash::of(&git, &status, &spared).await.unwrap().unwrap();
        stash.remove(&git, &spared).await.unwrap();
        assert_eq!(scratch.sh("cat *.nb"), "cell\n");
        stash.apply(&repo, &git).await.unwrap();
        assert_eq!(scratch.sh("cat *.nb"), "edit\r\noutput\n".repeat(2));
    }
}
