//! Removing a container, even if its engine is temporarily down.
//!
//! The owner waits only briefly. Attempts then continue in the background, and in the sweeper after
//! this process exits. Meanwhile the worktree is kept, since an agent may still be working in it.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::engine::endpoint::Endpoint;
use super::engine::{ApiResult, Engine};
use super::spec::ContainerSpec;
use super::spec::private_paths::MountPoints;
use super::spec::probes::MountProbes;
use crate::cancel::{self, timeout};
use crate::error::{Error, Result};
use crate::process::Host;
use crate::sandbox::remove_orphan;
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

/// Bounded, since a resumed dialogue waits while its previous owner's container is swept.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(20);

/// The pauses between removal attempts. They grow slowly, so that a short outage ends promptly.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_factor(1.1)
    .with_max_delay(Duration::from_secs(15))
    .without_max_times();

/// The clean-up record of a container: what another process needs to remove it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ContainerRecord {
    container: String,
    endpoint: Endpoint,
    mount_points: Option<MountPoints>,
    #[serde(default)]
    probes: MountProbes,
}

impl ContainerRecord {
    pub(super) fn new(engine: &Engine, spec: &ContainerSpec) -> Self {
        Self {
            container: spec.name.clone(),
            endpoint: engine.endpoint.clone(),
            mount_points: spec.private.as_ref().map(|private| private.mount_points.clone()),
            probes: spec.probes.clone(),
        }
    }

    pub fn without_secrets(self) -> Self {
        Self { endpoint: self.endpoint.without_secrets(), ..self }
    }

    pub async fn sweep(&self, host: &Arc<Host>) -> Result<()> {
        self.probes.remove();
        let remove = async {
            let engine = self.connect(host).await?;
            let removed = remove_orphan(|| engine.remove(&self.container)).await;
            engine.disconnect().await;
            removed
        };
        let removed = timeout(SWEEP_TIMEOUT, remove).await;
        removed.map_err(|_| Error::plain("the engine does not answer"))??;
        self.remove_host_folders().await;
        Ok(())
    }

    /// Retries a failed [`Self::sweep`] until the container is gone.
    pub async fn sweep_until_done(&self, host: &Arc<Host>) {
        self.remove_until_done(host, |_, _| {}).await;
        self.remove_host_folders().await;
    }

    /// Reconnects for each attempt, since the private Podman service may be what is down.
    /// `on_failure` gets each error, and whether the engine was reachable.
    pub(super) async fn remove_until_done(
        &self,
        host: &Arc<Host>,
        on_failure: impl Fn(&Error, bool),
    ) {
        let attempt = || async {
            let engine = self.connect(host).await.inspect_err(|error| on_failure(error, false))?;
            let removed = engine.remove(&self.container).await;
            engine.disconnect().await;
            removed.inspect_err(|error| on_failure(error, true))
        };
        attempt.retry(BACKOFF).await.ok();
    }

    /// The container must be gone: without its mount points, it would write to the host's folders.
    pub(super) async fn remove_host_folders(&self) {
        self.probes.remove();
        if let Some(mount_points) = self.mount_points.clone() {
            spawn_blocking(move || mount_points.remove_unused()).await.ok();
        }
    }

    async fn connect(&self, host: &Arc<Host>) -> Result<Engine> {
        Engine::connect(host, self.endpoint.clone().with_secrets_of(host)).await
    }
}
