//! Removing a container, even if its engine is temporarily down.
//!
//! The owner waits only briefly. Attempts then continue in the background, and in the sweeper after
//! this process exits. Meanwhile the worktree is kept, since an agent may still be working in it.

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Mutex, watch};

use super::engine::Engine;
use super::record::ContainerRecord;
use super::spec::ContainerSpec;
use crate::cancel;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::process::{CleanupGuard, Host};
use crate::state::{Lock, SandboxLease};

/// How long the owner waits for an unresponsive engine, and how long in all.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(8);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// How many errors the engine may return before the owner stops waiting.
const MAX_REFUSALS: usize = 5;

/// Orders a container's creation before its removal, which would miss one still being created.
#[derive(Clone, Default)]
pub struct CreationLock(Arc<Mutex<CreationState>>);

#[derive(Default)]
struct CreationState {
    was_requested: bool,
    is_forbidden: bool,
}

impl CreationLock {
    /// Sends a creation request, which runs to its end even if the caller is dropped.
    pub async fn request<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let mut state = Arc::clone(&self.0).lock_owned().await;
        if state.is_forbidden {
            return Err(Error::aborted());
        }
        state.was_requested = true;
        Ok(tokio::spawn(request.inspect(move |_| drop(state))).await?)
    }

    /// Waits for a pending request and forbids further ones. Returns whether any was sent.
    async fn forbid(&self) -> bool {
        let mut state = self.0.lock().await;
        state.is_forbidden = true;
        state.was_requested
    }
}

#[derive(Default)]
struct RemovalFailures {
    last_message: Option<String>,
    /// How many attempts failed although the engine was reachable.
    refusals: usize,
}

pub struct ContainerRemoval {
    host: Arc<Host>,
    engine: Engine,
    record: ContainerRecord,
    creation: CreationLock,
    repo: Option<Arc<Repo>>,
    worktree: PathBuf,
}

impl ContainerRemoval {
    /// Registers the removal of a container that is about to be created. `mount_points_lock` is
    /// released once the container is gone.
    pub fn register(
        engine: &Engine,
        spec: &ContainerSpec<'_>,
        creation: &CreationLock,
        mount_points_lock: Option<Lock>,
    ) -> CleanupGuard {
        let (request, record) = (&spec.request, ContainerRecord::new(engine, spec));
        let removal = Arc::new(Self {
            host: Arc::clone(&request.host),
            engine: engine.clone(),
            record: record.clone(),
            creation: creation.clone(),
            repo: request.repo.clone(),
            worktree: request.worktree_path.clone(),
        });
        request.host.cleanup.register_with_sweeper(&record, removal.run(mount_points_lock))
    }

    /// Returns a message for the user if the container could not be removed yet.
    async fn run(self: Arc<Self>, lock: Option<Lock>) -> Option<String> {
        let (engine, name) = (&self.engine, &self.record.container);
        let (report, mut failures) = watch::channel(RemovalFailures::default());
        let mut removing = tokio::spawn(Arc::clone(&self).remove_until_done(lock, report));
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
            failures.borrow().last_message.as_ref().unwrap_or(&silent)
        ))
    }

    async fn remove_until_done(
        self: Arc<Self>,
        lock: Option<Lock>,
        report: watch::Sender<RemovalFailures>,
    ) {
        let Self { host, engine, record, creation, .. } = &*self;
        if creation.forbid().await && engine.remove(&record.container).await.is_err() {
            let on_failure = |error: &Error, was_reachable| {
                report.send_modify(|failures| {
                    failures.last_message = Some(error.message.clone());
                    failures.refusals += usize::from(was_reachable);
                });
            };
            record.remove_until_done(host, on_failure).await;
        }
        drop(lock);
        record.remove_host_folders().await;
        engine.disconnect().await;
    }

    async fn lease(&self) -> Result<Lock> {
        let repo = match &self.repo {
            Some(repo) => Arc::clone(repo),
            None => Repo::open(Arc::clone(&self.host), self.worktree.clone(), false).await?,
        };
        SandboxLease::acquire_unremoved(&repo.locks, self.engine.command(), &self.worktree).await
    }
}
