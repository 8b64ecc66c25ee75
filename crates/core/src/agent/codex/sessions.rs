//! Codex's sessions: `~/.codex/sessions/YYYY/MM/DD/rollout-<time>-<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;

use super::rollout;
use crate::agent::session::rewrite::CWD;
use crate::agent::session::{Lookup, Roots, Searched, SessionStore, Transfer, read_text};
use crate::error::{AtPath, Error, Result};
use crate::process::Host;

/// The sandbox says what each fork's parent is, and could go on saying so for ever.
const MAX_ANCESTORS: usize = 256;

struct Sessions(Searched);

/// A session and those that it was forked from, the oldest last.
#[derive(Default)]
struct Lineage(Vec<Member>);

struct Member {
    id: String,
    /// Where it is, or will be, on the host.
    path: PathBuf,
    text: String,
}

impl Lineage {
    /// Returns the id of the member's parent.
    fn push(&mut self, member: Member) -> Result<Option<String>> {
        if self.0.len() > MAX_ANCESTORS || self.0.iter().any(|known| known.id == member.id) {
            return Err(Error::plain(format!(
                "session {} is a fork of itself, or of more than {MAX_ANCESTORS} others: start a new session",
                member.id
            )));
        }
        let parent = rollout::parent_id(&member.text);
        self.0.push(member);
        Ok(parent)
    }

    /// Oldest first, each pointing into the text before it. `base` is the parent of the oldest.
    fn rebased(self, base: Option<&str>) -> Vec<Member> {
        let mut done: Vec<Member> = Vec::new();
        for mut member in self.0.into_iter().rev() {
            if let Some(parent) = done.last().map(|parent| parent.text.as_str()).or(base) {
                member.text = rollout::rebased(member.text, parent);
            }
            done.push(member);
        }
        done
    }
}

pub fn sessions(roots: Roots) -> Arc<dyn SessionStore> {
    Arc::new(Sessions(Searched::new(roots, ".codex/sessions", "rollout-", '-')))
}

#[async_trait]
impl SessionStore for Sessions {
    async fn capture(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (mut lineage, mut next, mut base) =
            (Lineage::default(), Some(transfer.id.to_owned()), None);
        while let (Some(id), None) = (next, &base) {
            let (below, text) = self.0.download(&Transfer { id: &id, ..*transfer }).await?;
            let path = self.0.host_root(transfer.host).join(below);
            next = lineage.push(Member { id, path, text: transfer.for_host(&text, CWD) })?;
            // A parent that the host has is left alone: it may have moved on since.
            if let Some(parent) = &next {
                base = self.read_in_place(transfer.host, parent).await?;
            }
        }
        for Member { id, path, text } in lineage.rebased(base.as_deref()) {
            self.0.keep(&id, path, text).await?;
        }
        Ok(())
    }

    async fn resume(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (mut lineage, mut next) = (Lineage::default(), Some(transfer.id.to_owned()));
        while let Some(id) = next {
            let path = self.0.on_host(&Transfer { id: &id, ..*transfer }).await?;
            let text = transfer.for_sandbox(&read_text(&path).await?, CWD);
            next = lineage.push(Member { id, path, text })?;
        }
        let (host_root, root) = (self.0.host_root(transfer.host), self.0.sandbox_root(transfer));
        for Member { id, path, mut text } in lineage.rebased(None) {
            if id == transfer.id && !transfer.fork {
                text.extend(rollout::move_to(&text, transfer.sandbox_cwd));
            }
            let below = path.strip_prefix(&host_root).unwrap_or(&path);
            transfer.upload(text, &format!("{root}/{}", below.display())).await?;
        }
        Ok(())
    }

    async fn relocate(&self, transfer: &Transfer<'_>) -> Result<()> {
        // A fork starts wherever Codex does.
        if transfer.fork {
            return Ok(());
        }
        let path = self.0.on_host(transfer).await?;
        let Some(line) = rollout::move_to(&read_text(&path).await?, &transfer.real_cwd()?) else {
            return Ok(());
        };
        let append = async {
            let mut file = tokio::fs::OpenOptions::new().append(true).open(&path).await?;
            file.write_all(line.as_bytes()).await?;
            file.flush().await
        };
        append.await.at("write", &path)
    }

    fn known_path(&self, _host: &Host, _cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.kept(id)
    }

    async fn stored(&self, host: &Host, _cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.find(host, id).await?.path)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<Lookup> {
        self.0.find(host, id).await
    }
}
