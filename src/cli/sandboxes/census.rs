//! This repository's sandboxes of one kind, and whether their owners are alive.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::{Kind, Yard};
use crate::cancel::unless_cancelled;
use crate::cli::text;
use crate::error::{Error, Result};
use crate::repo::{Repo, SandboxLease};
use crate::run::Caller;
use crate::sandbox::labels::Labelled;

/// For an engine that may not be there at all.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Alive,
    Dead,
    /// On another machine, or it took no lease in this repository.
    Unknown,
}

pub struct Census {
    pub yard: Box<dyn Yard>,
    pub sandboxes: Vec<(Labelled, Owner)>,
}

impl Census {
    /// `None` for a kind whose sandboxes end with their owner. The caller closes the yard.
    pub async fn take(caller: &Caller, repo: &Repo, kind: &dyn Kind) -> Result<Option<Self>> {
        let roots = repo.checkout_roots().await?;
        let ask = async {
            let Some(yard) = kind.yard(&caller.host, repo).await? else { return Ok(None) };
            match yard.list().await {
                Ok(all) => Ok(Some((yard, all))),
                Err(error) => {
                    yard.close().await;
                    Err(error)
                }
            }
        };
        let ask = unless_cancelled(&caller.cancel, tokio::time::timeout(PATIENCE, ask));
        let answer = text::if_slow(caller, &format!("Asking {}", kind.name()), ask).await?;
        let answer = answer.map_err(|_| Error::plain(format!("{} did not answer.", kind.name())));
        let Some((yard, all)) = answer?? else { return Ok(None) };

        // Read second: a lease is taken before its sandbox starts, so none can be missed.
        let leases = repo.sandbox_leases();
        let judge = |sandbox: Labelled| {
            let owner = yard.owner(&sandbox.id).unwrap_or_else(|| owner_of(&sandbox, &leases));
            // The working tree that it was started from may have been deleted since.
            let is_ours = is_in(&sandbox.repo_dir, &roots)
                || (owner != Owner::Unknown && !sandbox.repo_dir.exists());
            is_ours.then_some((sandbox, owner))
        };
        let sandboxes = all.into_iter().filter_map(judge).collect();
        Ok(Some(Self { yard, sandboxes }))
    }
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
