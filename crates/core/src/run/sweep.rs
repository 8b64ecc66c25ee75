//! The sweeper: cleans up after a process that was killed. Worktrees stay, as they may hold work.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use crate::error::Result;
use crate::git::Repo;
use crate::git::private::FolderRecord;
use crate::process::{Host, ProcessTree};
use crate::sandbox::container::ContainerRecord;
use crate::sandbox::kubernetes::PodRecord;
use crate::sandbox::native::NativeRecord;
use crate::state::{Journal, digest};
use crate::workspace::RescueRecord;

/// After this, a container is left to `sandcastle clean`.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(untagged)]
enum CleanupRecord {
    Processes(ProcessTree),
    PrivateGit(FolderRecord),
    Rescue(RescueRecord),
    Container(ContainerRecord),
    Native(NativeRecord),
    Pod(PodRecord),
}

/// What a journal keeps of `record`. Sandboxes can read it, so it must hold no secret.
fn for_journal(record: &Value) -> Option<Value> {
    match CleanupRecord::deserialize(record).ok()? {
        // The user may have changed the checkout by the time that the journal is read.
        CleanupRecord::PrivateGit(_) | CleanupRecord::Rescue(_) => None,
        CleanupRecord::Container(it) => serde_json::to_value(it.without_secrets()).ok(),
        CleanupRecord::Processes(_) | CleanupRecord::Native(_) | CleanupRecord::Pod(_) => {
            Some(record.clone())
        }
    }
}

fn journal_file(repo: &Repo, owner: &str) -> PathBuf {
    repo.checkout.state_dir().join("journals").join(format!("{}.v1", digest(owner)))
}

/// Keeps this process's clean-up records on disk, for whoever takes over from `owner`.
pub fn open_journal(repo: &Repo, owner: &str) -> Result<Journal> {
    Journal::open(&repo.host.cleanup, journal_file(repo, owner), for_journal)
}

/// Stops what `owner`, which must be dead, left running: its sweeper may not have got to it yet.
/// Returns whether it left a journal.
pub async fn recover_from_journal(repo: &Repo, owner: &str) -> bool {
    let file = journal_file(repo, owner);
    let Ok(records) = tokio::fs::read_to_string(&file).await else { return false };
    if sweep(&repo.host, &records).await.is_empty() {
        tokio::fs::remove_file(&file).await.ok();
    }
    true
}

/// Parses each record separately, so that a bad one doesn't hide the others.
fn parse_records(json: &str) -> impl Iterator<Item = CleanupRecord> {
    let records: Vec<Value> = serde_json::from_str(json).unwrap_or_default();
    records.into_iter().filter_map(|record| CleanupRecord::deserialize(record).ok())
}

/// Like [`sweep`], then keeps trying any unreachable engine, since its container is still running.
pub async fn sweep_until_done(host: &Arc<Host>, json: &str) {
    let left = sweep(host, json).await;
    let removals = join_all(left.iter().map(|container| container.sweep_until_done(host)));
    tokio::time::timeout(ENGINE_TIMEOUT, removals).await.ok();
}

/// Cleans up each record of the array `json`. Returns the containers that could not be removed.
async fn sweep(host: &Arc<Host>, json: &str) -> Vec<ContainerRecord> {
    let clean_up = |record, is_stopped| async move {
        match record {
            CleanupRecord::Processes(tree) => tree.kill(None).await,
            CleanupRecord::Container(container) => {
                return container.sweep(host).await.is_err().then_some(container);
            }
            // There is nobody left to tell of a failure.
            CleanupRecord::Native(sandbox) => drop(sandbox.sweep().await),
            CleanupRecord::Pod(pod) => drop(pod.sweep(host).await),
            CleanupRecord::Rescue(refs) => drop(refs.sweep(host).await),
            CleanupRecord::PrivateGit(folder) => {
                drop(Box::pin(folder.sweep(host, is_stopped)).await)
            }
        }
        None
    };
    // Git folders are read only once nothing can write to them.
    let (checkouts, running): (Vec<_>, Vec<_>) = parse_records(json).partition(|record| {
        matches!(record, CleanupRecord::PrivateGit(_) | CleanupRecord::Rescue(_))
    });
    // A custom provider's sandbox has no record, and nothing here stops it.
    let is_sandbox =
        |it: &&CleanupRecord| matches!(it, CleanupRecord::Container(_) | CleanupRecord::Native(_));
    let has_custom = running.iter().filter(is_sandbox).count()
        < checkouts.iter().filter(|it| matches!(it, CleanupRecord::PrivateGit(_))).count();
    let left = join_all(running.into_iter().map(|record| clean_up(record, false))).await;
    let is_stopped = !has_custom && left.iter().all(Option::is_none);
    join_all(checkouts.into_iter().map(|record| clean_up(record, is_stopped))).await;
    left.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unreadable_records_are_skipped() {
        let tree = serde_json::to_string(&ProcessTree::unique()).unwrap();
        let json = format!("[null,{tree},{{\"mark\":7}},{tree}]\n");
        assert_eq!(parse_records(&json).count(), 2);
    }
}
