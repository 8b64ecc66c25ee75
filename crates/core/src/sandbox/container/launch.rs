//! Launching a container: connect, resolve its spec, register its removal, create it, start it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bollard::models::NetworkConnectRequest;
use sandcastle_relay::PORT;
use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded::Serializer;

use super::engine::endpoint::Endpoint;
use super::engine::{ApiResult, Engine};
use super::options::ContainerOptions;
use super::sandbox::Container;
use super::spec::{ContainerSpec, ROOT, docker, libpod};
use crate::cancel::{Cancel, Timeout, unless_cancelled};
use crate::error::{Error, ErrorKind, Result};
use crate::process::Output;
use crate::process::shell::quote;
use crate::sandbox::egress::{FOLDER, Route};
use crate::sandbox::{Exec, LaunchRequest, Launcher, START_TIMEOUT, Sandbox, remove_unstarted};

/// How long a new folder may take to appear in a virtual machine that syncs its shared files.
const SHARING_DELAY: Duration = Duration::from_secs(1);
const PULL_TIMEOUT: Timeout = Timeout::seconds(600.0);

#[async_trait]
impl Launcher for ContainerOptions {
    fn start_timeout(&self) -> Timeout {
        let services = self.services.iter().map(|it| PULL_TIMEOUT.ms + it.ready_timeout.ms);
        Timeout { ms: START_TIMEOUT.ms + services.fold(0.0, f64::max) }
    }

    fn may_enforce_egress(&self) -> bool {
        true
    }

    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        let Some(egress) = request.egress.clone() else { return self.start(request, cancel).await };
        if self.networks.iter().any(|network| network != "none") || !self.ports.is_empty() {
            return Err(Error::plain(
                "Under egress a container has no network, so remove `network` and `ports`.",
            ));
        }
        let offline = Self { networks: vec!["none".into()], ..self.clone() };
        let container = offline.start(request, cancel).await?;
        egress.route(Route::Relay(Arc::downgrade(&container)));
        Ok(container)
    }
}

impl ContainerOptions {
    async fn start(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        let (endpoint, mut env) = Endpoint::of(self.engine_kind, &request.host)?;
        env.extend(request.env);
        let mut request = LaunchRequest { env, ..request };
        if let Some(egress) = request.egress.clone() {
            egress.bypass_for(&self.services);
            egress.prepare(&mut request, PORT, FOLDER);
        }
        let engine = unless_cancelled(cancel, Engine::connect(&request.host, endpoint)).await??;
        let resolving = ContainerSpec::resolve(self, &engine, request);
        let container = match unless_cancelled(cancel, resolving).await.flatten() {
            Ok((spec, lock)) => Container::new(engine, Arc::new(spec), lock),
            Err(error) => {
                engine.disconnect().await;
                return Err(error);
            }
        };
        let start = async {
            let services = unless_cancelled(cancel, container.resolve_services()).await??;
            let started = unless_cancelled(cancel, container.create_and_start()).await;
            container.spec.probes.remove();
            started??;
            unless_cancelled(cancel, container.start_services(&services)).await??;
            container.chown_created_folders(cancel).await
        };
        if let Err(error) = start.await {
            remove_unstarted(&container.removal, &container.spec.request.notices).await;
            return Err(error);
        }
        Ok(Arc::new(container))
    }
}

impl Container {
    async fn create_and_start(&self) -> Result<()> {
        let Self { engine, spec, .. } = self;
        spec.private.iter().try_for_each(|private| private.create_mount_points())?;
        let began = Instant::now();
        let created = loop {
            // Each attempt creates the probes, since another agent's `git clean` may remove them.
            let error = match self.create(&spec.probes.create()).await? {
                Ok(created) => break created,
                Err(error) => error,
            };
            match spec.probes.explain(engine.name(), &error.to_string()) {
                None => return Err(engine.explain("create a container", error)),
                Some(unseen_mount) if began.elapsed() >= SHARING_DELAY => return Err(unseen_mount),
                Some(_) => tokio::time::sleep(SHARING_DELAY / 4).await,
            }
        };
        let warnings = Vec::deserialize(&created["Warnings"]).unwrap_or_default();
        spec.options.limits.check_enforced(&warnings)?;

        // Docker before API 1.44 takes only one network at creation.
        for network in spec.options.networks.iter().skip(1).filter(|_| !engine.is_podman()) {
            let container = spec.name.clone();
            let body = NetworkConnectRequest { container, endpoint_config: None };
            let joined = engine.api.connect_network(network, body).await;
            joined.map_err(|error| engine.explain(&format!("join network '{network}'"), error))?;
        }
        engine.api.start_container(&spec.name, None).await.map_err(|error| {
            let error = engine.explain("start the container", error);
            let unseen_mount = spec.probes.explain(engine.name(), &error.message);
            unseen_mount.unwrap_or_else(|| spec.options.explain_busy_port(error))
        })
    }

    async fn create(&self, probes: &[&Path]) -> Result<ApiResult<Value>> {
        let Self { engine, spec, .. } = self;
        if engine.is_podman() {
            return engine.create(libpod::CREATE, libpod::create_body(spec, probes)).await;
        }
        // Docker's `Binds` would create a missing source, so check the mounts first.
        let sources = probes.iter().copied().chain(spec.probes.sources());
        let checked = if engine.client.has_libpod() {
            // Podman's Docker-compatible API creates every missing source. Its own API refuses.
            let created = engine.create(libpod::CREATE, libpod::mount_check(spec, sources)).await?;
            engine.remove(&spec.name).await?;
            created
        } else {
            engine.client.post("/containers/create", &docker::mount_check(sources)).await
        };
        let refusal = checked.as_ref().err().map(ToString::to_string);
        if refusal.is_some_and(|message| spec.probes.explain(engine.name(), &message).is_some()) {
            return Ok(checked);
        }
        spec.probes.remove();
        let platform = spec.request.host.var("DOCKER_DEFAULT_PLATFORM").unwrap_or_default();
        let query = [("name", &*spec.name), ("platform", platform)];
        let query = Serializer::new(String::new()).extend_pairs(query).finish();
        engine.create(&format!("/containers/create?{query}"), docker::create_body(spec)).await
    }

    /// Gives the container's user the folders that the engine created as root.
    async fn chown_created_folders(&self, cancel: &Cancel) -> Result<()> {
        let ContainerSpec { options, volumes, user, .. } = &*self.spec;
        let chown = |folder: &String| format!("chown -h {user} {}", quote(folder));
        let mut steps: Vec<_> = options.folders_made_for_mounts().iter().map(chown).collect();
        // Podman gives a new volume to the container's user itself.
        for volume in volumes.iter().filter(|_| !self.engine.is_podman()) {
            // Without CAP_CHOWN, root can still make its own folder writable by all.
            steps.push(format!("{{ {} || chmod 777 {}; }}", chown(volume), quote(volume)));
        }
        if steps.is_empty() || user == ROOT {
            return Ok(());
        }
        let exec = Exec { sudo: true, ..Exec::new(steps.join(" && ")) };
        let output = self.exec(exec, cancel).await.and_then(Output::checked);
        let what = "cannot prepare the folders of file mounts and privatePaths";
        output.map(drop).map_err(|error| error.context(ErrorKind::Plain, what))
    }
}
