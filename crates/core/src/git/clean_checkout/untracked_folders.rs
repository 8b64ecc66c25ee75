//! Hides from a check the folders that git can't stash: nested repositories, and empty folders.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::changes::{SparedPaths, is_spared};
use crate::error::{AtPath, Error, Result};
use crate::git::files::{has_no_symlink_parent, list_dir, remove_empty_parents};
use crate::process::os;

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
    pub fn hide(&self, root: &Path, folder: &Path, spared: &SparedPaths) -> Result<()> {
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
