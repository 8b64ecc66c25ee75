//! Carrying an ACP agent's session between sandboxes, for which the protocol has no method.
//!
//! The files in the agent's folders that name the session are kept on the host as one archive, which
//! is unpacked only in a sandbox. Its credentials name no session, and so stay behind.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use crate::agent::session::transfer::{is_id, read_bytes, write_file};
use crate::agent::session::{SessionLookup, SessionStore, SessionTransfer};
use crate::error::Result;
use crate::process::Host;
use crate::state::digest;
use crate::workspace::script;

const HOST_ROOT: &str = ".sandcastle/acp-sessions.v1";

const MIN_UNIQUE_LENGTH: usize = 24;
const SUFFIX_START: &str = "-sandcastle-";

/// A shorter id could occur in any file, such as one with credentials.
const MIN_SEARCHED_LENGTH: usize = 8;

/// Where programs keep their data, below the home folder.
const USUAL_PREFIXES: [&str; 4] = [".", ".local/share/", ".local/state/", ".config/"];

struct AcpSessions {
    name: String,
    dirs: Vec<String>,
}

/// `dirs` are relative to the sandbox's home, and default to those that are named after the agent.
pub fn sessions(name: &str, dirs: Option<Vec<String>>) -> Arc<dyn SessionStore> {
    let usual = || USUAL_PREFIXES.map(|prefix| format!("{prefix}{}", name.to_lowercase())).into();
    Arc::new(AcpSessions { name: name.into(), dirs: dirs.unwrap_or_else(usual) })
}

/// Some agents number their sessions, so that each new sandbox gives the same id. Such a short one
/// gets a random suffix, which the agent never sees.
pub(super) fn unique_id(id: &str) -> String {
    match id.len() < MIN_UNIQUE_LENGTH {
        true => format!("{id}{SUFFIX_START}{}", uuid::Uuid::new_v4().simple()),
        false => id.into(),
    }
}

pub(super) fn agents_id(id: &str) -> &str {
    id.rsplit_once(SUFFIX_START).map_or(id, |(own, _)| own)
}

/// ACP allows any text as an id.
fn file_name(text: &str) -> String {
    if is_id(text) && text.len() <= 128 { text.into() } else { digest(text) }
}

impl AcpSessions {
    fn root(&self, host: &Host) -> PathBuf {
        host.home().join(HOST_ROOT).join(file_name(&self.name))
    }

    fn archive(&self, host: &Host, id: &str) -> PathBuf {
        self.root(host).join(format!("{}.tar", file_name(id)))
    }
}

fn temp_path(transfer: &SessionTransfer<'_>, direction: &str) -> String {
    let tmp = transfer.sandbox.info().tmp_dir();
    format!("{tmp}/sandcastle-session-{direction}-{}.tar", digest(transfer.id))
}

#[async_trait]
impl SessionStore for AcpSessions {
    /// The archive is empty if no file names the session. The agent may still have it elsewhere.
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let temp = temp_path(transfer, "out");
        let id = agents_id(transfer.id);
        let dirs = self.dirs.iter().filter(|_| id.len() >= MIN_SEARCHED_LENGTH);
        let args = [&*temp, id].into_iter().chain(dirs.map(String::as_str));
        let pack = script::exec(include_str!("pack.sh"), args);
        transfer.exec(&pack.command).await?.checked()?;
        write_file(self.archive(transfer.host, transfer.id), transfer.download(&temp).await?).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let Some(archive) = self.find(transfer.host, transfer.id).await?.path else {
            return Ok(());
        };
        let (content, temp) = (read_bytes(&archive).await?, temp_path(transfer, "in"));
        if content.is_empty() {
            return Ok(());
        }
        transfer.upload(content, &temp).await?;
        let unpack = script::exec(include_str!("unpack.sh"), [temp]);
        transfer.exec(&unpack.command).await?.checked().map(drop)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        let path = Some(self.archive(host, id)).filter(|path| path.is_file());
        Ok(SessionLookup { path, searched_root: self.root(host) })
    }

    fn known_path(&self, host: &Host, _: &Path, id: &str) -> Option<PathBuf> {
        Some(self.archive(host, id))
    }

    /// On the host the agent keeps the session itself, so an empty archive stands for it.
    async fn export(&self, transfer: &SessionTransfer<'_>) -> Result<Option<PathBuf>> {
        let archive = self.archive(transfer.host, transfer.id);
        if !archive.exists() {
            write_file(archive.clone(), "").await?;
        }
        Ok(Some(archive))
    }
}
