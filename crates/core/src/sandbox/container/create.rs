//! Creating a container and starting it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bollard::errors::Error as ApiError;
use bollard::models::NetworkConnectRequest;
use bollard::query_parameters::CreateContainerOptions;
use tokio::sync::Mutex;

use super::Container;
use super::options::ports;
use super::spec::ContainerSpec;
use super::spec::docker;
use super::spec::podman;
use super::spec::private_paths::PrivatePaths;
use crate::error::{Error, Result};

/// How long a new folder may take to appear in a virtual machine that syncs its shared files.
const SHARING_DELAY: Duration = Duration::from_secs(1);

/// Orders a container's creation before its removal, which would miss one still being created.
#[derive(Clone, Default)]
pub struct CreationLock(Arc<Mutex<CreationState>>);

#[derive(Default, PartialEq)]
enum CreationState {
    #[default]
    Allowed,
    Requested,
    Forbidden,
}

impl CreationLock {
    /// Sends a creation request, which runs to its end even if the caller is dropped.
    async fn request<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let mut stage = Arc::clone(&self.0).lock_owned().await;
        if *stage == CreationState::Forbidden {
            return Err(Error::aborted());
        }
        *stage = CreationState::Requested;
        let holding_the_lock = async move {
            let _stage = stage;
            request.await
        };
        Ok(tokio::spawn(holding_the_lock).await?)
    }

    /// Waits for a pending request and forbids further ones. Returns whether any was sent.
    pub async fn end(&self) -> bool {
        std::mem::replace(&mut *self.0.lock().await, CreationState::Forbidden)
            == CreationState::Requested
    }
}

impl Container {
    /// The caller removes the spec's probes afterwards.
    pub(super) async fn create_and_start(
        &self,
        spec: &ContainerSpec<'_>,
        creation: &CreationLock,
    ) -> Result<()> {
        spec.private.iter().try_for_each(PrivatePaths::create_mount_points)?;
        let start = Instant::now();
        let warnings = loop {
            // The probes are created for each attempt, since another agent's `git clean` may remove
            // them.
            match self.create(spec, &spec.probes.create(), creation).await? {
                Ok(warnings) => break warnings,
                Err(error) => match spec.probes.explain(self.engine.name(), &error.to_string()) {
                    Some(_) if start.elapsed() < SHARING_DELAY => {
                        tokio::time::sleep(SHARING_DELAY / 4).await;
                    }
                    Some(unseen) => return Err(unseen),
                    None => return Err(self.engine.explain("create a container", &error)),
                },
            }
        };
        spec.options.limits.check_enforced(&warnings)?;
        self.start(spec).await
    }

    /// The inner result is the engine's response: its warnings, or its error.
    async fn create(
        &self,
        spec: &ContainerSpec<'_>,
        probes: &[&Path],
        creation: &CreationLock,
    ) -> Result<Result<Vec<String>, ApiError>> {
        let engine = self.engine.clone();
        if engine.is_podman() {
            let body = podman::create_body(spec, probes);
            let create = async move {
                let mut created = engine.post("/libpod/containers/create", &body).await?;
                Ok(serde_json::from_value(created["Warnings"].take()).unwrap_or_default())
            };
            return creation.request(create).await;
        }

        let sources = probes.iter().copied().chain(spec.probes.sources());
        let checked = if engine.client.has_libpod() {
            // Podman's Docker-compatible API creates a missing source. Its own API reports it.
            let (engine, check) = (engine.clone(), podman::mount_check(spec, sources));
            let create = async move { engine.post("/libpod/containers/create", &check).await };
            let created = creation.request(create).await?;
            self.engine.remove(&self.name).await?;
            created.map(drop)
        } else {
            engine.api.create_container(None, docker::mount_check(sources)).await.map(drop)
        };
        if let Err(error) = checked
            && spec.probes.explain(engine.name(), &error.to_string()).is_some()
        {
            return Ok(Err(error));
        }
        spec.probes.remove();
        let platform = spec.request.host.var("DOCKER_DEFAULT_PLATFORM").unwrap_or_default().into();
        let query = CreateContainerOptions { name: Some(self.name.clone()), platform };
        let body = docker::create_body(spec);
        let create =
            async move { Ok(engine.api.create_container(Some(query), body).await?.warnings) };
        creation.request(create).await
    }

    async fn start(&self, spec: &ContainerSpec<'_>) -> Result<()> {
        let (engine, options) = (&self.engine, spec.options);
        // Docker before API 1.44 takes only one network at creation.
        for network in options.networks.iter().skip(1).filter(|_| !engine.is_podman()) {
            let request =
                NetworkConnectRequest { container: self.name.clone(), endpoint_config: None };
            let connected = engine.api.connect_network(network, request).await;
            connected
                .map_err(|error| engine.explain(&format!("join network '{network}'"), &error))?;
        }
        engine.api.start_container(&self.name, None).await.map_err(|error| {
            let failure = engine.explain("start the container", &error);
            let unseen = spec.probes.explain(engine.name(), &failure.message);
            unseen.unwrap_or_else(|| ports::explain(&options.ports, failure))
        })
    }
}
