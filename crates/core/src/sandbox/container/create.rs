//! Creating a container and starting it.

use std::path::Path;
use std::time::{Duration, Instant};

use bollard::errors::Error as ApiError;
use bollard::models::NetworkConnectRequest;
use bollard::query_parameters::CreateContainerOptions;
use serde_json::Value;

use super::engine::Engine;
use super::options::ports;
use super::removal::CreationLock;
use super::spec::private_paths::PrivatePaths;
use super::spec::{ContainerSpec, docker, libpod};
use crate::error::Result;

/// How long a new folder may take to appear in a virtual machine that syncs its shared files.
const SHARING_DELAY: Duration = Duration::from_secs(1);

/// The engine's response to a creation request: its warnings, or its error.
type CreateResponse = Result<Vec<String>, ApiError>;

/// The caller removes the spec's probes afterwards.
pub async fn create_and_start(
    engine: &Engine,
    spec: &ContainerSpec<'_>,
    lock: &CreationLock,
) -> Result<()> {
    spec.private.iter().try_for_each(PrivatePaths::create_mount_points)?;
    let began = Instant::now();
    let warnings = loop {
        // Each attempt creates the probes, since another agent's `git clean` may have removed one.
        let probes = spec.probes.create();
        let response = if engine.is_podman() {
            create_with_libpod(engine, libpod::create_body(spec, &probes), lock).await?
        } else {
            create_with_docker(engine, spec, &probes, lock).await?
        };
        match response {
            Ok(warnings) => break warnings,
            Err(error) => match spec.probes.explain(engine.name(), &error.to_string()) {
                Some(_) if began.elapsed() < SHARING_DELAY => {
                    tokio::time::sleep(SHARING_DELAY / 4).await
                }
                Some(unseen_mount) => return Err(unseen_mount),
                None => return Err(engine.explain("create a container", error)),
            },
        }
    };
    spec.options.limits.check_enforced(&warnings)?;
    start(engine, spec).await
}

async fn create_with_libpod(
    engine: &Engine,
    body: Value,
    lock: &CreationLock,
) -> Result<CreateResponse> {
    let client = engine.client.clone();
    let create = async move {
        let mut created = client.post("/libpod/containers/create", &body).await?;
        Ok(serde_json::from_value(created["Warnings"].take()).unwrap_or_default())
    };
    lock.request(create).await
}

/// Checks the mounts in a request of their own first, since `Binds` would create a missing source.
async fn create_with_docker(
    engine: &Engine,
    spec: &ContainerSpec<'_>,
    probes: &[&Path],
    lock: &CreationLock,
) -> Result<CreateResponse> {
    let sources = probes.iter().copied().chain(spec.probes.sources());
    let check_error = if engine.client.has_libpod() {
        // Podman's Docker-compatible API creates every missing source. Its own API reports them.
        let response = create_with_libpod(engine, libpod::mount_check(spec, sources), lock).await?;
        engine.remove(&spec.name).await?;
        response.err()
    } else {
        engine.api.create_container(None, docker::mount_check(sources)).await.err()
    };
    if let Some(error) = check_error
        && spec.probes.explain(engine.name(), &error.to_string()).is_some()
    {
        return Ok(Err(error));
    }
    spec.probes.remove();
    let platform = spec.request.host.var("DOCKER_DEFAULT_PLATFORM").unwrap_or_default().into();
    let query = CreateContainerOptions { name: Some(spec.name.clone()), platform };
    let (api, body) = (engine.api.clone(), docker::create_body(spec));
    lock.request(async move { Ok(api.create_container(Some(query), body).await?.warnings) }).await
}

async fn start(engine: &Engine, spec: &ContainerSpec<'_>) -> Result<()> {
    // Docker before API 1.44 takes only one network at creation.
    for network in spec.options.networks.iter().skip(1).filter(|_| !engine.is_podman()) {
        let request = NetworkConnectRequest { container: spec.name.clone(), endpoint_config: None };
        let connected = engine.api.connect_network(network, request).await;
        connected.map_err(|error| engine.explain(&format!("join network '{network}'"), error))?;
    }
    engine.api.start_container(&spec.name, None).await.map_err(|error| {
        let error = engine.explain("start the container", error);
        let unseen_mount = spec.probes.explain(engine.name(), &error.message);
        unseen_mount.unwrap_or_else(|| ports::explain(&spec.options.ports, error))
    })
}
