//! Removing a container, even if its engine is temporarily down.
//!
//! The owner waits only briefly. Attempts then continue in the background, and in the sweeper after
//! this process exits. Meanwhile the worktree is kept, since an agent may still be working in it.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::engine::Engine;
use super::engine::endpoint::Endpoint;
use super::spec::ContainerSpec;
use super::spec::private_paths::PrivatePaths;
use super::spec::probes::MountProbes;
use crate::cancel::{sleep, timeout};
use crate::error::{Error, Result};
use crate::process::Host;
use crate::sandbox::remove_orphan;
use crate::state::{Lock, SandboxLease};

/// How long the owner waits for an unresponsive engine, and how long in all.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(8);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
/// How many errors the engine may return before the owner stops waiting.
const MAX_REFUSALS: usize = 5;
/// Bounded, since a resumed dialogue waits while its previous owner's container is swept.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(20);
/// The pauses between removal attempts. They grow slowly, so that a short outage ends promptly.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_factor(1.1)
    .with_max_delay(Duration::from_secs(15))
    .without_max_times();

#[derive(Default)]
struct Failures {
    last_message: Option<String>,
    /// How many attempts failed although the engine was reachable.
    refusals: usize,
}

/// Removes the container and releases `lock`. Returns a message if it could not be removed yet.
pub async fn run(engine: Engine, spec: Arc<ContainerSpec>, lock: Option<Lock>) -> Option<String> {
    let ContainerSpec { name, request, .. } = &*spec;
    let record = ContainerRecord::new(&engine, &spec);
    let (report, mut failures) = watch::channel(Failures::default());
    let mut removing = tokio::spawn({
        let (engine, record, host) = (engine.clone(), record.clone(), Arc::clone(&request.host));
        async move {
            if engine.forbid_creation().await && record.remove(&engine).await.is_err() {
                record.remove_until_done(&host, &report).await;
            }
            drop(lock);
            record.remove_host_folders().await;
            engine.disconnect().await;
        }
    });
    let refused = async { failures.wait_for(|it| it.refusals >= MAX_REFUSALS).await.is_ok() };
    tokio::select! {
        _ = &mut removing => return None,
        () = engine.unresponsive_for(OUTAGE_TIMEOUT) => {}
        () = sleep(REMOVAL_TIMEOUT) => {}
        true = refused => {}
    }

    let dismiss = request.host.cleanup.leave_to_sweeper(&record);
    let (command, worktree) = (engine.command(), &request.worktree_path);
    // The lease's file must outlast this process, for `sandcastle clean`.
    let lease = ManuallyDrop::new(match request.repo_or_open(worktree).await {
        Ok(repo) => SandboxLease::acquire_unremoved(&repo.locks, command, worktree).await.ok(),
        Err(_) => None,
    });
    tokio::spawn(async move {
        if removing.await.is_ok() {
            dismiss();
            drop(ManuallyDrop::into_inner(lease));
        }
    });
    let names = [&record.services[..], std::slice::from_ref(name)].concat().join(" ");
    let why = failures.borrow().last_message.clone();
    let why = why.unwrap_or_else(|| format!("{} does not answer.", engine.name()));
    Some(format!(
        "{command} rm failed: {why}\nThe container may still be running, so Sandcastle keeps \
         trying. To remove it yourself: {command} rm -f {names}"
    ))
}

/// The clean-up record of a container: what another process needs to remove it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ContainerRecord {
    container: String,
    #[serde(default)]
    services: Vec<String>,
    endpoint: Endpoint,
    mount_points: Option<PrivatePaths>,
    #[serde(default)]
    probes: MountProbes,
}

impl ContainerRecord {
    pub(super) fn new(engine: &Engine, spec: &ContainerSpec) -> Self {
        let (container, endpoint) = (spec.name.clone(), engine.endpoint.clone());
        let (mount_points, probes) = (spec.private.clone(), spec.probes.clone());
        let services = spec.options.services.iter().map(|it| spec.service_container(it)).collect();
        Self { container, services, endpoint, mount_points, probes }
    }

    /// Returns whether every container existed.
    async fn remove(&self, engine: &Engine) -> Result<bool> {
        let remove_services = || try_join_all(self.services.iter().map(|it| engine.remove(it)));
        let (services, existed) = if engine.is_podman() || engine.client.has_libpod() {
            // Podman keeps a container while others are in its network namespace.
            let services = remove_services().await;
            if services.is_err() {
                engine.api.kill_container(&self.container, None).await.ok();
            }
            (services?, engine.remove(&self.container).await)
        } else {
            let (services, existed) =
                tokio::join!(remove_services(), engine.remove(&self.container));
            (services?, existed)
        };
        Ok(existed? && !services.contains(&false))
    }

    pub fn without_secrets(self) -> Self {
        Self { endpoint: self.endpoint.without_secrets(), ..self }
    }

    pub async fn sweep(&self, host: &Arc<Host>) -> Result<()> {
        self.probes.remove();
        let removed = timeout(SWEEP_TIMEOUT, async {
            let engine = self.connect(host).await?;
            let removed = remove_orphan(|| self.remove(&engine)).await;
            engine.disconnect().await;
            removed
        });
        removed.await.map_err(|_| Error::plain("the engine does not answer"))??;
        self.remove_host_folders().await;
        Ok(())
    }

    /// Retries a failed [`Self::sweep`] until the container is gone.
    pub async fn sweep_until_done(&self, host: &Arc<Host>) {
        self.remove_until_done(host, &watch::Sender::default()).await;
        self.remove_host_folders().await;
    }

    /// Reconnects for each attempt, since the private Podman service may be what is down.
    async fn remove_until_done(&self, host: &Arc<Host>, report: &watch::Sender<Failures>) {
        let record = |error: Error, was_reachable: bool| {
            let refusals = report.borrow().refusals + usize::from(was_reachable);
            report.send_replace(Failures { last_message: Some(error.message), refusals });
        };
        let attempt = || async {
            let engine = self.connect(host).await.map_err(|error| record(error, false))?;
            let removed = self.remove(&engine).await;
            engine.disconnect().await;
            removed.map_err(|error| record(error, true))
        };
        attempt.retry(BACKOFF).await.ok();
    }

    /// The container must be gone: without its mount points, it would write to the host's folders.
    async fn remove_host_folders(&self) {
        self.probes.remove();
        if let Some(private) = self.mount_points.clone() {
            tokio::task::spawn_blocking(move || private.remove_mount_points()).await.ok();
        }
    }

    async fn connect(&self, host: &Arc<Host>) -> Result<Engine> {
        Engine::connect(host, self.endpoint.clone().with_secrets_of(host)).await
    }
}
