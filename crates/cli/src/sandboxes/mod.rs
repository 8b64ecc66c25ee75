//! The built-in sandbox providers, as `interactive`, `doctor`, `ps` and `clean` use them.
//!
//! To add one, implement [`BuiltinSandbox`] and list it in [`BUILTIN_SANDBOXES`].

mod builtin;
mod container;
mod kubernetes;
mod native;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::git::Repo;
use sandcastle_core::process::os;
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::labels::LabelledSandbox;
use sandcastle_core::sandbox::native::Mechanism;
use sandcastle_core::state::SandboxLease;

use self::builtin::BoxedInventory;
pub use self::builtin::{BuiltinSandbox, OwnerState, SandboxRef, SandboxSettings};
use crate::image::EngineCli;
use crate::progress;

pub const BUILTIN_SANDBOXES: [SandboxRef; 6] = [
    &EngineCli::Docker,
    &EngineCli::Podman,
    &kubernetes::Kubernetes,
    &Mechanism::Bwrap,
    &Mechanism::Seatbelt,
    &native::NoSandbox,
];

/// Parses `--sandbox`.
pub fn parser() -> impl TypedValueParser<Value = SandboxRef> {
    PossibleValuesParser::new(BUILTIN_SANDBOXES.map(BuiltinSandbox::name))
        .try_map(|name| BUILTIN_SANDBOXES.into_iter().find(|it| it.name() == name).ok_or("unknown"))
}

/// Short, because the engine may not be running at all.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);

type Sandboxes = Vec<(LabelledSandbox, OwnerState)>;

/// This repository's sandboxes of one provider.
pub struct SandboxListing {
    /// The caller closes it.
    pub inventory: BoxedInventory,
    pub sandboxes: Sandboxes,
}

impl SandboxListing {
    /// `None` for a provider whose sandboxes end with their owner.
    pub async fn fetch(caller: &Caller, repo: &Repo, builtin: SandboxRef) -> Result<Option<Self>> {
        // Outside the future, so that the inventory can be closed after a timeout too.
        let (name, mut inventory) = (builtin.name(), None);
        let list = Box::pin(async {
            inventory = builtin.inventory(&caller.host, repo).await?;
            let Some(inventory) = &inventory else { return Ok(Vec::new()) };
            repo_sandboxes(inventory, repo).await
        });
        let reply = progress::timeout(caller, &format!("Asking {name}"), LIST_TIMEOUT, list).await;
        let late = Error::plain(format!("{name} did not answer."));
        let listed = reply.and_then(|reply| reply.ok_or(late)?);
        if let Some(inventory) = inventory.take_if(|_| listed.is_err()) {
            inventory.close().await;
        }
        listed.map(|sandboxes| inventory.map(|inventory| Self { inventory, sandboxes }))
    }
}

async fn repo_sandboxes(inventory: &BoxedInventory, repo: &Repo) -> Result<Sandboxes> {
    let all = inventory.list().await?;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let roots = repo.checkout_roots().await?;
    // Read after the list: a lease is taken before its sandbox starts, so none can be missed.
    let leases = SandboxLease::all(&repo.locks);
    let with_owner = |sandbox: LabelledSandbox| {
        let owner = inventory.owner_state(&sandbox.id);
        let owner = owner.unwrap_or_else(|| owner_state(&sandbox, &leases));
        // The working tree that the sandbox was started from may have been deleted since.
        let is_ours = is_in_checkout(&sandbox.repo_dir, &roots)
            || (owner != OwnerState::Unknown && !sandbox.repo_dir.exists());
        is_ours.then_some((sandbox, owner))
    };
    Ok(all.into_iter().filter_map(with_owner).collect())
}

fn owner_state(sandbox: &LabelledSandbox, leases: &[SandboxLease]) -> OwnerState {
    let Some(process) = &sandbox.process else { return OwnerState::Unknown };
    let owners_leases = || leases.iter().filter(|lease| lease.belongs_to(process));
    if owners_leases().any(SandboxLease::is_held) {
        OwnerState::Alive
    } else if owners_leases().any(SandboxLease::is_abandoned) {
        OwnerState::Dead
    } else {
        OwnerState::Unknown
    }
}

/// A repository that is nested in one of the `roots` does not count.
fn is_in_checkout(dir: &Path, roots: &[PathBuf]) -> bool {
    os::canonicalize(dir).is_ok_and(|dir| {
        let nearest = dir.ancestors().find(|folder| folder.join(".git").exists());
        roots.iter().any(|root| Some(root.as_path()) == nearest)
    })
}
