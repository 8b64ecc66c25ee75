//! What the commands need from each built-in sandbox provider.

use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::error::Result;
use sandcastle_core::git::Repo;
use sandcastle_core::process::Host;
use sandcastle_core::sandbox::Provider;
use sandcastle_core::sandbox::labels::LabelledSandbox;
use serde::Serialize;

use crate::diagnostic::Diagnostic;

pub type SandboxRef = &'static dyn BuiltinSandbox;

/// The sandbox options that the project's scripts or the flags give.
pub struct SandboxSettings {
    pub image: String,
    /// Whether neither a script nor a flag named the image.
    pub is_default_image: bool,
    pub uid: Option<u32>,
    /// For Kubernetes, as is `namespace`.
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[async_trait]
pub trait BuiltinSandbox: Sync {
    /// The provider's name, which `--sandbox` takes.
    fn name(&self) -> &'static str;

    /// The function that scripts call.
    fn factory(&self) -> &'static str {
        self.name()
    }

    /// Its description in the menu of `interactive`. `None` if it can't run on this OS.
    fn menu_hint(&self) -> Option<&'static str>;

    fn is_confined(&self) -> bool {
        true
    }

    fn provider(&self, host: &Host, settings: &SandboxSettings) -> Result<Provider>;

    /// Checks what the provider needs to start. The agent is checked separately.
    async fn diagnose(&self, _: &Arc<Host>, _: &SandboxSettings) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Advice on adding a program to the sandbox, given the command that installs it.
    fn how_to_install(&self, command: &str) -> String {
        format!("Install it: {command}")
    }

    /// Whether its inventory is read from local files, and so never waits for a server.
    fn is_listed_offline(&self) -> bool {
        false
    }

    /// `None` if its sandboxes can't outlive the process that owns them.
    async fn inventory(&self, _: &Arc<Host>, _: &Repo) -> Result<Option<BoxedInventory>> {
        Ok(None)
    }
}

pub type BoxedInventory = Box<dyn SandboxInventory>;

/// Lists and removes one provider's sandboxes, such as an engine's containers.
#[async_trait]
pub trait SandboxInventory: Send + Sync {
    /// "container" or "pod".
    fn noun(&self) -> &'static str;
    /// May include the sandboxes of other repositories.
    async fn list(&self) -> Result<Vec<LabelledSandbox>>;
    /// `None` leaves the answer to the repository's leases.
    fn owner_state(&self, _id: &str) -> Option<OwnerState> {
        None
    }
    async fn remove(&self, id: &str) -> Result<()>;
    /// The command with which the user can remove a sandbox.
    fn remove_command(&self, id: &str) -> String;
    async fn close(self: Box<Self>) {}
}

/// The state of the process that started a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OwnerState {
    Alive,
    Dead,
    /// It is on another machine, or took no lease in this repository.
    Unknown,
}
