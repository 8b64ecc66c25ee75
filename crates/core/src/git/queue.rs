//! The merge queue: one run at a time checks what it is about to land.
//!
//! A check takes minutes, so a process with many runs must not keep the lock from the others.
//! Each waiter holds a ticket, which is a lock named after its time of arrival.

use std::time::Duration;

use super::Repo;
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::Result;
use crate::state::Lock;

const TICKET: &str = "ticket-";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct MergeQueueLock {
    _queue: Lock,
    _ticket: Lock,
}

impl Repo {
    /// Waits for all who came earlier. The order is a courtesy; the last lock is what excludes.
    pub async fn join_merge_queue(&self, cancel: &Cancel) -> Result<MergeQueueLock> {
        let arrival = chrono::Utc::now().timestamp_micros();
        let name = format!("{TICKET}{arrival:020}-{}", uuid::Uuid::new_v4().simple());
        let ticket = self.locks.exclusive(&name, cancel).await?;
        let earlier = self.locks.names().filter(|other| other.starts_with(TICKET) && *other < name);
        for other in earlier.collect::<Vec<_>>() {
            while self.locks.try_exclusive(&other)?.is_none() {
                unless_cancelled(cancel, tokio::time::sleep(POLL_INTERVAL)).await?;
            }
        }
        Ok(MergeQueueLock {
            _queue: self.locks.exclusive("merge-queue", cancel).await?,
            _ticket: ticket,
        })
    }
}
