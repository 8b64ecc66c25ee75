//! This repository's sandboxes of one kind, and whether their owners are alive.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Kind, Owner, Yard};
use crate::wait;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::git::{Repo, SandboxLease};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::labels::Labelled;

/// For an engine that may not be there at all.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Census {
    pub yard: Box<dyn Yard>,
    pub sandboxes: Vec<(Labelled, Owner)>,
}

impl Census {
    /// `None` for a kind whose sandboxes end with their owner. The caller closes the yard.
    pub async fn take(caller: &Caller, repo: &Repo, kind: &dyn Kind) -> Result<Option<Self>> {
        let (name, mut yard) = (kind.name(), None);
        let ask = Box::pin(async {
            yard = kind.yard(&caller.host, repo).await?;
            let Some(yard) = &yard else { return Ok(Vec::new()) };
            ours(&**yard, repo).await
        });
        let answer = wait::at_most(caller, &format!("Asking {name}"), PATIENCE, ask).await;
        let late = || Err(Error::plain(format!("{name} did not answer.")));
        match (answer.and_then(|answer| answer.unwrap_or_else(late)), yard) {
            (Ok(sandboxes), yard) => Ok(yard.map(|yard| Self { yard, sandboxes })),
            (Err(error), yard) => {
                if let Some(yard) = yard {
                    yard.close().await;
                }
                Err(error)
            }
        }
    }
}

async fn ours(yard: &dyn Yard, repo: &Repo) -> Result<Vec<(Labelled, Owner)>> {
    let all = yard.list().await?;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let roots = repo.checkout_roots().await?;
    // Read second: a lease is taken before its sandbox starts, so none can be missed.
    let leases = repo.sandbox_leases();
    let judge = |sandbox: Labelled| {
        let owner = yard.owner(&sandbox.id).unwrap_or_else(|| owner_of(&sandbox, &leases));
        // The working tree that it was started from may have been deleted since.
        let is_ours = is_in(&sandbox.repo_dir, &roots)
            || (owner != Owner::Unknown && !sandbox.repo_dir.exists());
        is_ours.then_some((sandbox, owner))
    };
    Ok(all.into_iter().filter_map(judge).collect())
}

fn owner_of(sandbox: &Labelled, leases: &[SandboxLease]) -> Owner {
    let Some(process) = &sandbox.process else { return Owner::Unknown };
    let its = || leases.iter().filter(|lease| lease.is_of(process));
    if its().any(SandboxLease::is_held) {
        Owner::Alive
    } else if its().any(SandboxLease::is_abandoned) {
        Owner::Dead
    } else {
        Owner::Unknown
    }
}

/// A repository inside one of the `roots` is another repository.
fn is_in(dir: &Path, roots: &[PathBuf]) -> bool {
    dunce::canonicalize(dir).is_ok_and(|dir| {
        let root = dir.ancestors().find(|folder| folder.join(".git").exists());
        roots.iter().any(|ours| Some(ours.as_path()) == root)
    })
}
