//! Cleaning up after a process that was killed. Its worktrees are left: they may hold work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use crate::process::{Host, Tree};
use crate::git::Lookout;
use crate::sandbox::container::ContainerRecord;
use crate::sandbox::kubernetes::PodRecord;
use crate::sandbox::native::NativeRecord;

/// After this, a container is left to `sandcastle clean`.
const ENGINE_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(untagged)]
enum Record {
    Processes(Tree),
    Checkout(Lookout),
    Container(ContainerRecord),
    Native(NativeRecord),
    Pod(PodRecord),
}

/// What a journal keeps of `record`. Sandboxes can read it, so it must hold no secret.
pub(super) fn for_journal(record: &Value) -> Option<Value> {
    match Record::deserialize(record).ok()? {
        // People may have worked in it by the time that the journal is read.
        Record::Checkout(_) => None,
        Record::Container(container) => serde_json::to_value(container.without_secrets()).ok(),
        Record::Processes(_) | Record::Native(_) | Record::Pod(_) => Some(record.clone()),
    }
}

/// Each record is read by itself, so that one that can't be read costs none of the others.
fn last_list(lists: &str) -> impl Iterator<Item = Record> {
    let list = lists.lines().rev().find_map(|line| serde_json::from_str::<Vec<Value>>(line).ok());
    list.into_iter().flatten().filter_map(|record| Record::deserialize(record).ok())
}

/// Like [`sweep`], and then waits for an engine that is away, since its container runs on.
pub async fn sweep_until_done(host: &Arc<Host>, lists: &str) {
    let left = sweep(host, lists).await;
    let removals = join_all(left.iter().map(|container| container.sweep_until_done(host)));
    tokio::time::timeout(ENGINE_PATIENCE, removals).await.ok();
}

/// Undoes the last whole list of ledger records in `lists`. Returns the containers that are left.
pub async fn sweep(host: &Arc<Host>, lists: &str) -> Vec<ContainerRecord> {
    let undo = |record| async move {
        match record {
            Record::Processes(tree) => tree.kill(None).await,
            Record::Container(container) => {
                return container.sweep(host).await.is_err().then_some(container);
            }
            // There is nobody left to tell of a failure.
            Record::Native(sandbox) => drop(sandbox.sweep().await),
            Record::Pod(pod) => drop(pod.sweep(host).await),
            Record::Checkout(lookout) => drop(lookout.inspect(host).await),
        }
        None
    };
    // A checkout is inspected once nothing can write to it.
    let (checkouts, running): (Vec<_>, Vec<_>) =
        last_list(lists).partition(|record| matches!(record, Record::Checkout(_)));
    let left = join_all(running.into_iter().map(undo)).await;
    join_all(checkouts.into_iter().map(undo)).await;
    left.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unreadable_records_and_a_torn_last_line_are_passed_over() {
        let tree = serde_json::to_string(&Tree::unique()).unwrap();
        let lists = format!("[null,{tree},{{\"mark\":7}},{tree}]\n[{tree},{{\"ma");
        assert_eq!(last_list(&lists).count(), 2);
    }
}
