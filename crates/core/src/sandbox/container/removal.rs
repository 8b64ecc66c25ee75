//! Removing a container, even if its engine is temporarily down.
//!
//! The owner waits only briefly. Attempts then continue in the background, and in the sweeper after
//! this process exits. Meanwhile the worktree is kept, since an agent may still be working in it.

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::create::CreationLock;
use super::engine::Engine;
use super::record::{ContainerRecord, RemovalFailures};
use crate::cancel;
use crate::error::Result;
use crate::git::Repo;
use crate::process::Host;
use crate::state::Lock;

/// How long the owner waits for an unresponsive engine, and how long in all.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(8);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// How many errors the engine may return before the owner stops waiting.
const MAX_REFUSALS: usize = 5;

pub struct ContainerRemoval {
    pub host: Arc<Host>,
    pub engine: Engine,
    pub record: ContainerRecord,
    pub creation: CreationLock,
    pub repo: Option<Arc<Repo>>,
    pub worktree: PathBuf,
    /// Keeps the private folders' mount points in place.
    pub mount_points_lock: Option<Lock>,
}

impl ContainerRemoval {
    /// Returns a message for the user if the container could not be removed yet.
    pub async fn run(mut self) -> Option<String> {
        let (engine, name) = (self.engine.clone(), self.record.container().to_owned());
        let (report, mut failures) = watch::channel(RemovalFailures::default());
        let mut removing = self.start(report);
        let refused = async { failures.wait_for(|it| it.refusals >= MAX_REFUSALS).await.is_ok() };
        tokio::select! {
            _ = &mut removing => return None,
            () = engine.unresponsive_for(OUTAGE_TIMEOUT) => {}
            () = cancel::sleep(REMOVAL_TIMEOUT) => {}
            true = refused => {}
        }

        let dismiss = self.host.cleanup.leave_to_sweeper(&self.record);
        // The lease's file must outlast this process, for `sandcastle clean`.
        let lease = ManuallyDrop::new(self.lease().await);
        tokio::spawn(async move {
            if removing.await.is_ok() {
                dismiss();
                drop(ManuallyDrop::into_inner(lease));
            }
        });
        let (command, silent) = (engine.command(), format!("{} does not answer.", engine.name()));
        Some(format!(
            "{command} rm failed: {}\nThe container may still be running, so Sandcastle keeps \
             trying. To remove it yourself: {command} rm -f {name}",
            failures.borrow().last.as_ref().unwrap_or(&silent)
        ))
    }

    /// Spawns a task that retries until the container is gone.
    fn start(&mut self, report: watch::Sender<RemovalFailures>) -> JoinHandle<()> {
        let (host, engine, record) =
            (Arc::clone(&self.host), self.engine.clone(), self.record.clone());
        let (creation, lock) = (self.creation.clone(), self.mount_points_lock.take());
        tokio::spawn(async move {
            if creation.end().await && engine.remove(record.container()).await.is_err() {
                let note = |failures: &RemovalFailures| drop(report.send_replace(failures.clone()));
                record.remove_until_done(&host, note).await;
            }
            drop(lock);
            record.remove_host_folders();
            engine.disconnect().await;
        })
    }

    async fn lease(&self) -> Result<Lock> {
        let repo = match &self.repo {
            Some(repo) => Arc::clone(repo),
            None => Repo::open(Arc::clone(&self.host), self.worktree.clone(), false).await?,
        };
        repo.lease_unremoved_sandbox(self.engine.command(), &self.worktree).await
    }
}
