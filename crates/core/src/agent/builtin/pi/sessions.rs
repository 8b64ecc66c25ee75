//! pi's sessions: `~/.pi/agent/sessions/--<cwd>--/<time>_<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use crate::agent::json;
use crate::agent::session::rewrite::{FieldPath, replace};
use crate::agent::session::{
    SessionDirs, SessionLookup, SessionStore, SessionTransfer, TimestampedFiles,
};
use crate::error::{AtPath, Result};
use crate::process::Host;

const CWD: &[FieldPath] = &[FieldPath(Some("session"), &["cwd"])];

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(PiSessions(TimestampedFiles::new(dirs, ".pi/agent/sessions", "", '_')))
}

struct PiSessions(TimestampedFiles);

fn folder(cwd: &str) -> String {
    format!("--{}--", cwd.strip_prefix(['/', '\\']).unwrap_or(cwd).replace(['/', '\\', ':'], "-"))
}

/// The relative path and text that the session in `file` would have, had it begun in `cwd`.
/// pi asks for confirmation before it resumes a session from another folder.
fn with_cwd(cwd: &str, file: &Path, text: &str) -> (String, String) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let old_cwd = serde_json::json!(json::first(text).get("cwd"));
    (format!("{}/{name}", folder(cwd)), replace(text, CWD, old_cwd, cwd))
}

#[async_trait]
impl SessionStore for PiSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (file, text) = self.0.download(transfer).await?;
        let (below, text) = with_cwd(&transfer.host_cwd.to_string_lossy(), Path::new(&file), &text);
        self.0.save(transfer.id, self.0.host_root(transfer.host).join(below), text).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (file, text) = self.0.read(transfer).await?;
        let (below, text) = with_cwd(transfer.sandbox_cwd, &file, &text);
        transfer.upload(text, &format!("{}/{below}", self.0.sandbox_root(transfer))).await
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        // pi forks a session from any folder.
        if transfer.fork {
            return Ok(());
        }
        let (file, text) = self.0.read(transfer).await?;
        let (below, text) = with_cwd(&transfer.real_cwd()?, &file, &text);
        let moved = self.0.host_root(transfer.host).join(below);
        if moved == file {
            return Ok(());
        }
        self.0.save(transfer.id, moved, text).await?;
        tokio::fs::remove_file(&file).await.at("remove", &file)
    }

    /// Before a capture, only the folder is known.
    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        let folder = || self.0.host_root(host).join(folder(&cwd.to_string_lossy()));
        Some(self.0.saved_path(id).unwrap_or_else(folder))
    }

    async fn existing_path(&self, host: &Host, _cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.find(host, id).await?.path)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        self.0.find(host, id).await
    }
}
