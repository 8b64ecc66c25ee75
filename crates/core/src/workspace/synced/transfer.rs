//! What syncing in and syncing out share.

use std::path::Path;
use std::sync::atomic::AtomicU64;

use tokio::sync::MutexGuard;

use crate::cancel::Cancel;
use crate::error::{Error, ErrorKind, Result};
use crate::git::{BackupBranches, RefMap, SyncManifest, Worktree, WorktreeState};
use crate::process::{Host, Output};
use crate::sandbox::{Exec, Sandbox};

/// What the sandbox is known to have.
#[derive(Default)]
pub struct SyncState {
    /// The commit and files that both sides last had.
    pub last: WorktreeState,
    /// The sandbox's work as it was last imported. A checkpoint may not have applied it.
    pub received: SyncManifest,
    /// The same, as of the last sync that was not a checkpoint.
    pub settled: SyncManifest,
    pub backups: BackupBranches,
    /// How many exports have been started. Each has its own folder in the sandbox.
    pub exports: u64,
    /// Whether the next export should assume that the host has pruned what no branch reaches.
    pub resends: bool,
    /// The commits at which the sandbox's history stops, one on each line.
    pub shallow: String,
    /// The host's refs that the sandbox has under their own names.
    pub refs: RefMap,
    /// Whether it was last sent a speculative commit, which its copy of the branch then holds.
    pub is_speculative: bool,
}

impl SyncState {
    /// Notes that the sandbox has been given `state`.
    pub fn record_sent(&mut self, state: WorktreeState) {
        for manifest in [&mut self.received, &mut self.settled] {
            (manifest.state, manifest.is_on_branch) = (state.clone(), true);
        }
        self.last = state;
    }
}

/// One transfer between a worktree and its copy in a sandbox.
pub struct RepoTransfer<'a> {
    pub host: &'a Host,
    pub worktree: &'a Worktree,
    pub sandbox: &'a dyn Sandbox,
    pub state: MutexGuard<'a, SyncState>,
    /// The number of the last export that was received, which a probe compares with.
    pub last_export: &'a AtomicU64,
}

impl RepoTransfer<'_> {
    /// The path of `name` in the sandbox's git folder.
    pub fn git_path(&self, name: &str) -> String {
        format!("{}/.git/{name}", self.sandbox.info().workspace)
    }

    /// Runs `exec` in the workspace, which may not be a custom provider's default folder.
    pub async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        let cwd = Some(self.sandbox.info().workspace.clone());
        self.sandbox.exec(Exec { cwd, ..exec }, cancel).await
    }

    /// Copies a regular file out. If a provider copied a link as a link, git could be made to read
    /// any file of the host's.
    pub async fn download(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        self.sandbox.copy_file_out(from, to, cancel).await?;
        if tokio::fs::symlink_metadata(to).await?.is_file() {
            return Ok(());
        }
        let message =
            format!("Refusing to sync {from:?} out of the sandbox: it is not a regular file");
        Err(Error::new(ErrorKind::SyncOutPath { path: from.into() }, message))
    }
}
