//! Atomic writes: after a kill or a full disk, a file has either its old content or its new.

use std::fs::{self, File};
use std::io::ErrorKind::InvalidInput;
use std::io::{self, Write};
use std::path::Path;

use tempfile::{NamedTempFile, TempPath};

use crate::error::{AtPath, Result};
use crate::process::os;

/// Replaces `path` with a file that only this user can read. Writers need no lock.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    write_with(path, |file| file.write_all(content))
}

/// Like [`write`], with content that `fill` writes.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut temp = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fill(temp.as_file_mut())?;
    persist(temp.into_temp_path(), path)
}

/// Renames `temp` to `path`. On Windows, `tempfile`'s own fails whenever someone is reading `path`.
pub fn persist(temp: TempPath, path: &Path) -> io::Result<()> {
    let from = temp.keep()?;
    os::rename(&from, path).inspect_err(|_| drop(fs::remove_file(&from)))
}

/// Like [`write`], and survives a power cut too. Writers must hold a lock.
pub fn write_synced(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(InvalidInput)?;
        // The name is fixed, so that the next write removes a temporary file left by a kill.
        let name = format!("{}.draft", name.display());
        fs::remove_file(dir.join(&name)).ok();
        let temp = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(dir)?;
        temp.as_file().write_all(content).and_then(|()| os::sync(temp.as_file()))?;
        persist(temp.into_temp_path(), path)?;
        os::sync_folder(dir)
    };
    write().at("write", path)
}

/// Gives `folder` a `.gitignore` that ignores everything, unless it has one with content.
pub fn git_ignore_all(folder: &Path) -> Result<()> {
    const EVERYTHING: &[u8] = b"*\n";
    let file = folder.join(".gitignore");
    // A full disk leaves it empty, and a power cut may leave it filled with zeros.
    let is_blank = |found: fs::Metadata| {
        found.is_file()
            && found.len() <= EVERYTHING.len() as u64
            && fs::read(&file).is_ok_and(|content| content.iter().all(|byte| *byte == 0))
    };
    if !fs::symlink_metadata(&file).map_or(true, is_blank) {
        return Ok(());
    }
    let opened = os::open_regular(File::options().write(true).create(true), &file);
    opened.and_then(|mut opened| opened.write_all(EVERYTHING)).at("write", &file)
}

/// Creates `path` and its parents, so that they survive a power cut.
pub fn create_dir_synced(path: &Path) -> Result<()> {
    fs::create_dir_all(path).at("create", path)?;
    // Synced even if they existed, since another process may have just created them.
    path.ancestors().skip(1).take(3).for_each(|folder| drop(os::sync_folder(folder)));
    Ok(())
}
