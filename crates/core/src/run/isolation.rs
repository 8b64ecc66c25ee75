//! Filling an isolated sandbox, and draining its work back, within time limits.

use std::time::Duration;

use super::options::SetupOptions;
use super::setup::sandbox::ActiveSandbox;
use super::setup::worktree::{WorkingTree, copy_timed_out};
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::events::Reporter;
use crate::process::shell::quote;
use crate::sandbox::Exec;
use crate::workspace::synced::SyncedWorkspace;

/// Generous, since giving up loses the work.
const DRAIN_LIMIT: Timeout = Timeout::seconds(600.0);

/// What an aborted call still waits for its work.
const ABORTED_DRAIN_LIMIT: Duration = Duration::from_secs(20);

/// Copies over a network are slower than those on one disk.
const LEAST_COPY_LIMIT: Timeout = Timeout::seconds(120.0);

pub async fn fill(
    station: &ActiveSandbox,
    workspace: &WorkingTree,
    setup: &SetupOptions,
    report: &Reporter,
    cancel: &Cancel,
) -> Result<SyncedWorkspace> {
    let (site, sandbox, worktree) = (&workspace.site, &*station.inner, workspace.worktree()?);
    if site.fills_submodules {
        report.notice("`submodules: true` fills the worktree, not an isolated sandbox. Clone them there with a hook.");
    }
    let limit = site.timeouts.worktree_create;
    let sync_in = |cancel| async move {
        let target = site.origin.branch.as_deref();
        let mirror =
            SyncedWorkspace::sync_in(&site.repo.host, worktree, target, sandbox, &cancel).await?;
        if station.cwd != sandbox.info().workspace {
            sandbox
                .exec(Exec::new(format!("mkdir -p {}", quote(&station.cwd))), &cancel)
                .await?
                .checked()?;
        }
        Ok(mirror)
    };
    let synced = limit.run(cancel, sync_in).await;
    let mirror = synced.map_err(|error| {
        error.context(ErrorKind::Sync, "Could not copy the repository into the sandbox")
    })?;
    let mirror = mirror.ok_or_else(|| {
        let message = format!("Sync-in timed out after {limit}. Raise timeouts.worktreeCreateMs.");
        Error::new(ErrorKind::SyncInTimeout { timeout_ms: limit.ms }, message)
    })?;

    let copy = |cancel| async move {
        station.send_copies(workspace, &setup.copy, &cancel).await.map(|()| mirror)
    };
    let limit = Timeout { ms: setup.timeouts.copy.ms.max(LEAST_COPY_LIMIT.ms) };
    limit.run(cancel, copy).await?.ok_or_else(|| copy_timed_out(limit, &setup.copy))
}

/// Runs even when `cancel` is cancelled: the sandbox is about to go, with the only copy.
pub async fn drain(
    mirror: &SyncedWorkspace,
    station: &ActiveSandbox,
    workspace: &WorkingTree,
    report: &Reporter,
    cancel: &Cancel,
) -> Result<()> {
    let (host, worktree) = (&workspace.site.repo.host, workspace.worktree()?);
    let give_up = Cancel::new();
    let sync_out = |cancel| async move {
        mirror.sync_out(host, worktree, &*station.inner, report, &cancel).await
    };
    let mut synced = std::pin::pin!(DRAIN_LIMIT.run(&give_up, sync_out));
    let impatience = async {
        cancel.cancelled().await;
        tokio::time::sleep(ABORTED_DRAIN_LIMIT).await;
    };
    let synced = tokio::select! {
        synced = &mut synced => synced,
        () = impatience => {
            give_up.cancel();
            synced.await.or_else(|error| if error.is_aborted() { Ok(None) } else { Err(error) })
        }
    };
    synced?.ok_or_else(|| Error::new(ErrorKind::Sync, "Fetching the sandbox's work timed out"))
}
