//! The merge queue, in which one run at a time checks what it is about to land.
//!
//! A check takes minutes, so a process with many runs must not starve the other processes. Each
//! waiter therefore holds a ticket: a lock that is named after its time of arrival.

use std::time::Duration;

use super::{Lock, Locks};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::Result;

const TICKET: &str = "ticket-";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct MergeQueueLock {
    _queue: Lock,
    _ticket: Lock,
}

/// Waits for all earlier tickets. They only give the order; the queue's own lock gives exclusion.
pub async fn join_merge_queue(locks: &Locks, cancel: &Cancel) -> Result<MergeQueueLock> {
    let arrival = jiff::Timestamp::now().as_microsecond();
    let name = format!("{TICKET}{arrival:020}-{}", uuid::Uuid::new_v4().simple());
    let ticket = locks.exclusive(&name, cancel).await?;
    let earlier = locks.names().filter(|other| other.starts_with(TICKET) && *other < name);
    for other in earlier.collect::<Vec<_>>() {
        while locks.try_exclusive(&other)?.is_none() {
            unless_cancelled(cancel, tokio::time::sleep(POLL_INTERVAL)).await?;
        }
    }
    Ok(MergeQueueLock { _queue: locks.exclusive("merge-queue", cancel).await?, _ticket: ticket })
}
