//! Cleaning up after a process that was killed. Its worktrees are left: they may hold work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use crate::git::TamperGuard;
use crate::process::{Host, ProcessTree};
use crate::sandbox::container::ContainerRecord;
use crate::sandbox::kubernetes::PodRecord;
use crate::sandbox::native::NativeRecord;

/// After this, a container is left to `sandcastle clean`.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(untagged)]
enum CleanupRecord {
    Processes(ProcessTree),
    Checkout(TamperGuard),
    Container(ContainerRecord),
    Native(NativeRecord),
    Pod(PodRecord),
}

/// What a journal keeps of `record`. Sandboxes can read it, so it must hold no secret.
pub(super) fn for_journal(record: &Value) -> Option<Value> {
    match CleanupRecord::deserialize(record).ok()? {
        // People may have worked in it by the time that the journal is read.
        CleanupRecord::Checkout(_) => None,
        CleanupRecord::Container(container) => {
            serde_json::to_value(container.without_secrets()).ok()
        }
        CleanupRecord::Processes(_) | CleanupRecord::Native(_) | CleanupRecord::Pod(_) => {
            Some(record.clone())
        }
    }
}

/// Each record is read by itself, so that one that can't be read costs none of the others.
fn last_list(lists: &str) -> impl Iterator<Item = CleanupRecord> {
    let list = lists.lines().rev().find_map(|line| serde_json::from_str::<Vec<Value>>(line).ok());
    list.into_iter().flatten().filter_map(|record| CleanupRecord::deserialize(record).ok())
}

/// Like [`sweep`], and then waits for an engine that is away, since its container runs on.
pub async fn sweep_until_done(host: &Arc<Host>, lists: &str) {
    let left = sweep(host, lists).await;
    let removals = join_all(left.iter().map(|container| container.sweep_until_done(host)));
    tokio::time::timeout(ENGINE_TIMEOUT, removals).await.ok();
}

/// Undoes the last whole list of ledger records in `lists`. Returns the containers that are left.
pub async fn sweep(host: &Arc<Host>, lists: &str) -> Vec<ContainerRecord> {
    let undo = |record| async move {
        match record {
            CleanupRecord::Processes(tree) => tree.kill(None).await,
            CleanupRecord::Container(container) => {
                return container.sweep(host).await.is_err().then_some(container);
            }
            // There is nobody left to tell of a failure.
            CleanupRecord::Native(sandbox) => drop(sandbox.sweep().await),
            CleanupRecord::Pod(pod) => drop(pod.sweep(host).await),
            CleanupRecord::Checkout(lookout) => drop(lookout.check(host).await),
        }
        None
    };
    // A checkout is inspected once nothing can write to it.
    let (checkouts, running): (Vec<_>, Vec<_>) =
        last_list(lists).partition(|record| matches!(record, CleanupRecord::Checkout(_)));
    let left = join_all(running.into_iter().map(undo)).await;
    join_all(checkouts.into_iter().map(undo)).await;
    left.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unreadable_records_and_a_torn_last_line_are_passed_over() {
        let tree = serde_json::to_string(&ProcessTree::unique()).unwrap();
        let lists = format!("[null,{tree},{{\"mark\":7}},{tree}]\n[{tree},{{\"ma");
        assert_eq!(last_list(&lists).count(), 2);
    }
}
