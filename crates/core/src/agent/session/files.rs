//! Session files on the host: checking names, searching, reading and writing.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::lossy_text;
use crate::state::atomic;

pub fn is_file_name(name: &str) -> bool {
    // The first test rules out `..`, and `C:name` on Windows.
    Path::new(name).file_name() == Some(name.as_ref())
        && !name.contains(|c: char| c.is_control() || r"/\".contains(c))
}

/// Whether `id` is a plain name, and not a path, a glob or an option.
pub fn is_id(id: &str) -> bool {
    is_file_name(id) && !id.starts_with('-') && !id.contains(['*', '?', '['])
}

/// The last file written, since a session that changed folders may have left a copy behind.
pub fn newest(files: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let dated = files.into_iter().filter_map(|path| {
        let meta = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some((meta.modified().ok(), path))
    });
    dated.max().map(|(_, path)| path)
}

/// The subfolders of `folder` (not symlinks), and its other entries. Errors are ignored.
pub fn list(folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut folders, mut others) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_folder { &mut folders } else { &mut others }.push(entry.path());
    }
    (folders, others)
}

pub async fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    tokio::fs::read(path).await.at("read", path)
}

pub async fn read_text(path: &Path) -> Result<String> {
    read_bytes(path).await.map(lossy_text)
}

/// Writes atomically, so that a crash can't truncate the session's earlier copy.
pub async fn write_file(path: PathBuf, content: impl Into<Vec<u8>>) -> Result<()> {
    let content = content.into();
    blocking(move || {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).at("create", folder)?;
        atomic::write(&path, &content).at("write", &path)
    })
    .await
}
