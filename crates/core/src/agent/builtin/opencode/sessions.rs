//! OpenCode's sessions are in a database, so they are moved with its own `export` and `import`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use crate::agent::session::files::{read_bytes, write_file};
use crate::agent::session::{
    FixedPathStore, SessionDirs, SessionLayout, SessionLookup, SessionStore, SessionTransfer,
};
use crate::error::Result;
use crate::process::Host;
use crate::process::shell::quote;

const DATABASE: &str = ".local/share/opencode/opencode.db";
const EXPORTS: SessionLayout = SessionLayout {
    root: ".local/share/opencode/sandcastle-sessions",
    folder: None,
    suffix: ".json",
    cwd_fields: &[],
};

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(OpenCodeSessions(FixedPathStore { layout: &EXPORTS, dirs }))
}

struct OpenCodeSessions(FixedPathStore);

impl OpenCodeSessions {
    /// The export's file on the host, and in the sandbox.
    fn paths(&self, transfer: &SessionTransfer<'_>) -> Result<(PathBuf, String)> {
        let folder = self.0.dirs.sandbox.as_ref().or(transfer.sandbox.info().tmp.as_ref());
        let file = format!("{}/{}.json", folder.map_or("/tmp", String::as_str), transfer.id);
        Ok((self.0.paths(transfer)?.0, file))
    }
}

async fn export(transfer: &SessionTransfer<'_>, to: &str) -> Result<()> {
    transfer.run(&format!("opencode export {} > {}", quote(transfer.id), quote(to))).await.map(drop)
}

/// Merges an export into the database, and assigns the session to the working directory.
async fn import(transfer: &SessionTransfer<'_>, from: &str) -> Result<()> {
    transfer.run(&format!("opencode import {}", quote(from))).await.map(drop)
}

#[async_trait]
impl SessionStore for OpenCodeSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, file) = self.paths(transfer)?;
        if let Some(folder) = &self.0.dirs.sandbox {
            transfer.run(&format!("mkdir -p {}", quote(folder))).await?;
        }
        export(transfer, &file).await?;
        write_file(on_host, transfer.download(&file).await?).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, file) = self.paths(transfer)?;
        transfer.upload(read_bytes(&on_host).await?, &file).await?;
        import(transfer, &file).await
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (captured, _) = self.paths(transfer)?;
        if captured.is_file() {
            return import(transfer, &transfer.host.resolve(captured).to_string_lossy()).await;
        }
        let (_folder, file) = transfer.temp_file()?;
        export(transfer, &file.to_string_lossy()).await?;
        import(transfer, &file.to_string_lossy()).await
    }

    async fn export(&self, transfer: &SessionTransfer<'_>) -> Result<Option<PathBuf>> {
        let ((captured, _), (_folder, file)) = (self.paths(transfer)?, transfer.temp_file()?);
        export(transfer, &file.to_string_lossy()).await?;
        write_file(captured.clone(), read_bytes(&file).await?).await?;
        Ok(Some(captured))
    }

    async fn delete_imported(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        // The exit code is ignored: an earlier replay may have deleted the session already.
        transfer.exec(&format!("opencode session delete {}", quote(transfer.id))).await.map(drop)
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.known_path(host, cwd, id)
    }

    /// Only OpenCode can tell what its database holds, so any id may be there.
    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        let SessionLookup { path, searched_root } = self.0.find(host, id).await?;
        let path = path.or_else(|| Some(host.home().join(DATABASE)).filter(|path| path.is_file()));
        Ok(SessionLookup { path, searched_root })
    }

    async fn read_in_place(&self, _host: &Host, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }
}
