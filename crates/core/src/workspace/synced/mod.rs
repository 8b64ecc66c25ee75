//! The workspace of an isolated sandbox: a copy of the worktree, kept in step through git bundles.

mod fetch;
mod sync_in;
mod sync_out;
mod transfer;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;

use self::transfer::{RepoTransfer, SyncState};
use self::watch::Pace;
use super::interface::{AttachOptions, RefFilter, Workspace, WorkspaceContext, copy_timed_out};
use crate::cancel::{Cancel, Timeout, with_grace};
use crate::error::{Error, ErrorKind, Result};
use crate::process::Host;

/// Generous, since giving up loses the work.
const SYNC_OUT_TIMEOUT: Timeout = Timeout::seconds(600.0);

/// How long an aborted call still waits for its work.
const SYNC_OUT_GRACE: Duration = Duration::from_secs(20);

/// Copies over a network are slower than those on one disk.
const MIN_COPY_TIMEOUT: Timeout = Timeout::seconds(120.0);

pub struct SyncedWorkspace {
    host: Arc<Host>,
    /// Locked for the whole of each transfer.
    state: Mutex<SyncState>,
    last_export: AtomicU64,
    /// Locked while a command is watched, so that concurrent commands share one watcher.
    pace: Mutex<Pace>,
}

impl SyncedWorkspace {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            state: Mutex::default(),
            last_export: AtomicU64::new(0),
            pace: Mutex::default(),
        }
    }

    async fn transfer<'a>(&'a self, context: WorkspaceContext<'a>) -> Result<RepoTransfer<'a>> {
        let worktree = context.worktree.ok_or_else(|| Error::plain("syncing needs a worktree"))?;
        let (host, sandbox) = (&*self.host, &**context.sandbox);
        let (state, last_export) = (self.state.lock().await, &self.last_export);
        Ok(RepoTransfer { host, worktree, sandbox, state, last_export })
    }
}

#[async_trait]
impl Workspace for SyncedWorkspace {
    async fn attach(&self, context: WorkspaceContext<'_>, spec: AttachOptions<'_>) -> Result<()> {
        let AttachOptions { cwd, target_branch, copy, timeout, .. } = spec;
        if spec.wants_submodules {
            context.report.notice(
                "`submodules: true` fills the worktree, not an isolated sandbox. Clone them there with a hook.",
            );
        }
        let mut transfer = self.transfer(context).await?;
        let cloning = &mut transfer;
        let clone = |cancel| async move { cloning.clone_repo(cwd, target_branch, &cancel).await };
        let cloned = timeout.run(context.cancel, clone).await.map_err(|error| {
            error.context(ErrorKind::Sync, "Could not copy the repository into the sandbox")
        })?;
        cloned.ok_or_else(|| {
            let message =
                format!("Sync-in timed out after {timeout}. Raise timeouts.worktreeCreateMs.");
            Error::new(ErrorKind::SyncInTimeout { timeout_ms: timeout.ms }, message)
        })?;

        let timeout = Timeout { ms: spec.copy_timeout.ms.max(MIN_COPY_TIMEOUT.ms) };
        let send = |cancel| async move { transfer.send_copies(copy, &cancel).await };
        timeout.run(context.cancel, send).await?.ok_or_else(|| copy_timed_out(timeout, copy))
    }

    /// An abort may have left it on a speculative commit, on which nobody must build.
    async fn before_command(&self, context: WorkspaceContext<'_>) -> Result<()> {
        let is_speculative = self.state.lock().await.is_speculative;
        if is_speculative { self.sync_in(context, &[]).await } else { Ok(()) }
    }

    async fn during_command(&self, context: WorkspaceContext<'_>, done: &Cancel) {
        if let Some(mut pace) = done.run_until_cancelled(self.pace.lock()).await {
            Box::pin(self.watch(context, &mut pace, done)).await;
        }
    }

    async fn after_exec(&self, context: WorkspaceContext<'_>) {
        // The next sync tries again, and reports a failure.
        Box::pin(self.fetch_new_commits(context)).await.ok();
    }

    async fn sync_refs(&self, context: WorkspaceContext<'_>, wanted: RefFilter<'_>) -> Result<()> {
        let sent = self.transfer(context).await?.send_refs(wanted, context.cancel).await;
        sent.map_err(|error| error.context(ErrorKind::Sync, "Could not send the prompt's branches"))
    }

    async fn sync_in(&self, context: WorkspaceContext<'_>, extra_commits: &[&str]) -> Result<()> {
        let mut transfer = self.transfer(context).await?;
        let is_speculative = transfer.worktree.is_speculative();
        let sent = transfer.send_changes(extra_commits, context.cancel).await;
        if is_speculative || sent.is_ok() {
            transfer.state.is_speculative = is_speculative;
        }
        sent.map_err(|error| error.context(ErrorKind::Sync, "Could not update the sandbox's files"))
    }

    async fn sync_out(&self, context: WorkspaceContext<'_>) -> Result<()> {
        let mut transfer = self.transfer(context).await?;
        let fetching = &mut transfer;
        let fetch = |cancel| async move { fetching.fetch_with_retries(&cancel).await };
        // The sandbox is about to go, with the only copy, so an abort doesn't stop this at once.
        let timed = |cancel| async move { SYNC_OUT_TIMEOUT.run(&cancel, fetch).await };
        let fetched = match with_grace(context.cancel, SYNC_OUT_GRACE, timed).await {
            Ok(Some(fetched)) => Ok(fetched),
            Err(error) if !error.is_aborted() => Err(error),
            _ => Err(Error::new(ErrorKind::Sync, "Fetching the sandbox's work timed out")),
        };
        let finish =
            |cancel| async move { transfer.finish(fetched, context.report, &cancel).await };
        with_grace(context.cancel, SYNC_OUT_GRACE, finish).await
    }
}
