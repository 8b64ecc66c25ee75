//! Each kind of sandbox, as `interactive`, `doctor`, `ps` and `clean` need to know it.
//!
//! Another kind is a file beside this one, and an entry in [`KINDS`].

mod census;
mod container;
mod local;
mod pods;

use std::sync::Arc;

use async_trait::async_trait;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;

pub use self::census::Census;
pub use self::local::Unconfined;
use super::check::Check;
use super::image::Engine;
use sandcastle_core::error::Result;
use sandcastle_core::process::Host;
use sandcastle_core::git::Repo;
use sandcastle_core::sandbox::Provider;
use sandcastle_core::sandbox::labels::Labelled;
use sandcastle_core::sandbox::native::Mechanism;

pub const KINDS: &[&dyn Kind] = &[
    &Engine::Docker,
    &Engine::Podman,
    &pods::Pods,
    &Mechanism::Bwrap,
    &Mechanism::Seatbelt,
    &Unconfined,
];

/// What the project says of its sandboxes, for the kinds that have a use for it.
pub struct Settings {
    pub image: String,
    /// Whether nothing named the image.
    pub is_default_image: bool,
    pub uid: Option<u32>,
    /// For pods.
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[async_trait]
pub trait Kind: Sync {
    /// As `--sandbox` takes it, and as the provider is named.
    fn name(&self) -> &'static str;

    /// The function that scripts call.
    fn factory(&self) -> &'static str {
        self.name()
    }

    /// What it is, in a menu. `None` if it can't hold an interactive session.
    fn session_hint(&self) -> Option<&'static str>;

    /// The provider, with its defaults.
    fn provider(&self, host: &Host, settings: &Settings) -> Result<Provider>;

    /// Whether what it needs is in place. The agent is checked apart, through the provider.
    async fn examine(&self, host: &Arc<Host>, settings: &Settings) -> Vec<Check>;

    /// How to get an agent's CLI into it, given the command that installs that.
    fn how_to_install(&self, command: &str) -> String {
        format!("Install it: {command}")
    }

    /// Whether its yard can be listed without waiting for anything.
    fn keeps_records(&self) -> bool {
        false
    }

    /// Where its sandboxes are, if they can outlive their owner.
    async fn yard(&self, _host: &Arc<Host>, _repo: &Repo) -> Result<Option<Box<dyn Yard>>> {
        Ok(None)
    }
}

/// A connection to whatever keeps sandboxes, such as an engine.
#[async_trait]
pub trait Yard: Send + Sync {
    /// What one is called.
    fn noun(&self) -> &'static str;
    /// Those of every repository.
    async fn list(&self) -> Result<Vec<Labelled>>;
    /// If it knows better than the leases do.
    fn owner(&self, _id: &str) -> Option<Owner> {
        None
    }
    async fn remove(&self, id: &str) -> Result<()>;
    /// The command with which the user would remove it.
    fn removal(&self, id: &str) -> String;
    async fn close(self: Box<Self>);
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Alive,
    Dead,
    /// On another machine, or it took no lease in this repository.
    Unknown,
}

/// For `--sandbox`.
pub fn parser(
    is_allowed: fn(&dyn Kind) -> bool,
) -> impl TypedValueParser<Value = &'static dyn Kind> {
    let names = KINDS.iter().filter(|kind| is_allowed(**kind)).map(|kind| kind.name());
    PossibleValuesParser::new(names)
        .try_map(|name| KINDS.iter().copied().find(|kind| kind.name() == name).ok_or("unknown"))
}
