//! Launching a container: connect, resolve its spec, register its removal, create it, start it.

use std::sync::Arc;

use async_trait::async_trait;

use super::create::create_and_start;
use super::engine::Engine;
use super::engine::endpoint::Endpoint;
use super::options::ContainerOptions;
use super::removal::{ContainerRemoval, CreationLock};
use super::sandbox::Container;
use super::spec::ContainerSpec;
use super::spec::user::ROOT;
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{ErrorKind, Result};
use crate::process::Output;
use crate::process::shell::quote;
use crate::sandbox::{Exec, LaunchRequest, Launcher, Sandbox, remove_unstarted};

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
