//! Cleaning up after a process that was killed. Its worktrees are left: they may hold work.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::Deserialize;

use crate::process::{Host, Tree};
use crate::sandbox::container::ContainerRecord;
use crate::sandbox::native::NativeRecord;

#[derive(Deserialize)]
#[serde(untagged)]
enum Record {
    Processes(Tree),
    Container(ContainerRecord),
    Native(NativeRecord),
}

/// Undoes the last whole list of ledger records in `lists`.
pub async fn sweep(host: &Arc<Host>, lists: &str) {
    let records =
        lists.lines().rev().find_map(|line| serde_json::from_str::<Vec<Record>>(line).ok());
    let sweeps = records.into_iter().flatten().map(|record| async move {
        match record {
            Record::Processes(tree) => tree.kill(None).await,
            // There is nobody left to tell of a failure.
            Record::Container(container) => drop(container.sweep(host).await),
            Record::Native(sandbox) => drop(sandbox.sweep().await),
        }
    });
    join_all(sweeps).await;
}
