//! Blocking file system helpers for folders that a sandbox may have changed.

use std::fs::{self, File, Metadata};
use std::io;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use crate::error::{AtPath, Result};
use crate::process::os;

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
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        found => found.map(Some).at("read", path),
    }
}

/// Whether `path` is reached without following a symlink.
pub fn has_no_symlink_parent(path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1);
    folders.find_map(|folder| Some(os::canonicalize(folder).ok()? == folder)).unwrap_or(false)
}

/// `path` without `.` components, and without a leading or trailing slash.
pub fn normalized(path: &str) -> PathBuf {
    Path::new(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

/// A digest of the contents of `path`, which need not exist. Symlinks are not followed.
pub fn fingerprint(path: &Path) -> io::Result<String> {
    let mut digest = Sha256::new();
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == NotFound => digest.update("nothing"),
        Err(error) => return Err(error),
        Ok(found) if found.is_symlink() => {
            digest.update("link ");
            digest.update(fs::read_link(path)?.as_os_str().as_encoded_bytes());
        }
        Ok(found) if found.is_dir() => {
            digest.update("folder ");
            let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            for name in names {
                digest.update(name.as_encoded_bytes());
                digest.update(fingerprint(&path.join(name))?);
            }
        }
        Ok(found) => {
            digest.update(if os::mode(&found) & 0o100 == 0 { "file " } else { "program " });
            io::copy(&mut os::open_regular(File::options().read(true), path)?, &mut digest)?;
        }
    }
    Ok(format!("{:x}", digest.finalize()))
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    matches!((fingerprint(one), fingerprint(other)), (Ok(one), Ok(other)) if one == other)
}

/// Whether nothing at or below `path` was modified after `time`. Reads only metadata.
pub fn is_older_than(path: &Path, time: SystemTime) -> bool {
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(found) = fs::symlink_metadata(&path) else { return false };
        if !found.modified().is_ok_and(|written| written <= time) {
            return false;
        }
        if found.is_dir() {
            pending.extend(list_dir(&path));
        }
    }
    true
}

/// Whether a further change could get the same time. Some file systems count in twos of seconds.
pub fn is_recent(time: SystemTime) -> bool {
    let is_coarse = time.duration_since(UNIX_EPOCH).is_ok_and(|since| since.subsec_nanos() == 0);
    let tick = Duration::from_millis(if is_coarse { 2000 } else { 20 });
    time.elapsed().unwrap_or_else(|ahead| ahead.duration()) < tick
}

/// Those of `paths` in `root` that are files or symlinks, and not behind a symlink. An unreadable
/// path is an error, since it would be recorded as deleted.
pub fn existing_files(root: &Path, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let is_direct = !path.ancestors().skip(1).any(|folder| root.join(folder).is_symlink());
        if is_direct && metadata(&root.join(&path))?.is_some_and(|found| !found.is_dir()) {
            files.push(path);
        }
    }
    Ok(files)
}
