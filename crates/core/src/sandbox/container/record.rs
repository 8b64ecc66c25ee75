//! What another process needs to remove a container whose owner has died.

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

/// A dialogue waits for the sweep of its last owner.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(20);

/// The pauses between tries to remove it grow from one to the other.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// How the tries to remove a container have gone so far.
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

    /// For when [`Self::sweep`] has failed. It returns only once the container is gone.
    pub async fn sweep_until_done(&self, host: &Arc<Host>) {
        self.remove_until_done(host, |_| {}).await;
        self.remove_host_folders();
    }

    /// Connects anew for each try, since what is down may be our own Podman service.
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

    /// Only once the container is gone: without its mount points it would write to the host.
    pub(super) fn remove_host_folders(&self) {
        self.probes.remove();
        self.mount_points.iter().for_each(MountPoints::remove_unused);
    }

    async fn connect(&self, host: &Arc<Host>) -> Result<Engine> {
        Engine::connect(host, self.endpoint.clone().with_secrets_of(host)).await
    }
}
