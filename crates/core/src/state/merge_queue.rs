//! The merge queue: one run at a time checks what it is about to land.
//!
//! A check takes minutes, so each waiter holds a ticket, a lock named after its time of arrival,
//! which keeps one process with many runs from starving the others.

use std::time::Duration;

use super::lock::{Lock, Locks};
use crate::cancel::{Cancel, blocking, unless_cancelled};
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
        let is_waiting = || {
            let (locks, other) = (locks.clone(), other.clone());
            blocking(move || Ok(locks.try_exclusive(&other)?.is_none()))
        };
        while is_waiting().await? {
            unless_cancelled(cancel, tokio::time::sleep(POLL_INTERVAL)).await?;
        }
    }
    Ok(MergeQueueLock { _queue: locks.exclusive("merge-queue", cancel).await?, _ticket: ticket })
}
