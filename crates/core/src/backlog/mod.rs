//! A backlog: a tracker's tasks, each worked into a merge or a pull request.
//!
//! `scheduler.rs` starts one job at a time for each task: an `attempt.rs`, which runs agents and so
//! holds a place, or a `settle.rs`, which talks to the tracker and the forge. A job first takes the
//! task's `claim.rs`, and stores each step in its `record.rs`, so any process can carry on from it.

mod agent_run;
mod attempt;
mod claim;
mod context;
mod display;
mod graph;
mod options;
mod prompt;
mod record;
mod result;
mod scheduler;
mod settle;
mod spending;
mod tasks;

use std::sync::Arc;

pub use self::claim::retry_task;
pub use self::options::{BacklogOptions, DEFAULT_MAX_ATTEMPTS, Landing, ReviewOptions};
pub use self::record::TaskStore;
pub use self::result::{BacklogResult, TaskOutcome, TaskResult};
use crate::error::Result;
use crate::run::Caller;

/// Fails only if it can't start, or is aborted. A task that fails is part of the result.
pub async fn run_backlog(caller: &Caller, options: BacklogOptions) -> Result<BacklogResult> {
    let backlog = Arc::new(Box::pin(context::Backlog::open(caller, options)).await?);
    let result = scheduler::run(&backlog).await;
    backlog.display.close();
    result
}
