//! Codex's sessions: `~/.codex/sessions/YYYY/MM/DD/rollout-<time>-<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;

use super::rollout;
use crate::agent::session::rewrite::CWD;
use crate::agent::session::{
    SessionDirs, SessionLookup, SessionStore, SessionTransfer, TimestampedFiles,
};
use crate::error::{AtPath, Error, Result};
use crate::process::Host;

/// The sandbox names each fork's parent, so an unbounded chain could be endless.
const MAX_ANCESTORS: usize = 256;

struct CodexSessions(TimestampedFiles);

/// A session and those that it was forked from, the oldest last.
#[derive(Default)]
struct ForkChain(Vec<Rollout>);

struct Rollout {
    id: String,
    /// The file's present or future path on the host.
    path: PathBuf,
    text: String,
}

impl ForkChain {
    /// Adds `next`, and returns its parent's id.
    fn push(&mut self, next: Rollout) -> Result<Option<String>> {
        let (id, parent) = (&next.id, rollout::parent_id(&next.text));
        if self.0.len() > MAX_ANCESTORS || self.0.iter().any(|known| known.id == *id) {
            return Err(Error::plain(format!(
                "session {id} is a fork of itself, or of more than {MAX_ANCESTORS} others: \
                 start a new session"
            )));
        }
        self.0.push(next);
        Ok(parent)
    }

    /// Oldest first, each with a correct offset into its parent. `base` is the oldest's parent.
    fn rebased(self, base: Option<&str>) -> Vec<Rollout> {
        let mut done: Vec<Rollout> = Vec::new();
        for mut fork in self.0.into_iter().rev() {
            if let Some(parent) = done.last().map(|parent| parent.text.as_str()).or(base) {
                fork.text = rollout::rebased(fork.text, parent);
            }
            done.push(fork);
        }
        done
    }
}

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(CodexSessions(TimestampedFiles::new(dirs, ".codex/sessions", "rollout-", '-')))
}

#[async_trait]
impl SessionStore for CodexSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (mut chain, mut next, mut base) =
            (ForkChain::default(), Some(transfer.id.to_owned()), None);
        while let (Some(id), None) = (next, &base) {
            let (below, text) = self.0.download(&SessionTransfer { id: &id, ..*transfer }).await?;
            let path = self.0.host_root(transfer.host).join(below);
            next = chain.push(Rollout { id, path, text: transfer.for_host(&text, CWD) })?;
            // A parent that is already on the host is kept, as it may have been continued.
            if let Some(parent) = &next {
                base = self.read_in_place(transfer.host, parent).await?;
            }
        }
        for Rollout { id, path, text } in chain.rebased(base.as_deref()) {
            self.0.save(&id, path, text).await?;
        }
        Ok(())
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (mut chain, mut next) = (ForkChain::default(), Some(transfer.id.to_owned()));
        while let Some(id) = next {
            let (path, text) = self.0.read(&SessionTransfer { id: &id, ..*transfer }).await?;
            next = chain.push(Rollout { id, path, text: transfer.for_sandbox(&text, CWD) })?;
        }
        let (host_root, root) = (self.0.host_root(transfer.host), self.0.sandbox_root(transfer));
        for Rollout { id, path, mut text } in chain.rebased(None) {
            if id == transfer.id && !transfer.fork {
                text.extend(rollout::move_to(&text, transfer.sandbox_cwd));
            }
            let below = path.strip_prefix(&host_root).unwrap_or(&path);
            transfer.upload(text, &format!("{root}/{}", below.display())).await?;
        }
        Ok(())
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        // A fork works in the folder that Codex starts in.
        if transfer.fork {
            return Ok(());
        }
        let (path, text) = self.0.read(transfer).await?;
        let Some(line) = rollout::move_to(&text, &transfer.real_cwd()?) else { return Ok(()) };
        let append = async {
            let mut file = tokio::fs::OpenOptions::new().append(true).open(&path).await?;
            file.write_all(line.as_bytes()).await?;
            file.flush().await
        };
        append.await.at("write", &path)
    }

    fn known_path(&self, _host: &Host, _cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.saved_path(id)
    }

    async fn existing_path(&self, host: &Host, _cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.find(host, id).await?.path)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        self.0.find(host, id).await
    }
}
