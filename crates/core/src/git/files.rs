//! File system helpers for folders that a sandbox may have changed.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use crate::error::{AtPath, Result};

/// The paths in `folder`. Empty if it is a symlink, whose target is not the repository's.
pub fn list_dir(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).ok().filter(|_| !folder.is_symlink());
    entries.into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `None` if `folder` can't be read.
pub fn is_empty_dir(folder: &Path) -> Option<bool> {
    Some(fs::read_dir(folder).ok()?.next().is_none())
}

/// Removes the folders above `path` while they are empty, up to but not including `top`.
pub fn remove_empty_parents(path: &Path, top: &Path) {
    let parents = path.ancestors().skip(1).take_while(|folder| *folder != top);
    parents.map(fs::remove_dir).find(Result::is_err);
}

/// Follows no symlink at `path` itself. `None` if nothing is there.
pub fn metadata(path: &Path) -> Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        found => found.map(Some).at("read", path),
    }
}

/// Whether `path` is reached without following a symlink.
pub fn has_no_symlink_parent(path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1);
    folders.find_map(|folder| Some(dunce::canonicalize(folder).ok()? == folder)).unwrap_or(false)
}

/// `path` without `.` components, and without a leading or trailing slash.
pub fn normalized(path: &str) -> PathBuf {
    Path::new(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}
