//! Moving an agent's sessions between a sandbox and the host.

mod archive;
mod fixed_path;
pub mod rewrite;
mod timestamped;
mod transfer;

use std::fs;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::Serialize;

pub use self::archive::{SessionArchive, SessionSnapshot};
pub use self::fixed_path::{FixedPathStore, SessionLayout};
pub use self::timestamped::TimestampedFiles;
pub use self::transfer::SessionTransfer;
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::{Host, lossy_text};
use crate::state::atomic;

#[async_trait]
pub trait SessionStore: Send + Sync {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()>;
    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()>;
    /// Looks under every working directory.
    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup>;

    /// Where a captured session is kept, as far as that is known without looking.
    fn known_path(&self, _host: &Host, _cwd: &Path, _id: &str) -> Option<PathBuf> {
        None
    }

    /// With no sandbox: makes a session that began in another folder continue in this one.
    async fn relocate(&self, _transfer: &SessionTransfer<'_>) -> Result<()> {
        Ok(())
    }

    /// With no sandbox: a file that holds all of the session, and nothing else.
    async fn export(&self, transfer: &SessionTransfer<'_>) -> Result<Option<PathBuf>> {
        Ok(self.find(transfer.host, transfer.id).await?.path)
    }

    /// With no sandbox: drops what the agent keeps of the session apart from that file.
    async fn delete_imported(&self, _transfer: &SessionTransfer<'_>) -> Result<()> {
        Ok(())
    }

    async fn path(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.known_path(host, cwd, id))
    }

    /// The file that [`Self::resume`] would send.
    async fn existing_path(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.known_path(host, cwd, id).filter(|path| is_id(id) && path.is_file()))
    }

    async fn exists(&self, host: &Host, cwd: &Path, id: &str) -> Result<bool> {
        Ok(self.existing_path(host, cwd, id).await?.is_some())
    }

    async fn read(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<String>> {
        read_if_any(self.existing_path(host, cwd, id).await?).await
    }

    /// With no sandbox: the session, from wherever the agent filed it.
    async fn read_in_place(&self, host: &Host, id: &str) -> Result<Option<String>> {
        read_if_any(self.find(host, id).await?.path).await
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionLookup {
    pub path: Option<PathBuf>,
    pub searched_root: PathBuf,
}

/// The folders that the user chose for an agent's sessions, in place of those under each home.
#[derive(Default)]
pub struct SessionDirs {
    pub host: Option<PathBuf>,
    pub sandbox: Option<String>,
}

impl SessionDirs {
    pub fn on_host(&self, host: &Host, default: &str) -> PathBuf {
        self.host.clone().unwrap_or_else(|| host.home().join(default))
    }

    fn inside(&self, transfer: &SessionTransfer<'_>, default: &str) -> String {
        match &self.sandbox {
            Some(root) => root.trim_end_matches('/').into(),
            None => format!("{}/{default}", transfer.sandbox_home().trim_end_matches('/')),
        }
    }
}

pub fn is_file_name(name: &str) -> bool {
    // Not `..`, and on Windows not `C:name`.
    Path::new(name).file_name() == Some(name.as_ref())
        && !name.contains(|c: char| c.is_control() || r"/\".contains(c))
}

/// Whether `id` is only a name: not a path, a pattern or an option.
fn is_id(id: &str) -> bool {
    is_file_name(id) && !id.starts_with('-') && !id.contains(['*', '?', '['])
}

/// The last one written, since a session that changed folders may have left a copy behind.
fn newest(files: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let dated = files.into_iter().filter_map(|path| {
        let meta = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some((meta.modified().ok(), path))
    });
    dated.max().map(|(_, path)| path)
}

/// The folders in `folder`, less links to folders, and its other entries. Unreadable is empty.
fn list(folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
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

async fn read_if_any(path: Option<PathBuf>) -> Result<Option<String>> {
    match path {
        Some(path) => read_text(&path).await.map(Some),
        None => Ok(None),
    }
}

/// Replaces `path` all at once, so that a crash can't cut an earlier session short.
pub async fn write_file(path: PathBuf, content: impl Into<Vec<u8>>) -> Result<()> {
    let content = content.into();
    blocking(move || {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).at("create", folder)?;
        atomic::write(&path, &content).at("write", &path)
    })
    .await
}
