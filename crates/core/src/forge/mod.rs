//! Trackers, which list tasks, and forges, which take pull requests. Both run on the host.
//!
//! What they return was written by others, so it is data: never a template or a command.

mod beads;
mod files;
pub mod hosted;
pub mod outage;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::beads::Beads;
pub use self::files::{DEFAULT_TASK_FOLDER, TaskFiles};
use crate::error::Result;
use crate::events::PullRequestLink;
use crate::git::Repo;

static TOKENS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The token of each forge that this process has used, even through a script's own functions.
pub fn used_tokens() -> BTreeSet<String> {
    TOKENS.lock().clone()
}

/// An open task.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: String,
    pub title: String,
    pub body: String,
    /// A blocker that is not listed is done.
    pub blocked_by: Vec<String>,
    /// Why it can't start, if something that is not listed blocks it.
    pub on_hold: Option<String>,
}

#[derive(Default)]
pub struct Listing {
    /// The most urgent first.
    pub tasks: Vec<Task>,
    pub warnings: Vec<String>,
}

pub struct TrackerInfo {
    /// Keeps the progress of different trackers' tasks apart.
    pub name: String,
    pub poll_interval: Duration,
    /// Whether a task that we closed can only be open again because a person reopened it. A list may
    /// lag, and git may bring a file back.
    pub shows_reopening: bool,
    /// Another backlog may work on the same tracker's tasks that have another label.
    pub label: Option<String>,
}

impl TrackerInfo {
    /// For a tracker that has no rate limit that we know of.
    pub fn local(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            poll_interval: Duration::from_secs(5),
            shows_reopening: false,
            label: None,
        }
    }
}

#[async_trait]
pub trait Tracker: Send + Sync {
    /// Called first.
    async fn connect(&self, repo: &Arc<Repo>) -> Result<TrackerInfo>;

    async fn list(&self) -> Result<Listing>;

    /// Closing twice is harmless.
    async fn close(&self, id: &str) -> Result<()>;

    async fn comment(&self, id: &str, text: &str) -> Result<()>;

    /// Whether [`Self::list`] would have it now.
    async fn is_open(&self, id: &str) -> Result<bool> {
        Ok(self.list().await?.tasks.iter().any(|task| task.id == id))
    }

    /// The task's comments, which the agent gets after its body.
    async fn comments(&self, _id: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub state: PullRequestState,
    /// Its description and its newest commit, if the forge says.
    #[serde(skip)]
    pub body: Option<String>,
    #[serde(skip)]
    pub head: Option<String>,
}

impl PullRequest {
    pub fn link(&self) -> PullRequestLink {
        PullRequestLink { number: self.number, url: self.url.clone() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PullRequestState {
    Open,
    Merged,
    Closed,
}

#[derive(Debug, Clone, Serialize)]
pub struct NewPullRequest {
    pub branch: String,
    pub base: String,
    pub title: String,
    pub body: String,
    pub draft: bool,
}

/// A review comment, or a failed CI job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Feedback {
    /// Each id is given to the agent once.
    pub id: String,
    pub text: String,
}

#[derive(Default)]
pub struct ForgeInfo {
    /// The same as a [`TrackerInfo`]'s, if it is that tracker too.
    pub name: Option<String>,
    /// The scheme, host and port for which `token` is good.
    pub origin: Option<String>,
    /// A merge into this branch closes the issues that a description names.
    pub default_branch: Option<String>,
    pub token: Option<String>,
}

#[async_trait]
pub trait Forge: Send + Sync {
    /// Called first.
    async fn connect_forge(&self, repo: &Arc<Repo>) -> Result<ForgeInfo>;

    /// The open pull request from `branch`, or else the newest. `known` is one that was found before.
    async fn find(
        &self,
        branch: &str,
        base: &str,
        known: Option<u64>,
    ) -> Result<Option<PullRequest>>;

    async fn create(&self, new: &NewPullRequest) -> Result<PullRequest>;

    /// May leave out what has been `handled`.
    async fn feedback(&self, on: &PullRequest, handled: &BTreeSet<String>)
    -> Result<Vec<Feedback>>;

    /// Says that the feedback with these ids has been `handled`.
    async fn reply(&self, on: &PullRequest, text: &str, handled: &[String]) -> Result<()>;
}
