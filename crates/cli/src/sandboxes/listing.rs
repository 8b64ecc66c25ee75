//! This repository's sandboxes of one kind, and whether their owners are alive.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sandcastle_core::error::{Error, Result};
use sandcastle_core::git::{Repo, SandboxLease};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::labels::LabelledSandbox;

use super::{BuiltinSandbox, OwnerState, SandboxInventory};
use crate::ui::progress;

/// For an engine that may not be there at all.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);

pub struct SandboxListing {
    pub inventory: Box<dyn SandboxInventory>,
    pub sandboxes: Vec<(LabelledSandbox, OwnerState)>,
}

impl SandboxListing {
    /// `None` for a kind whose sandboxes end with their owner. The caller closes the yard.
    pub async fn fetch(
        caller: &Caller,
        repo: &Repo,
        kind: &dyn BuiltinSandbox,
    ) -> Result<Option<Self>> {
        let (name, mut inventory) = (kind.name(), None);
        let ask = Box::pin(async {
            inventory = kind.inventory(&caller.host, repo).await?;
            let Some(inventory) = &inventory else { return Ok(Vec::new()) };
            repo_sandboxes(&**inventory, repo).await
        });
        let answer =
            progress::with_timeout(caller, &format!("Asking {name}"), LIST_TIMEOUT, ask).await;
        let timed_out = || Err(Error::plain(format!("{name} did not answer.")));
        match (answer.and_then(|answer| answer.unwrap_or_else(timed_out)), inventory) {
            (Ok(sandboxes), inventory) => {
                Ok(inventory.map(|inventory| Self { inventory, sandboxes }))
            }
            (Err(error), inventory) => {
                if let Some(inventory) = inventory {
                    inventory.close().await;
                }
                Err(error)
            }
        }
    }
}

async fn repo_sandboxes(
    inventory: &dyn SandboxInventory,
    repo: &Repo,
) -> Result<Vec<(LabelledSandbox, OwnerState)>> {
    let all = inventory.list().await?;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let roots = repo.checkout_roots().await?;
    // Read second: a lease is taken before its sandbox starts, so none can be missed.
    let leases = repo.sandbox_leases();
    let judge = |sandbox: LabelledSandbox| {
        let owner = inventory.owner(&sandbox.id).unwrap_or_else(|| owner_of(&sandbox, &leases));
        // The working tree that it was started from may have been deleted since.
        let is_ours = is_in(&sandbox.repo_dir, &roots)
            || (owner != OwnerState::Unknown && !sandbox.repo_dir.exists());
        is_ours.then_some((sandbox, owner))
    };
    Ok(all.into_iter().filter_map(judge).collect())
}

fn owner_of(sandbox: &LabelledSandbox, leases: &[SandboxLease]) -> OwnerState {
    let Some(process) = &sandbox.process else { return OwnerState::Unknown };
    let its = || leases.iter().filter(|lease| lease.belongs_to(process));
    if its().any(SandboxLease::is_held) {
        OwnerState::Alive
    } else if its().any(SandboxLease::is_abandoned) {
        OwnerState::Dead
    } else {
        OwnerState::Unknown
    }
}

/// A repository inside one of the `roots` is another repository.
fn is_in(dir: &Path, roots: &[PathBuf]) -> bool {
    dunce::canonicalize(dir).is_ok_and(|dir| {
        let root = dir.ancestors().find(|folder| folder.join(".git").exists());
        roots.iter().any(|repo_sandboxes| Some(repo_sandboxes.as_path()) == root)
    })
}
