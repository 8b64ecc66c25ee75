//! Sessions whose path follows from their id and working directory.

use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::files::{is_id, list, newest, read_bytes, write_file};
use super::rewrite::FieldPath;
use super::store::{SessionLookup, SessionStore};
use super::transfer::{SessionDirs, SessionTransfer};
use crate::cancel::blocking;
use crate::error::Result;
use crate::process::{Host, lossy_text};

/// `~/<root>/[<folder>/]<id><suffix>`
pub struct SessionLayout {
    pub root: &'static str,
    /// The folder for a working directory, if the agent keeps one for each.
    pub folder: Option<fn(&str) -> String>,
    pub suffix: &'static str,
    /// The fields that hold the working directory. If there are none, the file may be binary.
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
    pub dirs: SessionDirs,
}

impl FixedPathStore {
    fn host_path(&self, host: &Host, cwd: &Path, id: &str) -> PathBuf {
        let file = self.layout.file(&cwd.to_string_lossy(), id);
        self.dirs.on_host(host, self.layout.root).join(file.trim_start_matches('/'))
    }

    /// The session's file on the host, and in the sandbox.
    pub fn paths(&self, transfer: &SessionTransfer<'_>) -> Result<(PathBuf, String)> {
        transfer.check_id()?;
        let root = self.dirs.in_sandbox(&**transfer.sandbox, self.layout.root);
        let in_sandbox = format!("{root}/{}", self.layout.file(transfer.sandbox_cwd, transfer.id));
        Ok((self.host_path(transfer.host, transfer.host_cwd, transfer.id), in_sandbox))
    }

    pub async fn download(&self, transfer: &SessionTransfer<'_>, from: &str) -> Result<Vec<u8>> {
        let content = transfer.download(from).await?;
        Ok(match self.layout.cwd_fields {
            [] => content,
            fields => transfer.for_host(&lossy_text(content), fields).into(),
        })
    }
}

#[async_trait]
impl SessionStore for FixedPathStore {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, in_sandbox) = self.paths(transfer)?;
        write_file(on_host, self.download(transfer, &in_sandbox).await?).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, in_sandbox) = self.paths(transfer)?;
        let mut content = read_bytes(&on_host).await?;
        if !self.layout.cwd_fields.is_empty() {
            content = transfer.for_sandbox(&lossy_text(content), self.layout.cwd_fields).into();
        }
        transfer.upload(content, &in_sandbox).await
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        Some(self.host_path(host, cwd, id))
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        let (layout, searched_root) = (self.layout, self.dirs.on_host(host, self.layout.root));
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
