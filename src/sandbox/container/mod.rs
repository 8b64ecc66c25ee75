//! `docker()` and `podman()`: one container per sandbox, driven through the Engine API.

mod client;
mod copy;
mod devices;
mod docker;
mod endpoint;
mod engine;
mod exec;
mod health;
mod inventory;
mod limits;
mod options;
mod plan;
mod podman;
mod ports;
mod private;
mod raw;
mod record;
mod session;
mod tls;
mod transport;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::models::NetworkConnectRequest;
use bollard::query_parameters::CreateContainerOptions;
use tokio::sync::Mutex;

pub use devices::Device;
pub use inventory::Inventory;
pub use limits::{Limits, Memory};
pub use options::{ContainerOptions, Product, default_image_name};
pub use ports::Port;
pub use private::parse as private_path;
pub use record::ContainerRecord;

use self::endpoint::Endpoint;
use self::engine::Engine;
use self::plan::Plan;
use self::private::Private;
use super::{Exec, Info, Launcher, Request, Sandbox, Session};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{Kind, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Entry, Env, Output};

#[async_trait]
impl Launcher for ContainerOptions {
    async fn launch(&self, mut request: Request, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        let host = Arc::clone(&request.host);
        let (endpoint, proxies) = Endpoint::of(self.product, &host)?;
        request.env = proxies.into_iter().chain(request.env).collect();
        let engine = unless_cancelled(cancel, Engine::connect(&host, endpoint)).await??;
        let planned = unless_cancelled(cancel, Plan::make(self, &engine, request)).await.flatten();
        let (plan, hold) = match planned {
            Ok(planned) => planned,
            Err(error) => {
                engine.release().await;
                return Err(error);
            }
        };

        let name = plan.name.clone();
        let creating = Arc::new(Mutex::new(()));
        let mount_points = plan.private.as_ref().map(|private| private.mount_points.clone());
        let record = ContainerRecord::new(&engine, &name, mount_points.clone());
        let removal = host.ledger.enter_watched(&record, {
            let (engine, name, creating) = (engine.clone(), name.clone(), Arc::clone(&creating));
            async move {
                // Removing it while the engine is still creating it would miss it.
                let _created = creating.lock().await;
                let removed = engine.remove(&name).await;
                drop(hold);
                // A container that is still there would write to the host without them.
                if let (Ok(_), Some(mount_points)) = (&removed, mount_points) {
                    mount_points.tidy();
                }
                engine.release().await;
                removed.err().map(|error| error.message)
            }
        });
        let container = Container {
            info: Info {
                workspace: plan.workspace.clone(),
                id: Some(name.clone()),
                git_is_set_up: plan.root_env.is_some(),
                ..Info::default()
            },
            root_env: plan.root_env.clone().unwrap_or_default(),
            tail_chars: self.tail_chars,
            out_of_memory: self.limits.out_of_memory(),
            user: plan.user(),
            closed: Cancel::new(),
            engine,
            name,
            removal,
        };
        let started = async {
            container.create(&plan, &creating, cancel).await?;
            unless_cancelled(cancel, container.start(self)).await??;
            // Podman gives a new volume to the container's user itself.
            let volumes = if container.engine.is_podman() { &[][..] } else { &plan.volumes };
            container.own(&self.folders_made_for_mounts(), volumes, cancel).await
        };
        match started.await {
            Ok(()) => Ok(Arc::new(container)),
            Err(error) => {
                container.removal.settle().await;
                Err(error)
            }
        }
    }
}

struct Container {
    engine: Engine,
    name: String,
    info: Info,
    /// `uid:gid`
    user: String,
    root_env: Env,
    tail_chars: usize,
    /// What to say if a process is killed for memory.
    out_of_memory: String,
    removal: Entry,
    closed: Cancel,
}

impl Container {
    async fn create(&self, plan: &Plan<'_>, creating: &Mutex<()>, cancel: &Cancel) -> Result<()> {
        let _creating = creating.lock().await;
        crate::cancel::check(cancel)?;
        plan.private.iter().try_for_each(Private::make)?;
        let warnings = if self.engine.is_podman() {
            let created = self.engine.post("/libpod/containers/create", &podman::spec(plan)).await;
            created.map(|mut it| serde_json::from_value(it["Warnings"].take()).unwrap_or_default())
        } else {
            let platform = plan.request.host.var("DOCKER_DEFAULT_PLATFORM").unwrap_or_default();
            let query =
                CreateContainerOptions { name: Some(self.name.clone()), platform: platform.into() };
            let created = self.engine.api.create_container(Some(query), docker::spec(plan)).await;
            created.map(|it| it.warnings)
        };
        let warnings = warnings.map_err(|error| self.engine.failure("create a container", &error));
        plan.options.limits.check_kept(&warnings?)
    }

    async fn start(&self, options: &ContainerOptions) -> Result<()> {
        // Docker before API 1.44 takes only one network at creation.
        for network in options.networks.iter().skip(1).filter(|_| !self.engine.is_podman()) {
            let request =
                NetworkConnectRequest { container: self.name.clone(), endpoint_config: None };
            let connected = self.engine.api.connect_network(network, request).await;
            connected.map_err(|error| {
                self.engine.failure(&format!("join network '{network}'"), &error)
            })?;
        }
        let started = self.engine.api.start_container(&self.name, None).await;
        started.map_err(|error| {
            ports::explain(&options.ports, self.engine.failure("start the container", &error))
        })
    }

    /// Hands folders that the engine created, as root, to the container's user.
    async fn own(&self, folders: &[String], volumes: &[String], cancel: &Cancel) -> Result<()> {
        let chown = |folder: &String| format!("chown -h {} {}", self.user, quote(folder));
        // Without CAP_CHOWN, root can still open what it owns to all.
        let share = |it: &String| format!("{{ {} || chmod 777 {}; }}", chown(it), quote(it));
        let steps: Vec<_> = folders.iter().map(chown).chain(volumes.iter().map(share)).collect();
        if steps.is_empty() || self.user == exec::ROOT {
            return Ok(());
        }
        let hand_over = Exec { sudo: true, ..Exec::new(steps.join(" && ")) };
        let owned = self.exec(hand_over, cancel).await.and_then(Output::checked);
        let what = "cannot prepare the folders of file mounts and privatePaths";
        owned.map(drop).map_err(|error| error.during(Kind::Plain, what))
    }
}

#[async_trait]
impl Sandbox for Container {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn exec(&self, mut exec: Exec, cancel: &Cancel) -> Result<Output> {
        let mut capture = Capture::new(exec.lines.take(), self.tail_chars);
        let code = self.run(exec, &mut capture, cancel).await?;
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, session: Session<'_>, cancel: &Cancel) -> Result<i32> {
        self.attach(session, cancel).await
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (in) failed", self.engine.command());
        self.copy_in(from, to, cancel).await.map_err(|error| error.during(Kind::Plain, what))
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (out) failed", self.engine.command());
        self.copy_out(from, to, cancel).await.map_err(|error| error.during(Kind::Plain, what))
    }

    /// Forced: the entrypoint is usually `sleep`, which would ignore a request to stop for 10 s.
    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        super::remove(&self.removal).await
    }
}
