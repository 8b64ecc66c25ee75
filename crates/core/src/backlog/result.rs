//! What `runBacklog()` returns.
//!
//! The doc comments are also the public TypeScript types', through `npm run types`.

use serde::{Deserialize, Serialize};

use crate::events::{RunId, Spend};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct BacklogResult {
    /// In the tracker's order or, for a dry run, the order in which they would start.
    pub tasks: Vec<TaskResult>,
    /// Why it ended with work undone, such as a spent budget, a refused key or a tracker's error.
    pub halted: Option<String>,
    /// By this call alone.
    #[serde(flatten)]
    pub spent: Spend,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(
    feature = "testing",
    derive(ts_rs::TS),
    ts(rename = "BacklogTaskResult", optional_fields)
)]
pub struct TaskResult {
    pub id: String,
    pub title: String,
    pub outcome: TaskOutcome,
    /// What failed, or what it is waiting for.
    pub reason: Option<String>,
    /// The branch that has its work: the target, once that has landed. Absent before any work.
    pub branch: Option<String>,
    /// Oldest first, with those of earlier calls.
    #[cfg_attr(feature = "testing", ts(type = "string[]"))]
    pub run_ids: Vec<RunId>,
    /// Of all those runs, as far as the agent reports it.
    pub cost_usd: Option<f64>,
    /// Its pull request's.
    pub url: Option<String>,
}

/// A task is `in-review` while its pull request is open, `blocked` by another task, and
/// `needs-human` once its attempts are spent. A `pending` task is left for a later call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "BacklogTaskOutcome"))]
pub enum TaskOutcome {
    NeedsHuman,
    InReview,
    Landed,
    Pending,
    Blocked,
}

impl TaskOutcome {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::NeedsHuman => "needs-human",
            Self::InReview => "in-review",
            Self::Landed => "landed",
            Self::Pending => "pending",
            Self::Blocked => "blocked",
        }
    }

    /// Such as `3 landed, 1 blocked`.
    pub fn counts(outcomes: impl Iterator<Item = Self>) -> String {
        let mut outcomes = Vec::from_iter(outcomes);
        outcomes.sort();
        let counts = outcomes
            .chunk_by(PartialEq::eq)
            .map(|same| format!("{} {}", same.len(), same[0].name()));
        Vec::from_iter(counts).join(", ")
    }
}
