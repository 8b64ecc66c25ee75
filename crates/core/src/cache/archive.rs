//! Cached paths that only the sandbox sees. Its own `tar` packs and unpacks them, and the host
//! never opens the archive.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use super::{CacheEntry, CachedPaths, Manifest, incomplete, nothing_made, too_large};
use crate::cancel::{Cancel, with_grace};
use crate::error::{AtPath, Error, Result};
use crate::process::os;
use crate::sandbox::{Exec, Sandbox};
use crate::workspace::script;

const ARCHIVE: &str = "files.tar";
const CLEAR_GRACE: Duration = Duration::from_secs(10);

pub struct SandboxPaths<'a> {
    pub sandbox: &'a dyn Sandbox,
    /// Relative to the workspace.
    pub paths: Vec<PathBuf>,
}

#[async_trait]
impl CachedPaths for SandboxPaths<'_> {
    /// The scripts in an archive can't be given another path.
    fn format(&self) -> String {
        format!("tar of {}", self.sandbox.info().workspace)
    }

    async fn are_empty(&self, cancel: &Cancel) -> Result<bool> {
        Ok(script::value(&self.run("count", "", cancel).await?, "filled") == Some("0"))
    }

    async fn save(&self, entry: &Path, limit: u64, cancel: &Cancel) -> Result<Manifest> {
        let (inside, file) = (self.temp_file(), entry.join(ARCHIVE));
        let save = async {
            let reply = self.run("pack", &inside, cancel).await?;
            let size = script::value(&reply, "size").and_then(|it| it.parse::<u64>().ok());
            if size.ok_or_else(nothing_made)? > limit {
                return Err(too_large());
            }
            self.sandbox.copy_file_out(&inside, &file, cancel).await?;
            // The sandbox may have sent anything.
            let found = Some(file.symlink_metadata().at("read", &file)?).filter(Metadata::is_file);
            let size =
                found.map(|it| it.len()).filter(|size| *size <= limit).ok_or_else(too_large)?;
            Ok(Manifest { size, roots: Vec::new() })
        };
        let saved = save.await;
        self.run("discard", &inside, cancel).await.and(saved)
    }

    async fn restore(&self, entry: &CacheEntry, may_replace: bool, cancel: &Cancel) -> Result<()> {
        let (inside, file) = (self.temp_file(), entry.dir.join(ARCHIVE));
        if file.metadata().at("read", &file)?.len() != entry.manifest.size {
            return Err(incomplete());
        }
        if !may_replace && !self.are_empty(cancel).await? {
            return Err(Error::plain("files have appeared there"));
        }
        self.sandbox.copy_file_in(&file, &inside, cancel).await?;
        let unpacked = self.run("unpack", &inside, cancel).await.map(drop);
        if unpacked.is_err() {
            // An installer may take a half-written package for a whole one.
            let clear = |cancel| async move { self.run("clear", &inside, &cancel).await };
            with_grace(cancel, CLEAR_GRACE, clear).await.ok();
        }
        unpacked
    }
}

impl SandboxPaths<'_> {
    fn temp_file(&self) -> String {
        let tmp = self.sandbox.info().tmp_dir();
        format!("{tmp}/sandcastle-cache-{}.tar", uuid::Uuid::new_v4().simple())
    }

    async fn run(&self, action: &str, archive: &str, cancel: &Cancel) -> Result<String> {
        let paths = self.paths.iter().map(|path| format!("./{}", os::linux_path(path)));
        let args = [action.to_owned(), archive.to_owned()].into_iter().chain(paths);
        let cwd = Some(self.sandbox.info().workspace.clone());
        let exec = Exec { cwd, ..script::exec(include_str!("archive.sh"), args) };
        self.sandbox.exec(exec, cancel).await?.checked()
    }
}
