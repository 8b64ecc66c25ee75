//! `docker()` and `podman()`.

use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::error::Result;
use sandcastle_core::git::Repo;
use sandcastle_core::process::{DEFAULT_TAIL_CHARS, Host};
use sandcastle_core::sandbox::container::{
    ContainerOptions, Inventory, ResourceLimits, can_run_as, default_ids,
};
use sandcastle_core::sandbox::labels::LabelledSandbox;
use sandcastle_core::sandbox::{Capabilities, Provider};

use super::builtin::{BoxedInventory, BuiltinSandbox, SandboxInventory, SandboxSettings};
use crate::diagnostic::Diagnostic;
use crate::image::EngineCli;
use crate::text;

#[async_trait]
impl BuiltinSandbox for EngineCli {
    fn name(&self) -> &'static str {
        self.command()
    }

    fn menu_hint(&self) -> Option<&'static str> {
        Some("in a container of the project's image")
    }

    fn provider(&self, _: &Host, settings: &SandboxSettings) -> Result<Provider> {
        let launcher = Arc::new(ContainerOptions {
            engine_kind: self.kind(),
            image_name: Some(settings.image.clone()),
            uid: settings.uid,
            gid: None,
            selinux_label: Some("z"),
            mounts: Vec::new(),
            networks: Vec::new(),
            groups: Vec::new(),
            cap_drop: Vec::new(),
            devices: Vec::new(),
            cpus: None,
            limits: ResourceLimits::default(),
            ports: Vec::new(),
            private_paths: Vec::new(),
            services: Vec::new(),
            tail_chars: DEFAULT_TAIL_CHARS,
        });
        Ok(Provider::new(self.command(), Capabilities::BIND_MOUNT, launcher))
    }

    async fn diagnose(&self, host: &Arc<Host>, settings: &SandboxSettings) -> Vec<Diagnostic> {
        self.check(host, settings).await.unwrap_or_else(|error| {
            let fix = format!("Check that `{} info` works.", self.command());
            vec![Diagnostic::from_error("engine", &error, fix)]
        })
    }

    fn how_to_install(&self, command: &str) -> String {
        let build = self.build_command(None);
        let rebuild = format!("Then rebuild with `{build}`, and its --image-name if it has one.");
        format!("Install it in the image, on PATH: {command}\n{rebuild}")
    }

    async fn inventory(&self, host: &Arc<Host>, _: &Repo) -> Result<Option<BoxedInventory>> {
        let engine = Inventory::open(host, self.kind()).await?;
        Ok(Some(Box::new(ContainerInventory { command: self.name(), engine })))
    }
}

impl EngineCli {
    /// Checks the engine, the image and its uid. Fails if the engine does not answer.
    async fn check(self, host: &Arc<Host>, settings: &SandboxSettings) -> Result<Vec<Diagnostic>> {
        let engine = Inventory::open(host, self.kind()).await?;
        let (version, built_for) = tokio::join!(engine.version(), engine.uid_of(&settings.image));
        let is_rootless = self == Self::Docker && engine.is_rootless().await.unwrap_or(false);
        engine.close().await;
        let engine = Diagnostic::ok("engine", format!("{} {}", self.command(), version?));
        let build = self.build_command(Some(&settings.image));
        let runs_as = settings.uid.unwrap_or(default_ids(is_rootless).0);
        let uid = match built_for {
            Err(error) => {
                let check = Diagnostic::from_error("image", &error, "");
                let fix = Some(format!("Build it: {build}"));
                return Ok(vec![engine, Diagnostic { fix, ..check }]);
            }
            Ok(None) => Diagnostic::ok("uid", "the image names no uid"),
            // Podman maps the host's user to the image's uid.
            Ok(Some(uid)) if can_run_as(runs_as, uid, is_rootless) || self == Self::Podman => {
                Diagnostic::ok("uid", format!("the image is built for uid {uid}"))
            }
            Ok(Some(uid)) => Diagnostic::failed(
                "uid",
                format!("the image is built for uid {uid}, but would run as {runs_as}"),
                format!("Rebuild it with `{build}`, or pass containerUid: {uid} to docker()."),
            ),
        };
        Ok(vec![engine, Diagnostic::ok("image", &settings.image), uid])
    }
}

struct ContainerInventory {
    command: &'static str,
    engine: Inventory,
}

#[async_trait]
impl SandboxInventory for ContainerInventory {
    fn noun(&self) -> &'static str {
        "container"
    }

    async fn list(&self) -> Result<Vec<LabelledSandbox>> {
        self.engine.containers().await
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.engine.remove(id).await
    }

    fn remove_command(&self, id: &str) -> String {
        text::command([self.command, "rm", "-f", id])
    }

    async fn close(self: Box<Self>) {
        self.engine.close().await;
    }
}
