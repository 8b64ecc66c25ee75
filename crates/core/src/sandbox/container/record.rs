//! The clean-up record of a container: what another process needs to remove it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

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

/// The bounds of the pause between removal attempts.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// The failed attempts to remove a container.
#[derive(Clone, Default)]
pub(super) struct RemovalFailures {
    pub last: Option<String>,
    /// How many failed although the engine answered.
    pub refusals: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ContainerRecord {
    container: String,
    endpoint: Endpoint,
    mount_points: Option<MountPoints>,
    #[serde(default)]
    probes: MountProbes,
}

impl ContainerRecord {
    pub(super) fn new(engine: &Engine, spec: &ContainerSpec<'_>) -> Self {
        Self {
            container: spec.name.clone(),
            endpoint: engine.endpoint.clone(),
            mount_points: spec.private.as_ref().map(|private| private.mount_points.clone()),
            probes: spec.probes.clone(),
        }
    }

    pub(super) fn container(&self) -> &str {
        &self.container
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
        removed
            .map_err(|_| Error::plain("the engine does not answer"))?
            .map(|()| self.remove_host_folders())
    }

    /// Retries a failed [`Self::sweep`] until the container is gone.
    pub async fn sweep_until_done(&self, host: &Arc<Host>) {
        self.remove_until_done(host, |_| {}).await;
        self.remove_host_folders();
    }

    /// Reconnects for each attempt, since the private Podman service may be what is down.
    pub(super) async fn remove_until_done(
        &self,
        host: &Arc<Host>,
        on_failure: impl Fn(&RemovalFailures),
    ) {
        let (start, mut failures) = (Instant::now(), RemovalFailures::default());
        loop {
            let error = match self.connect(host).await {
                Ok(engine) => {
                    let removed = engine.remove(&self.container).await;
                    engine.disconnect().await;
                    let Err(error) = removed else { return };
                    failures.refusals += 1;
                    error
                }
                Err(error) => error,
            };
            failures.last = Some(error.message);
            on_failure(&failures);
            tokio::time::sleep((start.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// Call this only once the container is gone: without its mount points it would write to the
    /// host.
    pub(super) fn remove_host_folders(&self) {
        self.probes.remove();
        self.mount_points.iter().for_each(MountPoints::remove_unused);
    }

    async fn connect(&self, host: &Arc<Host>) -> Result<Engine> {
        Engine::connect(host, self.endpoint.clone().with_secrets_of(host)).await
    }
}
