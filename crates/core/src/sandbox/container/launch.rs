//! Launching a container: connect, resolve its spec, register its removal, create it, start it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::models::NetworkConnectRequest;
use bollard::query_parameters::CreateContainerOptions;
use serde_json::Value;

use super::engine::Engine;
use super::engine::endpoint::Endpoint;
use super::options::{ContainerOptions, ports};
use super::removal::{ContainerRemoval, CreationLock};
use super::sandbox::Container;
use super::spec::private_paths::PrivatePaths;
use super::spec::user::ROOT;
use super::spec::{ContainerSpec, docker, libpod};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{ErrorKind, Result};
use crate::process::Output;
use crate::process::shell::quote;
use crate::sandbox::{Exec, LaunchRequest, Launcher, Sandbox, remove_unstarted};

/// How long a new folder may take to appear in a virtual machine that syncs its shared files.
const SHARING_DELAY: Duration = Duration::from_secs(1);

/// The engine's response to a creation request: its warnings, or its error.
type CreateResponse = Result<Vec<String>, ApiError>;

#[async_trait]
impl Launcher for ContainerOptions {
    async fn launch(
        &self,
        mut request: LaunchRequest,
        cancel: &Cancel,
    ) -> Result<Arc<dyn Sandbox>> {
        let (endpoint, proxies) = Endpoint::of(self.engine_kind, &request.host)?;
        request.env = proxies.into_iter().chain(request.env).collect();
        let engine = unless_cancelled(cancel, Engine::connect(&request.host, endpoint)).await??;
        let resolving = ContainerSpec::resolve(self, &engine, request);
        let (spec, mount_points_lock) = match unless_cancelled(cancel, resolving).await.flatten() {
            Ok(resolved) => resolved,
            Err(error) => {
                engine.disconnect().await;
                return Err(error);
            }
        };

        let creation = CreationLock::default();
        let removal = ContainerRemoval::register(&engine, &spec, &creation, mount_points_lock);
        let container = Container::new(engine, &spec, removal);
        let start = async {
            let starting = Box::pin(create_and_start(&container.engine, &spec, &creation));
            let started = unless_cancelled(cancel, starting).await;
            spec.probes.remove();
            started??;
            chown_created_folders(&container, &spec, cancel).await
        };
        if let Err(error) = start.await {
            remove_unstarted(&container.removal, &spec.request.notices).await;
            return Err(error);
        }
        Ok(Arc::new(container))
    }
}

/// Gives the container's user the folders that the engine created as root.
async fn chown_created_folders(
    container: &Container,
    spec: &ContainerSpec<'_>,
    cancel: &Cancel,
) -> Result<()> {
    let chown = |folder: &String| format!("chown -h {} {}", container.user, quote(folder));
    let mut steps: Vec<_> = spec.options.folders_made_for_mounts().iter().map(chown).collect();
    // Podman gives a new volume to the container's user itself.
    for volume in spec.volumes.iter().filter(|_| !container.engine.is_podman()) {
        // Without CAP_CHOWN, root can still make its own folder writable by all.
        steps.push(format!("{{ {} || chmod 777 {}; }}", chown(volume), quote(volume)));
    }
    if steps.is_empty() || container.user == ROOT {
        return Ok(());
    }
    let exec = Exec { sudo: true, ..Exec::new(steps.join(" && ")) };
    let output = container.exec(exec, cancel).await.and_then(Output::checked);
    let what = "cannot prepare the folders of file mounts and privatePaths";
    output.map(drop).map_err(|error| error.context(ErrorKind::Plain, what))
}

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
