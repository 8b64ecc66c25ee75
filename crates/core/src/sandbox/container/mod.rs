//! `docker()` and `podman()`: one container per sandbox, driven through the Engine API.

mod copy;
mod create;
mod engine;
mod exec;
mod health;
mod interactive;
mod inventory;
mod options;
mod record;
mod removal;
mod spec;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::options::devices::Device;
pub use self::options::limits::{Memory, ResourceLimits};
pub use self::options::ports::Port;
pub use self::options::{ContainerOptions, EngineKind, default_image_name};
pub use self::spec::docker::{can_run_as, default_ids};
pub use self::spec::private_paths::parse as private_path;
pub use inventory::Inventory;
pub use record::ContainerRecord;

use self::create::CreationLock;
use self::engine::Engine;
use self::engine::endpoint::Endpoint;
use self::removal::ContainerRemoval;
use self::spec::ContainerSpec;
use super::{Exec, InteractiveExec, LaunchRequest, Launcher, Sandbox, SandboxInfo};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{ErrorKind, Result};
use crate::process::shell::quote;
use crate::process::{Capture, CleanupGuard, Env, Output};

#[async_trait]
impl Launcher for ContainerOptions {
    async fn launch(
        &self,
        mut request: LaunchRequest,
        cancel: &Cancel,
    ) -> Result<Arc<dyn Sandbox>> {
        let host = Arc::clone(&request.host);
        let (endpoint, proxies) = Endpoint::of(self.engine_kind, &host)?;
        request.env = proxies.into_iter().chain(request.env).collect();
        let engine = unless_cancelled(cancel, Engine::connect(&host, endpoint)).await??;
        let planned = unless_cancelled(cancel, ContainerSpec::resolve(self, &engine, request))
            .await
            .flatten();
        let (spec, hold) = match planned {
            Ok(planned) => planned,
            Err(error) => {
                engine.disconnect().await;
                return Err(error);
            }
        };

        let name = spec.name.clone();
        let creation = CreationLock::default();
        let record = ContainerRecord::new(&engine, &spec);
        let removal = ContainerRemoval {
            host: Arc::clone(&host),
            engine: engine.clone(),
            record: record.clone(),
            creation: creation.clone(),
            repo: spec.request.repo.clone(),
            worktree: spec.request.worktree_path.clone(),
            mount_points_lock: hold,
        };
        let removal = host.cleanup.register_with_sweeper(&record, removal.run());
        let container = Container {
            info: SandboxInfo {
                workspace: spec.workspace.clone(),
                id: Some(name.clone()),
                git_is_set_up: spec.root_env.is_some(),
                has_own_programs: true,
                streams_stdin: true,
                ..SandboxInfo::default()
            },
            root_env: spec.root_env.clone().unwrap_or_default(),
            tail_chars: self.tail_chars,
            oom_message: self.limits.oom_message(),
            user: spec.user(),
            closed: Cancel::new(),
            engine,
            name,
            removal,
        };
        let started = async {
            let bring_up = Box::pin(container.create_and_start(&spec, &creation));
            let running = unless_cancelled(cancel, bring_up).await;
            spec.probes.remove();
            running??;
            // Podman gives a new volume to the container's user itself.
            let volumes = if container.engine.is_podman() { &[][..] } else { &spec.volumes };
            container.chown_to_user(&self.folders_made_for_mounts(), volumes, cancel).await
        };
        match started.await {
            Ok(()) => Ok(Arc::new(container)),
            Err(error) => {
                if let Some(left) = container.removal.run().await {
                    spec.request.notices.send(left).ok();
                }
                Err(error)
            }
        }
    }
}

struct Container {
    engine: Engine,
    name: String,
    info: SandboxInfo,
    /// `uid:gid`
    user: String,
    root_env: Env,
    tail_chars: usize,
    /// What to say if a process is killed for memory.
    oom_message: String,
    removal: CleanupGuard,
    closed: Cancel,
}

impl Container {
    /// Hands folders that the engine created, as root, to the container's user.
    async fn chown_to_user(
        &self,
        folders: &[String],
        volumes: &[String],
        cancel: &Cancel,
    ) -> Result<()> {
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
        owned.map(drop).map_err(|error| error.context(ErrorKind::Plain, what))
    }
}

#[async_trait]
impl Sandbox for Container {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, mut exec: Exec, cancel: &Cancel) -> Result<Output> {
        let mut capture = Capture::new(std::mem::take(&mut exec.stdout), self.tail_chars);
        let code = self.run(exec, &mut capture, cancel).await?;
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, session: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        self.attach(session, cancel).await
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (in) failed", self.engine.command());
        self.copy_in(from, to, cancel).await.map_err(|error| error.context(ErrorKind::Plain, what))
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (out) failed", self.engine.command());
        self.copy_out(from, to, cancel).await.map_err(|error| error.context(ErrorKind::Plain, what))
    }

    /// Forced: the first process would ignore a request to stop for 10 s.
    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        super::remove(&self.removal).await
    }
}
