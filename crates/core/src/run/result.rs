//! What the entry points return, and what they had achieved when they fail.
//!
//! The doc comments are also the public TypeScript types', through `npm run types`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::agent::IterationResult;
use crate::agent::meter::Spend;
use crate::error::Error;
use crate::events::{AgentWork, Commit, PullRequestLink, RunEnd, RunId};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "NativeRunResult", optional_fields))]
pub struct RunResult {
    /// The id that `sandcastle report` and the other commands take.
    #[cfg_attr(feature = "testing", ts(as = "Option<String>", optional))]
    pub run_id: RunId,
    #[serde(flatten)]
    pub git: GitOutcome,
    #[serde(flatten)]
    pub spent: Spend,
    /// With `retry.fallback`: what each agent did, in the order in which they worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<AgentWork>>,
    pub iterations: Vec<IterationResult>,
    /// The signal that ended the loop, or undefined if the iterations ran out.
    pub completion_signal: Option<String>,
    /// The final answers of all iterations, joined with no separator.
    pub stdout: String,
    /// Undefined when logging to stdout.
    pub log_file_path: Option<PathBuf>,
    /// Set if `pullRequest` was, and the branch has commits that its base lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestLink>,
    /// Which may be a repair's.
    #[serde(skip)]
    pub last_answer: String,
    /// The trimmed text of each output tag.
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct InteractiveResult {
    /// The id that `sandcastle report` and the other commands take.
    #[cfg_attr(feature = "testing", ts(as = "Option<String>", optional))]
    pub run_id: RunId,
    #[serde(flatten)]
    pub git: GitOutcome,
    /// The agent's exit code. A non-zero one is not an error, and the commits still land.
    pub exit_code: i32,
}

/// What a run left in the repository.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct GitOutcome {
    /// The agent's commits, oldest first.
    pub commits: Vec<Commit>,
    /// The branch that has the commits: under `merge-to-head`, the target branch.
    pub branch: String,
    /// Set if the worktree was kept, since it has uncommitted work.
    pub preserved_worktree_path: Option<PathBuf>,
    #[serde(skip)]
    pub handle_worktree_path: Option<PathBuf>,
}

/// The properties of a worktree or sandbox handle.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct HandleInfo {
    /// The branch that is checked out in the worktree.
    pub branch: String,
    /// The worktree's path on the host.
    pub worktree_path: PathBuf,
    /// The provider's name for the sandbox, such as a container's name.
    pub sandbox_id: Option<String>,
}

/// A failed call: why it failed, and how far it got.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct RunFailure {
    pub error: Error,
    pub partial: Box<PartialResult>,
}

/// What a failed call had achieved. A field is absent if the call failed before its step.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "PartialRun", optional_fields))]
pub struct PartialResult {
    /// The id that `sandcastle report` and the other commands take.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(as = "Option<String>", optional))]
    pub run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commits: Option<Vec<Commit>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// Set if the worktree was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserved_worktree_path: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations: Option<Vec<IterationResult>>,
    /// With `retry.fallback`: what each agent did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<AgentWork>>,
    /// The last session, for `resumeSession`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_file_path: Option<PathBuf>,
    #[serde(flatten)]
    pub spent: Option<Spend>,
}

impl RunFailure {
    pub fn new(error: Error, partial: PartialResult) -> Self {
        Self { error, partial: Box::new(partial) }
    }

    pub(super) fn of_run(run_id: RunId, error: Error, partial: PartialResult) -> Self {
        Self::new(error, PartialResult { run_id: Some(run_id), ..partial })
    }
}

impl GitOutcome {
    pub(super) fn run_end(&self) -> RunEnd {
        RunEnd {
            preserved_worktree_path: self.preserved_worktree_path.clone(),
            handle_worktree_path: self.handle_worktree_path.clone(),
            ..RunEnd::default()
        }
    }
}

impl From<Error> for RunFailure {
    fn from(error: Error) -> Self {
        Self::new(error, PartialResult::default())
    }
}

impl From<GitOutcome> for PartialResult {
    fn from(GitOutcome { commits, branch, preserved_worktree_path, .. }: GitOutcome) -> Self {
        let (commits, branch) = (Some(commits), Some(branch));
        Self { commits, branch, preserved_worktree_path, ..Self::default() }
    }
}
