//! The options of `runBacklog()`.

use std::sync::Arc;
use std::time::Duration;

use crate::forge::{Forge, Tracker};
use crate::run::options::{LoopOptions, PromptOptions, WorktreeOptions};
use crate::run::pull_request::PullRequestOptions;
use crate::sandbox::Provider;

pub const DEFAULT_MAX_ATTEMPTS: u32 = 2;

pub struct BacklogOptions {
    pub tracker: Arc<dyn Tracker>,
    /// The tracker again, if it is a forge too.
    pub tracker_as_forge: Option<Arc<dyn Forge>>,
    /// Its `max_parallel` is the number of places, and its strategy is ignored.
    pub worktree: WorktreeOptions,
    pub provider: Provider,
    pub prompt: PromptOptions,
    /// Its budget is for all runs together.
    pub agent_loop: LoopOptions,
    pub review: Option<ReviewOptions>,
    pub landing: Landing,
    pub max_attempts: u32,
    pub is_dry_run: bool,
    pub watches: bool,
    /// `None` for the tracker's own.
    pub poll_interval: Option<Duration>,
    /// Whether to print nothing on stdout.
    pub is_quiet: bool,
}

pub struct ReviewOptions {
    pub prompt: PromptOptions,
    pub max_iterations: f64,
}

pub enum Landing {
    Merge,
    PullRequest(PullRequestOptions),
}
