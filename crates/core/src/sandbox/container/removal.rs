//! Removing a container, through an engine that may be away for a while.
//!
//! Its owner waits briefly. After that the tries go on in the background, and in the sweeper once
//! this process has ended, and its worktree is kept, since an agent may still be working there.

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

/// How long the owner waits for an engine that does not answer, and for one that does.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(8);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// How often an engine that answers may refuse before the owner stops waiting.
const MAX_REFUSALS: usize = 5;

pub struct ContainerRemoval {
    pub host: Arc<Host>,
    pub engine: Engine,
    pub record: ContainerRecord,
    pub creation: CreationLock,
    pub repo: Option<Arc<Repo>>,
    pub worktree: PathBuf,
    /// Keeps the mount points of its private folders in place.
    pub mount_points_lock: Option<Lock>,
}

impl ContainerRemoval {
    /// Returns what the user must be told, if the container is still there.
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
        // Its file must outlast this process, for `sandcastle clean`.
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

    /// Tries until the container is gone.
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
