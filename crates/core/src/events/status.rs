//! A run's current state, as `sandcastle ps` shows it, computed from its events.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::{EventKind, RetryReason, RunEvent, RunInfo};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    pub id: String,
    pub name: Option<String>,
    pub agent: String,
    pub branch: String,
    /// The provider's name.
    pub sandbox: String,
    pub sandbox_id: Option<String>,
    pub worktree: Option<PathBuf>,
    pub log: Option<PathBuf>,
    pub pid: u32,
    /// From 1, and 0 before the first.
    pub iteration: usize,
    /// `None` for no limit.
    pub max_iterations: Option<usize>,
    #[serde(flatten)]
    pub phase: Phase,
    pub started_at: Timestamp,
    pub active_at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "kebab-case")]
pub enum Phase {
    /// Waiting for a slot under `maxParallel`.
    #[default]
    Queued,
    Starting,
    Working,
    Interactive,
    /// Waiting to retry, after a usage limit or an overload.
    Waiting {
        reason: String,
        until: Timestamp,
    },
    Verifying,
    Landing,
}

impl RunStatus {
    /// Returns whether `event` changed the status.
    pub(super) fn apply(&mut self, event: &RunEvent) -> bool {
        self.phase = match &event.kind {
            EventKind::RunQueued(run) => {
                let RunInfo { name, agent, branch, sandbox } = run.clone();
                let (id, pid, started_at) = (event.run_id.into(), std::process::id(), event.time);
                *self =
                    Self { id, name, agent, branch, sandbox, pid, started_at, ..Self::default() };
                Phase::Queued
            }
            EventKind::RunStarted { max_iterations, log, .. } => {
                (self.max_iterations, self.log) = (*max_iterations, log.clone());
                Phase::Starting
            }
            EventKind::InteractiveStarted(_) => Phase::Starting,
            EventKind::IterationStarted { iteration, .. } => {
                self.iteration = *iteration;
                Phase::Starting
            }
            EventKind::SandboxReady { worktree, sandbox_id } => {
                (self.worktree, self.sandbox_id) = (Some(worktree.clone()), sandbox_id.clone());
                Phase::Working
            }
            EventKind::AgentStarted if self.phase != Phase::Working => Phase::Working,
            EventKind::AgentActive => Phase::Working,
            EventKind::WaitingToRetry { reason, until, .. } => {
                let reason = match reason {
                    RetryReason::UsageLimit => "usage-limit",
                    RetryReason::Overloaded => "overloaded",
                };
                Phase::Waiting { reason: reason.into(), until: *until }
            }
            EventKind::TerminalAttached => Phase::Interactive,
            EventKind::VerifyStarted => Phase::Verifying,
            EventKind::LandingStarted => Phase::Landing,
            _ => return false,
        };
        self.active_at = event.time;
        true
    }
}
