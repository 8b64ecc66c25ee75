//! What a live run is doing, computed from its events.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::{EventKind, RunEvent, RunInfo};

/// What `sandcastle ps` shows of a run, computed from its events.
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
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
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
        #[cfg_attr(feature = "testing", ts(type = "string"))]
        until: Timestamp,
    },
    Verifying,
    Landing,
}

impl Phase {
    /// The phase that `event` shows the run to be in.
    pub fn of(event: &EventKind) -> Option<Self> {
        Some(match event {
            EventKind::RunQueued(_) => Self::Queued,
            EventKind::RunStarted { .. }
            | EventKind::InteractiveStarted(_)
            | EventKind::IterationStarted { .. } => Self::Starting,
            EventKind::SandboxReady { .. }
            | EventKind::HandedOver { .. }
            | EventKind::AgentStarted
            | EventKind::AgentActive => Self::Working,
            EventKind::WaitingToRetry { reason, until, .. } => {
                Self::Waiting { reason: reason.name().into(), until: *until }
            }
            EventKind::TerminalAttached => Self::Interactive,
            EventKind::VerifyStarted => Self::Verifying,
            EventKind::LandingStarted => Self::Landing,
            _ => return None,
        })
    }

    /// As in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Starting => "starting",
            Self::Working => "working",
            Self::Interactive => "interactive",
            Self::Waiting { .. } => "waiting",
            Self::Verifying => "verifying",
            Self::Landing => "landing",
        }
    }
}

impl RunStatus {
    /// Returns whether `event` changed the status.
    pub(super) fn apply(&mut self, event: &RunEvent) -> bool {
        let Some(phase) = Phase::of(&event.kind) else { return false };
        match &event.kind {
            EventKind::RunQueued(run) => {
                let RunInfo { name, agent, branch, sandbox, .. } = run.clone();
                let (id, pid, started_at) = (event.run_id.into(), std::process::id(), event.time);
                *self =
                    Self { id, name, agent, branch, sandbox, pid, started_at, ..Self::default() };
            }
            EventKind::RunStarted { max_iterations, log, .. } => {
                (self.max_iterations, self.log) = (*max_iterations, log.clone());
            }
            EventKind::IterationStarted { iteration, .. } => self.iteration = *iteration,
            EventKind::SandboxReady { worktree, sandbox_id, .. } => {
                (self.worktree, self.sandbox_id) = (Some(worktree.clone()), sandbox_id.clone());
            }
            EventKind::HandedOver { to, .. } => self.agent.clone_from(to),
            EventKind::AgentStarted if self.phase == phase => return false,
            _ => {}
        }
        (self.phase, self.active_at) = (phase, event.time);
        true
    }
}
