//! Sessions whose path follows from their id and working directory.

use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::rewrite::Field;
use super::{Lookup, Roots, SessionStore, Transfer};
use super::{is_id, list, newest, read_bytes, read_text, store};
use crate::cancel::blocking;
use crate::error::Result;
use crate::process::Host;

/// `~/<root>/[<folder>/]<id><suffix>`
pub struct Layout {
    pub root: &'static str,
    /// Names the folder of a working directory, if each has its own.
    pub folder: Option<fn(&str) -> String>,
    pub suffix: &'static str,
    /// Where the working directory is noted. With none, the file need not be text.
    pub cwds: &'static [Field],
}

impl Layout {
    /// The path below the root.
    pub fn file(&self, cwd: &str, id: &str) -> String {
        let folder = self.folder.map(|name| name(cwd) + "/").unwrap_or_default();
        format!("{folder}{id}{}", self.suffix)
    }
}

pub struct Filed {
    pub layout: &'static Layout,
    pub roots: Roots,
}

impl Filed {
    fn host_path(&self, host: &Host, cwd: &Path, id: &str) -> PathBuf {
        let file = self.layout.file(&cwd.to_string_lossy(), id);
        self.roots.on_host(host, self.layout.root).join(file.trim_start_matches('/'))
    }

    /// The session's file on the host, and in the sandbox.
    pub fn paths(&self, transfer: &Transfer<'_>) -> Result<(PathBuf, String)> {
        transfer.check_id()?;
        let root = self.roots.inside(transfer, self.layout.root);
        let inside = format!("{root}/{}", self.layout.file(transfer.sandbox_cwd, transfer.id));
        Ok((self.host_path(transfer.host, transfer.host_cwd, transfer.id), inside))
    }

    pub async fn bring_home(&self, transfer: &Transfer<'_>, from: &str, to: PathBuf) -> Result<()> {
        match self.layout.cwds {
            [] => store(to, transfer.download(from).await?).await,
            cwds => store(to, transfer.for_host(&transfer.download_text(from).await?, cwds)).await,
        }
    }
}

#[async_trait]
impl SessionStore for Filed {
    async fn capture(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (outside, inside) = self.paths(transfer)?;
        self.bring_home(transfer, &inside, outside).await
    }

    async fn resume(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (outside, inside) = self.paths(transfer)?;
        let content = match self.layout.cwds {
            [] => read_bytes(&outside).await?,
            cwds => transfer.for_sandbox(&read_text(&outside).await?, cwds).into(),
        };
        transfer.upload(content, &inside).await
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        Some(self.host_path(host, cwd, id))
    }

    async fn find(&self, host: &Host, id: &str) -> Result<Lookup> {
        let (layout, searched_root) = (self.layout, self.roots.on_host(host, self.layout.root));
        let file = is_id(id).then(|| format!("{id}{}", layout.suffix));
        blocking(move || {
            let folders = match layout.folder {
                Some(_) => list(&searched_root).0,
                None => vec![searched_root.clone()],
            };
            let path = file.and_then(|file| newest(folders.iter().map(|at| at.join(&file))));
            Ok(Lookup { path, searched_root })
        })
        .await
    }
}
