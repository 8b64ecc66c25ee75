//! Writing files that a crash or a power cut leaves whole: as they were, or as they were meant to be.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::os;
use crate::error::{AtPath, Result};

/// Replaces `path`, for this user's eyes only. Its writers must take turns.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, content, true).at("write", path)
}

/// With `is_synced` off, it survives the death of the process, but not of the machine.
pub(super) fn replace(path: &Path, content: &[u8], is_synced: bool) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    // A fixed name, so that a draft that a kill left is cleared by the next write.
    fs::remove_file(folder.join(format!("{}.draft", name.display()))).ok();
    let mut draft =
        tempfile::Builder::new().prefix(name).rand_bytes(0).suffix(".draft").tempfile_in(folder)?;
    draft.write_all(content)?;
    if is_synced {
        draft.as_file().sync_all()?;
    }
    draft.persist(path)?;
    if is_synced { sync_folder(folder) } else { Ok(()) }
}

/// Replaces `path` with a draft that `fill` has written, so that a kill or a full disk can't leave
/// it cut short. Writers need not take turns, and nothing is synced.
pub fn swap_in(
    path: &Path,
    fill: impl FnOnce(&mut NamedTempFile) -> io::Result<()>,
) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fill(&mut draft)?;
    draft.persist(path)?;
    Ok(())
}

/// Hides `folder` from git, unless it has a `.gitignore` that says something.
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

/// Makes `path` and the folders above it, so that they last too.
pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).at("create", path)?;
    // Another process may have made them a moment ago. One that we can't open is none of ours.
    path.ancestors().skip(1).take(3).for_each(|folder| drop(sync_folder(folder)));
    Ok(())
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    // Windows can't open a folder as a file.
    if cfg!(windows) {
        return Ok(());
    }
    match File::open(folder)?.sync_all() {
        // Some network file systems have no such thing.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) =>
        {
            Ok(())
        }
        synced => synced,
    }
}
