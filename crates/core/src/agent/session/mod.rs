//! Moving an agent's sessions between a sandbox and the host.

mod archive;
pub(super) mod layout;
pub mod rewrite;
pub(super) mod transfer;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::Serialize;

pub use self::archive::{SessionArchive, SessionSnapshot};
pub use self::transfer::{SessionDirs, SessionTransfer};
use self::transfer::{is_id, read_text};
use crate::error::Result;
use crate::process::Host;

/// An agent's `sessionStorage`. A dialogue wraps it in a [`SessionArchive`], to rewind a session.
#[async_trait]
pub trait SessionStore: Send + Sync {
    /// Copies the session from the sandbox to the host.
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()>;
    /// Copies the session from the host into the sandbox.
    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()>;
    /// Searches the host for the session, under every working directory.
    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup>;

    /// A captured session's path, as far as it is known without searching.
    fn known_path(&self, _host: &Host, _cwd: &Path, _id: &str) -> Option<PathBuf> {
        None
    }

    /// [`Self::known_path`], unless the user's JavaScript overrides it.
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
        let Some(path) = self.existing_path(host, cwd, id).await? else { return Ok(None) };
        read_text(&path).await.map(Some)
    }

    // The remaining methods are for an agent that runs on the host, where nothing is captured.

    /// Reads the session from wherever the agent wrote it.
    async fn read_in_place(&self, host: &Host, id: &str) -> Result<Option<String>> {
        let Some(path) = self.find(host, id).await?.path else { return Ok(None) };
        read_text(&path).await.map(Some)
    }

    /// Makes a session that began in another folder continue in the transfer's.
    async fn relocate(&self, _transfer: &SessionTransfer<'_>) -> Result<()> {
        Ok(())
    }

    /// Returns a file that holds the whole session, and nothing else.
    async fn export(&self, transfer: &SessionTransfer<'_>) -> Result<Option<PathBuf>> {
        Ok(self.find(transfer.host, transfer.id).await?.path)
    }

    /// Deletes the session from the agent's database, so that it is resumed from its export.
    async fn delete_imported(&self, _transfer: &SessionTransfer<'_>) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionLookup {
    pub path: Option<PathBuf>,
    pub searched_root: PathBuf,
}
