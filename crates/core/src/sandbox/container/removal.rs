//! Removing a container, even if its engine is temporarily down.
//!
//! The owner waits only briefly. Attempts then continue in the background, and in the sweeper after
//! this process exits. Meanwhile the worktree is kept, since an agent may still be working in it.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::{Mutex, watch};

use super::engine::{ApiResult, Engine};
use super::record::ContainerRecord;
use super::spec::ContainerSpec;
use crate::cancel;
use crate::error::{Error, Result};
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
    pub async fn post(&self, engine: &Engine, path: &str, body: Value) -> Result<ApiResult<Value>> {
        let mut state = Arc::clone(&self.0).lock_owned().await;
        if state.is_forbidden {
            return Err(Error::aborted());
        }
        state.was_requested = true;
        let (client, path) = (engine.client.clone(), path.to_owned());
        let request = async move { client.post(&path, &body).await };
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
struct Attempts {
    last_message: Option<String>,
    /// How many attempts failed although the engine was reachable.
    refusals: usize,
}

pub struct ContainerRemoval {
    pub engine: Engine,
    pub spec: Arc<ContainerSpec>,
    pub record: ContainerRecord,
    pub creation: CreationLock,
}

impl ContainerRemoval {
    /// Returns a message for the user if the container could not be removed yet.
    pub async fn run(self: Arc<Self>, lock: Option<Lock>) -> Option<String> {
        let (engine, name) = (&self.engine, &self.spec.name);
        let (report, mut failures) = watch::channel(Attempts::default());
        let mut removing = tokio::spawn(Arc::clone(&self).remove(lock, report));
        let refused = async { failures.wait_for(|it| it.refusals >= MAX_REFUSALS).await.is_ok() };
        tokio::select! {
            _ = &mut removing => return None,
            () = engine.unresponsive_for(OUTAGE_TIMEOUT) => {}
            () = cancel::sleep(REMOVAL_TIMEOUT) => {}
            true = refused => {}
        }

        let dismiss = self.spec.request.host.cleanup.leave_to_sweeper(&self.record);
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

    /// Returns only once the container is gone.
    async fn remove(self: Arc<Self>, lock: Option<Lock>, report: watch::Sender<Attempts>) {
        let Self { spec, engine, record, creation, .. } = &*self;
        if creation.forbid().await && engine.remove(&spec.name).await.is_err() {
            let on_failure = |error: &Error, was_reachable| {
                report.send_modify(|failures| {
                    failures.last_message = Some(error.message.clone());
                    failures.refusals += usize::from(was_reachable);
                });
            };
            record.remove_until_done(&spec.request.host, on_failure).await;
        }
        drop(lock);
        record.remove_host_folders().await;
        engine.disconnect().await;
    }

    async fn lease(&self) -> Result<Lock> {
        let request = &self.spec.request;
        let repo = request.repo_or_open(&request.worktree_path).await?;
        let command = self.engine.command();
        SandboxLease::acquire_unremoved(&repo.locks, command, &request.worktree_path).await
    }
}
