//! Each kind of sandbox, as `interactive`, `doctor`, `ps` and `clean` need to know it.
//!
//! Another kind is a file beside this one, and an entry in [`BUILTIN_SANDBOXES`].

mod container;
mod kubernetes;
mod listing;
mod native;

use std::sync::Arc;

use async_trait::async_trait;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandcastle_core::error::Result;
use sandcastle_core::git::Repo;
use sandcastle_core::process::Host;
use sandcastle_core::sandbox::Provider;
use sandcastle_core::sandbox::labels::LabelledSandbox;
use sandcastle_core::sandbox::native::Mechanism;
use serde::Serialize;

pub use self::listing::SandboxListing;
pub use self::native::NoSandbox;
use crate::diagnostic::Diagnostic;
use crate::image::EngineCli;

pub const BUILTIN_SANDBOXES: &[&dyn BuiltinSandbox] = &[
    &EngineCli::Docker,
    &EngineCli::Podman,
    &kubernetes::Kubernetes,
    &Mechanism::Bwrap,
    &Mechanism::Seatbelt,
    &NoSandbox,
];

/// What the project says of its sandboxes, for the kinds that have a use for it.
pub struct SandboxSettings {
    pub image: String,
    /// Whether nothing named the image.
    pub is_default_image: bool,
    pub uid: Option<u32>,
    /// For pods.
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[async_trait]
pub trait BuiltinSandbox: Sync {
    /// As `--sandbox` takes it, and as the provider is named.
    fn name(&self) -> &'static str;

    /// The function that scripts call.
    fn factory(&self) -> &'static str {
        self.name()
    }

    /// What it is, in a menu. `None` if it can't hold an interactive session.
    fn session_hint(&self) -> Option<&'static str>;

    /// The provider, with its defaults.
    fn provider(&self, host: &Host, settings: &SandboxSettings) -> Result<Provider>;

    /// Whether what it needs is in place. The agent is checked apart, through the provider.
    async fn diagnose(&self, host: &Arc<Host>, settings: &SandboxSettings) -> Vec<Diagnostic>;

    /// How to get an agent's CLI into it, given the command that installs that.
    fn how_to_install(&self, command: &str) -> String {
        format!("Install it: {command}")
    }

    /// Whether its yard can be listed without waiting for anything.
    fn is_listed_offline(&self) -> bool {
        false
    }

    /// Where its sandboxes are, if they can outlive their owner.
    async fn inventory(
        &self,
        _host: &Arc<Host>,
        _repo: &Repo,
    ) -> Result<Option<Box<dyn SandboxInventory>>> {
        Ok(None)
    }
}

/// A connection to whatever keeps sandboxes, such as an engine.
#[async_trait]
pub trait SandboxInventory: Send + Sync {
    /// What one is called.
    fn noun(&self) -> &'static str;
    /// Those of every repository.
    async fn list(&self) -> Result<Vec<LabelledSandbox>>;
    /// If it knows better than the leases do.
    fn owner(&self, _id: &str) -> Option<OwnerState> {
        None
    }
    async fn remove(&self, id: &str) -> Result<()>;
    /// The command with which the user would remove it.
    fn remove_command(&self, id: &str) -> String;
    async fn close(self: Box<Self>);
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OwnerState {
    Alive,
    Dead,
    /// On another machine, or it took no lease in this repository.
    Unknown,
}

/// For `--sandbox`.
pub fn parser(
    is_allowed: fn(&dyn BuiltinSandbox) -> bool,
) -> impl TypedValueParser<Value = &'static dyn BuiltinSandbox> {
    let names = BUILTIN_SANDBOXES.iter().filter(|kind| is_allowed(**kind)).map(|kind| kind.name());
    PossibleValuesParser::new(names).try_map(|name| {
        BUILTIN_SANDBOXES.iter().copied().find(|kind| kind.name() == name).ok_or("unknown")
    })
}
