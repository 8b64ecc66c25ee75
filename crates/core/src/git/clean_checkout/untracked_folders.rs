//! Folders that a check must not see and that git can't record: nested repositories, and empty ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::aside::{SparedPaths, is_spared};
use super::backup::has_no_symlink_parent;
use crate::error::{AtPath, Error, Result};
use crate::process::os;

pub(super) struct UntrackedFolders {
    /// Where repositories wait, each at its path in the worktree.
    pub holding_dir: PathBuf,
    worktree: PathBuf,
    /// Older empty folders stay: they are the set-up's, and may be mount points.
    since: SystemTime,
    pub moved: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
}

impl UntrackedFolders {
    pub fn new(holding_dir: PathBuf, worktree: PathBuf, since: SystemTime) -> Self {
        Self { holding_dir, worktree, since, moved: Vec::new(), removed: Vec::new() }
    }

    /// Takes out what is below the untracked `folder` of the checkout at `root`.
    pub fn take_out(&mut self, root: &Path, folder: &Path, spared: &SparedPaths) -> Result<()> {
        let path = root.join(folder);
        let Ok(found) = path.symlink_metadata() else { return Ok(()) };
        if !found.is_dir() || is_spared(folder, spared) {
            return Ok(());
        }
        if path.join(".git").exists() {
            return self.move_away(&path);
        }
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            self.take_out(root, &folder.join(entry.file_name()), spared)?;
        }
        if found.created().is_ok_and(|time| time >= self.since) && fs::remove_dir(&path).is_ok() {
            self.removed.push(self.relative(&path));
        }
        Ok(())
    }

    pub fn move_away(&mut self, path: &Path) -> Result<()> {
        let relative = self.relative(path);
        rename(path, &self.holding_dir.join(&relative))?;
        self.moved.push(relative);
        Ok(())
    }

    /// What can't go back stays on the shelf.
    pub fn put_back(&self) -> Result<()> {
        let folders = self.removed.iter().map(|folder| self.worktree.join(folder));
        folders
            .filter(|path| has_no_symlink_parent(path))
            .for_each(|path| _ = fs::create_dir_all(path));
        let moves = self.moved.iter().map(|relative| {
            let (from, to) = (self.holding_dir.join(relative), self.worktree.join(relative));
            fs::remove_dir(&to).ok();
            rename(&from, &to)?;
            let emptied =
                from.ancestors().skip(1).take_while(|it| it.starts_with(&self.holding_dir));
            emptied.map(fs::remove_dir).find(Result::is_err);
            Ok(())
        });
        moves.collect::<Vec<_>>().into_iter().collect()
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.worktree).unwrap_or(path).to_owned()
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    if !has_no_symlink_parent(from) || !has_no_symlink_parent(to) {
        return Err(Error::worktree(format!(
            "Refusing to move {} through a symbolic link",
            from.display()
        )));
    }
    to.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| os::rename(from, to))
        .at("move", from)
}
