//! `docker()` and `podman()`: one container per sandbox, driven through the Engine API.

mod copy;
mod devices;
mod endpoint;
mod engine;
mod exec;
mod inventory;
mod limits;
mod options;
mod podman;
mod ports;
mod private;
mod raw;
mod transport;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::models::NetworkConnectRequest;
use bollard::query_parameters::CreateContainerOptions;
use tokio::sync::Mutex;

pub use devices::Device;
pub use engine::ContainerRecord;
pub use inventory::Inventory;
pub use limits::{Limits, Memory};
pub use options::{ContainerOptions, Product, default_image_name};
pub use ports::Port;
pub use private::parse as private_path;

use self::endpoint::Endpoint;
use self::engine::Engine;
use self::options::Plan;
use self::podman::Podman;
use self::private::Private;
use super::{Exec, Info, Launcher, Request, Sandbox, Session};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{Error, Kind, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Entry, Env, Output, os};
use crate::repo::Lock;

#[async_trait]
impl Launcher for ContainerOptions {
    async fn launch(&self, mut request: Request, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        let host = Arc::clone(&request.host);
        let (endpoint, proxies) = match self.product {
            Product::Docker => Endpoint::find(&host)?,
            // Podman passes on the proxy variables itself.
            Product::Podman { .. } => (Podman::find(&host)?, Env::new()),
        };
        request.env = proxies.into_iter().chain(request.env).collect();
        let engine = unless_cancelled(cancel, Engine::connect(&host, endpoint)).await??;
        let planned = unless_cancelled(cancel, self.plan(&engine, request)).await.flatten();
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
        let record = engine.record(&name, mount_points.clone());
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

impl ContainerOptions {
    /// The lock keeps the mount points of its private folders in place.
    async fn plan(
        &self,
        engine: &Engine,
        mut request: Request,
    ) -> Result<(Plan<'_>, Option<Lock>)> {
        let image = self.image(&request.host_repo_path);
        let inspected = engine.image(&image).await?;
        let (keep_id, (uid, gid)) = match self.product {
            Product::Podman { keep_id: false } => (false, podman::AGENT_IDS),
            Product::Podman { .. } if engine.is_rootless().await? => (true, podman::AGENT_IDS),
            // Root's engine maps no ids, so only the host user's own can write the worktree.
            Product::Podman { .. } | Product::Docker => (false, os::user_ids()),
        };
        let (uid, gid) = (self.uid.unwrap_or(uid), self.gid.unwrap_or(gid));
        if self.product == Product::Docker
            && let Some(built_for) = inspected.uid.filter(|built_for| *built_for != uid)
        {
            return Err(Error::plain(format!(
                "UID mismatch: image '{image}' was built for uid {built_for}, but the container would \
                 run as {uid}. Rebuild the image, or pass containerUid: {built_for}."
            )));
        }
        let worktree = request.mounts.iter().find(|mount| mount.host_path == request.worktree_path);
        let workspace = worktree.map_or(super::WORKSPACE, |mount| &mount.sandbox_path).to_owned();
        let private = Private::find(&self.private_paths, &request).await?;
        let mounts = request.mounts.iter().chain(&self.mounts);
        let (volumes, hold) = match &private {
            Some(private) => (private.targets(&workspace, mounts)?, Some(private.hold().await?)),
            None => (Vec::new(), None),
        };
        let plan = Plan {
            options: self,
            name: format!("sandcastle-{}", uuid::Uuid::new_v4()),
            root_env: set_up_git(&mut request, &inspected.env, &workspace)?,
            ids: (uid, gid),
            request,
            image,
            workspace,
            keep_id,
            private,
            volumes,
        };
        Ok((plan, hold))
    }
}

/// Points git at a file of ours, unless the user or the image has other plans for that variable.
/// Returns the variables for root's commands, which may want to write the real system file.
fn set_up_git(request: &mut Request, image_env: &[String], workspace: &str) -> Result<Option<Env>> {
    let names = image_env.iter().filter_map(|entry| Some(entry.split_once('=')?.0));
    let mut names = names.chain(request.env.keys().map(String::as_str));
    let is_taken = names.any(|name| matches!(name, "GIT_CONFIG_SYSTEM" | "GIT_CONFIG_NOSYSTEM"));
    let Some(git) = request.git.as_ref().filter(|_| !is_taken) else { return Ok(None) };
    let file = git.write_file(workspace)?.to_string_lossy().into_owned();
    let include = quote(&format!("include.path={file}"));
    request.env.insert("GIT_CONFIG_SYSTEM".into(), file);
    Ok(Some(Env::from([
        ("GIT_CONFIG_SYSTEM".into(), "/etc/gitconfig".into()),
        ("GIT_CONFIG_PARAMETERS".into(), include),
    ])))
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
            let created = self.engine.api.create_container(Some(query), plan.docker_body()).await;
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
        self.removal.settle().await.map_or(Ok(()), |why| Err(Error::plain(why)))
    }
}
