//! Sessions whose path follows from their id and working directory.

use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::rewrite::FieldPath;
use super::{SessionDirs, SessionLookup, SessionStore, SessionTransfer};
use super::{is_id, list, newest, read_bytes, read_text, write_file};
use crate::cancel::blocking;
use crate::error::Result;
use crate::process::Host;

/// `~/<root>/[<folder>/]<id><suffix>`
pub struct SessionLayout {
    pub root: &'static str,
    /// Names the folder of a working directory, if each has its own.
    pub folder: Option<fn(&str) -> String>,
    pub suffix: &'static str,
    /// Where the working directory is noted. With none, the file need not be text.
    pub cwd_fields: &'static [FieldPath],
}

impl SessionLayout {
    /// The path below the root.
    pub fn file(&self, cwd: &str, id: &str) -> String {
        let folder = self.folder.map(|name| name(cwd) + "/").unwrap_or_default();
        format!("{folder}{id}{}", self.suffix)
    }
}

pub struct FixedPathStore {
    pub layout: &'static SessionLayout,
    pub roots: SessionDirs,
}

impl FixedPathStore {
    fn host_path(&self, host: &Host, cwd: &Path, id: &str) -> PathBuf {
        let file = self.layout.file(&cwd.to_string_lossy(), id);
        self.roots.on_host(host, self.layout.root).join(file.trim_start_matches('/'))
    }

    /// The session's file on the host, and in the sandbox.
    pub fn paths(&self, transfer: &SessionTransfer<'_>) -> Result<(PathBuf, String)> {
        transfer.check_id()?;
        let root = self.roots.inside(transfer, self.layout.root);
        let inside = format!("{root}/{}", self.layout.file(transfer.sandbox_cwd, transfer.id));
        Ok((self.host_path(transfer.host, transfer.host_cwd, transfer.id), inside))
    }

    pub async fn copy_to_host(
        &self,
        transfer: &SessionTransfer<'_>,
        from: &str,
        to: PathBuf,
    ) -> Result<()> {
        match self.layout.cwd_fields {
            [] => write_file(to, transfer.download(from).await?).await,
            cwd_fields => {
                write_file(to, transfer.for_host(&transfer.download_text(from).await?, cwd_fields))
                    .await
            }
        }
    }
}

#[async_trait]
impl SessionStore for FixedPathStore {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, inside) = self.paths(transfer)?;
        self.copy_to_host(transfer, &inside, on_host).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, inside) = self.paths(transfer)?;
        let content = match self.layout.cwd_fields {
            [] => read_bytes(&on_host).await?,
            cwd_fields => transfer.for_sandbox(&read_text(&on_host).await?, cwd_fields).into(),
        };
        transfer.upload(content, &inside).await
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        Some(self.host_path(host, cwd, id))
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        let (layout, searched_root) = (self.layout, self.roots.on_host(host, self.layout.root));
        let file = is_id(id).then(|| format!("{id}{}", layout.suffix));
        blocking(move || {
            let folders = match layout.folder {
                Some(_) => list(&searched_root).0,
                None => vec![searched_root.clone()],
            };
            let path = file.and_then(|file| newest(folders.iter().map(|at| at.join(&file))));
            Ok(SessionLookup { path, searched_root })
        })
        .await
    }
}
