//! The clean-up record of a container: what another process needs to remove it.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::engine::Engine;
use super::engine::endpoint::Endpoint;
use super::spec::ContainerSpec;
use super::spec::private_paths::MountPoints;
use super::spec::probes::MountProbes;
use crate::cancel::timeout;
use crate::error::{Error, Result};
use crate::process::Host;
use crate::sandbox::remove_orphan;

/// Bounded, since a resumed dialogue waits while its previous owner's container is swept.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(20);

/// The pauses between removal attempts. They grow slowly, so that a short outage ends promptly.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_factor(1.1)
    .with_max_delay(Duration::from_secs(15))
    .without_max_times();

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
