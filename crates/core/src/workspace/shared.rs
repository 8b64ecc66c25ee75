//! The workspace of a sandbox that works in the host's own git folder.
//!
//! Nothing can stop it from deleting a branch or dropping a stash. So the refs are noted before
//! the first command, and whatever becomes unreachable is put on a rescue ref. That goes on until the
//! sandbox has closed, since a command may leave a process running.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::interface::{Workspace, WorkspaceContext};
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::events::Reporter;
use crate::git::{Checkout, RefWatch, Repo};
use crate::process::{CleanupGuard, Host};
use crate::state::atomic;

pub struct SharedWorkspace {
    repo: Arc<Repo>,
    checkout: Checkout,
    /// Set by the first command. The guard rescues for the last time.
    watching: OnceLock<(Arc<Mutex<Watching>>, CleanupGuard)>,
}

impl SharedWorkspace {
    pub fn new(repo: &Arc<Repo>, checkout: &Checkout) -> Self {
        Self { repo: Arc::clone(repo), checkout: checkout.clone(), watching: OnceLock::new() }
    }

    fn start_watching(&self, own_branch: Option<&str>) -> (Arc<Mutex<Watching>>, CleanupGuard) {
        let name = format!("refs-{}.v1", uuid::Uuid::new_v4().simple());
        let refs_file = self.checkout.state_dir().join(name);
        let record = RescueRecord { repo_root: self.repo.checkout.root.clone(), refs_file };
        let watching = Arc::new(Mutex::new(Watching {
            repo: Arc::clone(&self.repo),
            refs: RefWatch::new(&self.checkout, own_branch),
            file: Some(record.refs_file.clone()),
            is_noted: false,
        }));
        let last = Arc::clone(&watching);
        let last_rescue = async move {
            let mut watching = last.lock().await;
            let notice = watching.rescue().await;
            watching.remove_file().await;
            notice
        };
        (watching, self.repo.host.cleanup.register_with_sweeper(&record, last_rescue))
    }
}

#[async_trait]
impl Workspace for SharedWorkspace {
    async fn before_command(&self, context: WorkspaceContext<'_>) -> Result<()> {
        let own_branch = context.worktree.map(|worktree| worktree.branch.as_str());
        let (watching, _) = self.watching.get_or_init(|| self.start_watching(own_branch));
        watching.lock().await.update(context.report, 1).await;
        Ok(())
    }

    async fn after_command(&self, context: WorkspaceContext<'_>) -> Result<()> {
        if let Some((watching, _)) = self.watching.get() {
            watching.lock().await.update(context.report, -1).await;
        }
        Ok(())
    }

    async fn detach(&self, report: &Reporter, _: bool) {
        let Some((_, last_rescue)) = self.watching.get() else { return };
        last_rescue.run().await.inspect(|notice| report.notice(notice));
    }
}

struct Watching {
    repo: Arc<Repo>,
    refs: RefWatch,
    /// Holds `refs` for the sweeper, until the last rescue.
    file: Option<PathBuf>,
    is_noted: bool,
}

impl Watching {
    /// Rescues, and then adds `started` to the number of running commands.
    async fn update(&mut self, report: &Reporter, started: isize) {
        self.rescue().await.inspect(|notice| report.notice(notice));
        self.refs.commands = self.refs.commands.saturating_add_signed(started);
        self.write_file().await;
    }

    /// Returns the notice, if there is one. The first call only notes the refs.
    async fn rescue(&mut self) -> Option<String> {
        let rescued = match std::mem::replace(&mut self.is_noted, true) {
            true => self.refs.rescue(&self.repo).await,
            false => self.refs.note(&self.repo).await.map(|()| None),
        };
        rescued.unwrap_or_else(|error| Some(failure_notice(error)))
    }

    /// A full disk must not stop the command, which is still watched from memory.
    async fn write_file(&self) {
        let (Some(file), Ok(json)) = (self.file.clone(), serde_json::to_vec(&self.refs)) else {
            return;
        };
        let folder = self.repo.checkout.state_dir();
        let write = move || fs::create_dir_all(folder).and_then(|()| atomic::write(&file, &json));
        blocking(move || Ok(write()?)).await.ok();
    }

    async fn remove_file(&mut self) {
        let Some(file) = self.file.take() else { return };
        tokio::fs::remove_file(file).await.ok();
    }
}

/// Refs that can't be read are no reason to fail a command, which may be the one to repair them.
fn failure_notice(error: Error) -> String {
    format!(
        "Can't check whether a command loses a branch, tag or stash: {error}\n  \
         To look for a lost one: git fsck --no-reflogs"
    )
}

/// The clean-up record of a [`SharedWorkspace`]. The refs are in a file, since there may be
/// thousands and a record must be short.
#[derive(Serialize, Deserialize)]
pub struct RescueRecord {
    repo_root: PathBuf,
    refs_file: PathBuf,
}

impl RescueRecord {
    /// Rescues for a process that was killed with the sandbox open. Its processes must have ended.
    pub async fn sweep(self, host: &Arc<Host>) -> Result<()> {
        let Self { repo_root, refs_file } = self;
        let Ok(json) = tokio::fs::read(&refs_file).await else { return Ok(()) };
        let mut refs: RefWatch =
            serde_json::from_slice(&json).map_err(|error| Error::plain(error.to_string()))?;
        refs.rescue(&Repo::open(Arc::clone(host), repo_root, false).await?).await?;
        tokio::fs::remove_file(&refs_file).await.at("remove", &refs_file)
    }
}
