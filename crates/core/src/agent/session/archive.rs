//! Copies of a dialogue's session, as each turn left it.
//!
//! An interrupted turn may already have changed the session's file. Restoring the copy before a
//! replay keeps the agent from getting the same prompt twice.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::transfer::{read_bytes, write_file};
use super::{SessionLookup, SessionStore, SessionTransfer};
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::process::{Host, os};
use crate::state::atomic;

/// What a checkpoint stores to find a session again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionSnapshot {
    /// The session's id.
    pub conversation: String,
    /// The session's file, relative to the agent's sessions folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    transcript: Option<PathBuf>,
}

pub struct SessionArchive {
    host: Arc<Host>,
    /// Replaces the user's home folder.
    home: Option<PathBuf>,
    folder: PathBuf,
}

impl SessionArchive {
    pub fn new(host: &Arc<Host>, home: Option<PathBuf>, name: &str) -> Self {
        let base = home.clone().unwrap_or_else(|| host.home());
        let folder = base.join(".sandcastle").join("conversations").join(name);
        Self { host: Arc::clone(host), home, folder }
    }

    /// Sessions are captured to the archive's home. An agent that `is_on_host` writes its own
    /// instead, under `agent_home` or else the user's.
    pub fn wrap(
        self,
        inner: Arc<dyn SessionStore>,
        is_on_host: bool,
        agent_home: Option<String>,
    ) -> ArchivingStore {
        let own_home = self.home.map(|home| home.display().to_string());
        let home = if is_on_host { agent_home } else { own_home };
        let mut env = self.host.env.clone();
        env.extend(home.map(|home| (os::HOME_VARIABLE.into(), home)));
        let host = Host::new(env, self.host.cwd.clone(), Arc::clone(&self.host.cleanup));
        let is_captured = AtomicBool::new(false);
        ArchivingStore { inner, host, folder: self.folder, is_on_host, is_captured }
    }
}

/// An agent's store, redirected to another home folder, with snapshots.
pub struct ArchivingStore {
    inner: Arc<dyn SessionStore>,
    host: Host,
    folder: PathBuf,
    is_on_host: bool,
    /// Whether the latest capture worked. A failed capture from a remote sandbox fails no run.
    is_captured: AtomicBool,
}

impl ArchivingStore {
    /// Copies the session as `turn` left it. `None` if there is none to resume.
    pub async fn snapshot(
        &self,
        transfer: SessionTransfer<'_>,
        turn: u64,
    ) -> Result<Option<SessionSnapshot>> {
        let (transfer, id) = (self.with_home(&transfer), transfer.id);
        let file = if self.is_on_host {
            self.inner.export(&transfer).await?
        } else if self.is_captured.load(Ordering::SeqCst) {
            self.inner.path(&self.host, transfer.host_cwd, id).await?
        } else {
            return Ok(None);
        };
        let Some(file) = file.map(|it| self.host.resolve(it)).filter(|it| it.is_file()) else {
            // A custom store need not use files, in which case it can't be rewound.
            let exists = self.inner.exists(&self.host, transfer.host_cwd, id).await?;
            let snapshot = SessionSnapshot { conversation: id.into(), transcript: None };
            return Ok(exists.then_some(snapshot));
        };
        let content = read_bytes(&file).await?;
        let (copy, folder) = (self.copy_path(turn), self.folder.clone());
        // The previous turn's copy is needed until this turn's checkpoint has been saved.
        let obsolete = turn.checked_sub(2).map(|turn| self.copy_path(turn));
        blocking(move || {
            atomic::create_dir_synced(&folder)?;
            atomic::git_ignore_all(&folder)?;
            obsolete.map(std::fs::remove_file);
            atomic::write_synced(&copy, &content)
        })
        .await?;
        let root = self.root(id).await;
        let transcript = root.and_then(|root| Some(file.strip_prefix(root).ok()?.to_owned()));
        Ok(Some(SessionSnapshot { conversation: id.into(), transcript }))
    }

    /// Restores the copy of `turn` if the session's file is missing or truncated, or to `rewind`
    /// it. A longer file is otherwise kept, since the user may have continued the session.
    pub async fn restore(
        &self,
        transfer: SessionTransfer<'_>,
        snapshot: &SessionSnapshot,
        turn: u64,
        rewind: bool,
    ) -> Result<()> {
        let (id, copy) = (&*snapshot.conversation, self.copy_path(turn));
        let transfer = SessionTransfer { id, ..self.with_home(&transfer) };
        transfer.check_id()?;
        let is_below = |it: &&PathBuf| it.components().all(|c| matches!(c, Component::Normal(_)));
        let file = match (self.root(id).await, snapshot.transcript.as_ref().filter(is_below)) {
            (Some(root), Some(below)) => Some(root.join(below)),
            _ => self.inner.path(&self.host, transfer.host_cwd, id).await?,
        };
        let Some(file) = file.map(|file| self.host.resolve(file)) else { return Ok(()) };
        if !copy.is_file() {
            if file.exists() || self.inner.exists(&self.host, transfer.host_cwd, id).await? {
                return Ok(());
            }
            let (file, copy) = (file.display(), copy.display());
            let message = format!("the transcript is gone from {file}, and from {copy}");
            return Err(Error::plain(message));
        }
        let size = |path: &Path| path.metadata().ok().map(|meta| meta.len());
        if rewind || size(&file) < size(&copy) {
            write_file(file, read_bytes(&copy).await?).await?;
        }
        if rewind && self.is_on_host {
            self.inner.delete_imported(&transfer).await?;
        }
        Ok(())
    }

    fn copy_path(&self, turn: u64) -> PathBuf {
        self.folder.join(format!("turn-{turn}"))
    }

    /// The agent's sessions folder, which a custom store may not report.
    async fn root(&self, id: &str) -> Option<PathBuf> {
        let root = self.inner.find(&self.host, id).await.ok()?.searched_root;
        (!root.as_os_str().is_empty()).then(|| self.host.resolve(root))
    }

    fn with_home<'a>(&'a self, transfer: &SessionTransfer<'a>) -> SessionTransfer<'a> {
        SessionTransfer { host: &self.host, ..*transfer }
    }
}

#[async_trait]
impl SessionStore for ArchivingStore {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let captured = self.inner.capture(&self.with_home(transfer)).await;
        self.is_captured.store(captured.is_ok(), Ordering::SeqCst);
        captured
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        self.inner.resume(&self.with_home(transfer)).await
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        self.inner.relocate(&self.with_home(transfer)).await
    }

    async fn find(&self, _: &Host, id: &str) -> Result<SessionLookup> {
        self.inner.find(&self.host, id).await
    }

    async fn path(&self, _: &Host, cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        self.inner.path(&self.host, cwd, id).await
    }

    async fn exists(&self, _: &Host, cwd: &Path, id: &str) -> Result<bool> {
        self.inner.exists(&self.host, cwd, id).await
    }

    async fn read(&self, _: &Host, cwd: &Path, id: &str) -> Result<Option<String>> {
        self.inner.read(&self.host, cwd, id).await
    }

    async fn read_in_place(&self, _: &Host, id: &str) -> Result<Option<String>> {
        self.inner.read_in_place(&self.host, id).await
    }
}
